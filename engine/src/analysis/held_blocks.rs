//! The individual tensors that one account held at a moment.
//!
//! A tensor's role may become known only after the peak, so it is not enough to keep sums by
//! origin, as `holdings` does for other blocks. The tensors of the moment are those that were
//! allocated before its epoch began, and that are still live or have been freed during that epoch.

use memhook_common::{FastMap, Renumbering};
use serde::{Deserialize, Serialize};

/// A process, and the block's serial number in it.
pub type BlockId = (usize, u64);

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Block {
    pub origin: u32,
    pub bytes: u64,
    pub born_epoch: u64,
}

#[derive(Default, Serialize, Deserialize)]
pub struct HeldBlocks {
    live: FastMap<BlockId, Block>,
    /// Those that were held at the start of `gone_epoch`, and have gone since.
    gone: Vec<(BlockId, Block)>,
    gone_epoch: u64,
}

impl HeldBlocks {
    pub fn allocate(&mut self, id: BlockId, block: Block) {
        self.live.insert(id, block);
    }

    /// Returns false if no such block is live.
    pub fn relabel(&mut self, id: BlockId, origin: u32) -> bool {
        self.live.get_mut(&id).map(|block| block.origin = origin).is_some()
    }

    /// `origin` is the block's final one, which may say that it was a temporary.
    pub fn free(&mut self, id: BlockId, origin: Option<u32>, epoch: u64) {
        if let Some(block) = self.live.remove(&id).filter(|block| block.born_epoch < epoch) {
            if std::mem::replace(&mut self.gone_epoch, epoch) != epoch {
                self.gone.clear();
            }
            self.gone.push((id, Block { origin: origin.unwrap_or(block.origin), ..block }));
        }
    }

    pub fn free_all_of(&mut self, process: usize, epoch: u64) {
        let ids: Vec<_> = self.live.keys().copied().filter(|id| id.0 == process).collect();
        ids.into_iter().for_each(|id| self.free(id, None, epoch));
    }

    /// The blocks that were live at the start of `epoch`, in order of id. Epoch 0 means now.
    pub fn held(&self, epoch: u64) -> Vec<(BlockId, Block)> {
        let live = self.live.iter().filter(|(_, block)| epoch == 0 || block.born_epoch < epoch);
        let gone = self.gone.iter().copied().filter(|_| self.gone_epoch == epoch);
        let mut held: Vec<_> = live.map(|(&id, &block)| (id, block)).chain(gone).collect();
        held.sort_unstable_by_key(|(id, _)| *id);
        held
    }

    /// Those of `held`, as if they had been live since before the first epoch.
    pub fn at(&self, epoch: u64) -> Self {
        let held = self.held(epoch).into_iter().map(|(id, it)| (id, Block { born_epoch: 0, ..it }));
        Self { live: held.collect(), ..Self::default() }
    }

    pub fn renumber_processes(&mut self, new: &Renumbering) {
        let renumbered =
            |((process, key), block): (BlockId, Block)| Some(((new.get(process)?, key), block));
        self.live = self.live.drain().filter_map(renumbered).collect();
        self.gone = self.gone.drain(..).filter_map(renumbered).collect();
    }

    pub fn forget_gone(&mut self) {
        self.gone.clear();
    }

    pub fn origins_mut(&mut self, process: usize) -> impl Iterator<Item = &mut u32> {
        let all = self.live.iter_mut().chain(self.gone.iter_mut().map(|(id, block)| (&*id, block)));
        all.filter(move |(id, _)| id.0 == process).map(|(_, block)| &mut block.origin)
    }
}
