//! What each origin held at one moment.
//!
//! A peak is known only afterwards, and copying all holdings at each new high would be quadratic.
//! So the copy is made lazily. A new high only starts a new *epoch*. When an origin first changes
//! in an epoch, it saves its figures from before that change in `kept`:
//!
//! ```text
//! change   total   epoch   origin A                 origin B
//! A +10     10     0 → 1   live 10
//! B +20     30     1 → 2                            live 20
//! A -10     20     2       live 0, kept 10 from 2
//! ```
//!
//! At the end, an origin that has changed in the last epoch held `kept` at the peak, and any other
//! held `live`. Here that is 10 for A and 20 for B. Other moments work alike, with a single epoch
//! that starts when the moment comes.

use super::held_blocks::{Block, BlockId, HeldBlocks};
use crate::log::LocalAccount;
use crate::replay::{Burst, Change, Event, Kind, Observer, Step};
use memhook_common::{Renumbering, grown};
use serde::{Deserialize, Serialize};
use std::ops::Range;

/// For `Moment::End`, the epoch in which what a process leaves is taken away.
const AFTER_THE_END: u64 = 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Moment {
    /// Each account at its own peak.
    Peak,
    /// Each process at its own end.
    End,
    Time(u64),
    Failure {
        process: usize,
        number: u64,
    },
    EndOf {
        process: usize,
    },
    /// After this many of a process's blocks in an account have been allocated, freed or shrunk.
    After {
        process: usize,
        account: LocalAccount,
        change_count: u64,
    },
    /// Wherever the replay has got to.
    Now,
    /// A moment that has passed, and whose holdings are fixed. Only its tensors' roles may still
    /// change.
    Frozen,
}

/// One tensor, or all other blocks of one origin.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Held {
    pub process: usize,
    pub origin: u32,
    pub bytes: u64,
    pub blocks: u64,
}

impl Held {
    pub(super) fn of_tensor(((process, _), Block { origin, bytes, .. }): (BlockId, Block)) -> Self {
        Self { process, origin, bytes, blocks: 1 }
    }
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct Holding {
    account: usize,
    epoch: u64,
    /// Bytes and blocks.
    live: [i64; 2],
    kept: [i64; 2],
}

impl Holding {
    #[inline(always)]
    fn change(&mut self, account: usize, epoch: u64, [bytes, blocks]: [i64; 2]) {
        if self.epoch != epoch {
            (self.epoch, self.kept) = (epoch, self.live);
        }
        (self.live, self.account) = ([self.live[0] + bytes, self.live[1] + blocks], account);
    }
}

#[derive(Default, Serialize, Deserialize)]
struct InAccount {
    /// For `Moment::Peak`, how many new highs the account has had.
    epoch: u64,
    high_bytes: u64,
    total_bytes: u64,
    tensors: HeldBlocks,
}

#[derive(Serialize, Deserialize)]
pub struct Holdings {
    moment: Moment,
    /// By process and origin.
    holdings: Vec<Vec<Holding>>,
    accounts: Vec<InAccount>,
    /// Further blocks that count as held, each with its account. They come from a checkpoint, and
    /// no change touches them.
    pub(super) recalled: Vec<(usize, Held)>,
    /// For any moment but `Peak`: 0 until the moment comes, and then 1.
    epoch: u64,
}

impl Holdings {
    pub fn new(moment: Moment) -> Self {
        let epoch = matches!(moment, Moment::After { change_count: 0, .. }).into();
        Self { moment, holdings: Vec::new(), accounts: Vec::new(), recalled: Vec::new(), epoch }
    }

    /// Goes on from the same live blocks, for another moment that is yet to come.
    pub fn for_later(&self, moment: Moment) -> Self {
        let live =
            |it: &Holding| Holding { account: it.account, live: it.live, ..Holding::default() };
        let account = |it: &InAccount| InAccount {
            total_bytes: it.total_bytes,
            tensors: it.tensors.at(0),
            ..InAccount::default()
        };
        Self {
            holdings: self.holdings.iter().map(|it| it.iter().map(live).collect()).collect(),
            accounts: self.accounts.iter().map(account).collect(),
            ..Self::new(moment)
        }
    }

    /// For `Moment::Now`: makes the present state the moment, in place of any earlier one.
    pub(super) fn hold_present(&mut self) {
        self.epoch += 1;
    }

    /// A copy that has only what was held at the moment.
    pub(super) fn frozen(&self) -> Self {
        let account = |it: &InAccount| InAccount {
            tensors: it.tensors.at(self.epoch),
            ..InAccount::default()
        };
        let (accounts, recalled) =
            (self.accounts.iter().map(account).collect(), self.blocks(0..usize::MAX).collect());
        Self { accounts, recalled, epoch: 1, ..Self::new(Moment::Frozen) }
    }

    pub fn renumber_processes(&mut self, new: &Renumbering) {
        new.retain(&mut self.holdings);
        self.recalled.iter_mut().for_each(|(_, held)| new.apply(&mut held.process));
        self.accounts.iter_mut().for_each(|it| it.tensors.renumber_processes(new));
    }

    /// Those that held anything at the moment.
    pub fn processes(&self) -> impl Iterator<Item = usize> {
        (0..self.accounts.len()).flat_map(|account| self.in_account(account)).map(|it| it.process)
    }

    fn epoch_of(&self, account: usize) -> u64 {
        self.epoch + self.accounts.get(account).map_or(0, |account| account.epoch)
    }

    fn at_moment(&self, holding: &Holding) -> [i64; 2] {
        let epoch = self.epoch_of(holding.account);
        let is_kept = self.moment == Moment::End || (holding.epoch == epoch && epoch > 0);
        if is_kept { holding.kept } else { holding.live }
    }

    pub fn in_account(&self, account: usize) -> Vec<Held> {
        self.of_processes(account, 0..usize::MAX)
    }

    pub fn of_process(&self, account: usize, process: usize) -> Vec<Held> {
        self.of_processes(account, process..process + 1)
    }

    /// All but the tensors, with their accounts.
    fn blocks(&self, processes: Range<usize>) -> impl Iterator<Item = (usize, Held)> {
        let chosen = processes.clone().zip(self.holdings.iter().skip(processes.start));
        let changing = chosen.flat_map(move |(process, holdings)| {
            (0..).zip(holdings).filter_map(move |(origin, holding)| {
                let [bytes, blocks] = self.at_moment(holding);
                let held = Held { process, origin, bytes: bytes as u64, blocks: blocks as u64 };
                (blocks > 0).then_some((holding.account, held))
            })
        });
        changing.chain(
            self.recalled.iter().copied().filter(move |it| processes.contains(&it.1.process)),
        )
    }

    fn of_processes(&self, account: usize, processes: Range<usize>) -> Vec<Held> {
        let blocks = self.blocks(processes.clone()).filter(|it| it.0 == account);
        let mut held: Vec<_> = blocks.map(|it| it.1).collect();
        let epoch = if self.moment == Moment::End { AFTER_THE_END } else { self.epoch_of(account) };
        let tensors = self.accounts.get(account).into_iter().flat_map(|it| it.tensors.held(epoch));
        held.extend(tensors.map(Held::of_tensor).filter(|it| processes.contains(&it.process)));
        held
    }
}

impl Observer for Holdings {
    #[inline(always)]
    fn step(&mut self, &Step { process, account, total_bytes, change, .. }: &Step) {
        let is_ignored = self.moment == Moment::Frozen
            && !(change.kind == Kind::Free && change.account.is_framework());
        if matches!(change.kind, Kind::Anomaly | Kind::Gauge(_)) || is_ignored {
            return;
        }
        if matches!(self.moment, Moment::Time(time_ns) if change.time_ns > time_ns) {
            self.epoch = 1;
        }
        let in_account = grown(&mut self.accounts, account, InAccount::default);
        let epoch = self.epoch + in_account.epoch;
        if change.account.is_framework() {
            let (id, bytes) = ((process, change.key), change.delta_bytes.unsigned_abs());
            let block = Block { origin: change.origin, bytes, born_epoch: epoch };
            match change.kind {
                Kind::Allocate => in_account.tensors.allocate(id, block),
                Kind::Free => in_account.tensors.free(id, Some(change.origin), epoch),
                _ => {}
            }
        } else {
            let of_process = grown(&mut self.holdings, process, Vec::new);
            let holding = grown(of_process, change.origin as usize, Holding::default);
            let before = holding.live;
            holding.change(account, epoch, [change.delta_bytes, change.delta_blocks()]);
            if change.kind == Kind::Abandon && self.moment == Moment::End {
                holding.kept = before;
            }
        }
        in_account.total_bytes = total_bytes;
        if total_bytes > in_account.high_bytes && self.moment == Moment::Peak {
            (in_account.epoch, in_account.high_bytes) = (in_account.epoch + 1, total_bytes);
        }
        if let Moment::After { process: of, account, change_count: left @ 1.. } = &mut self.moment
            && (*of, *account) == (process, change.account)
        {
            *left -= 1;
            self.epoch |= u64::from(*left == 0);
        }
    }

    fn burst(&mut self, burst: &Burst) {
        match self.moment {
            Moment::After { .. } => return burst.steps().for_each(|step| self.step(&step)),
            Moment::Frozen => return,
            _ => {}
        }
        if matches!(self.moment, Moment::Time(time_ns) if burst.time_ns() > time_ns) {
            self.epoch = 1;
        }
        let in_account = grown(&mut self.accounts, burst.account, InAccount::default);
        let of_process = grown(&mut self.holdings, burst.process, Vec::new);
        // New highs come at random, so the loop has no branch on them.
        let is_for_peak = self.moment == Moment::Peak;
        let mut high_bytes = if is_for_peak { in_account.high_bytes } else { u64::MAX };
        let mut epoch = self.epoch + in_account.epoch;
        for Step { total_bytes, change, .. } in burst.steps() {
            let delta = [change.delta_bytes, if change.kind == Kind::Allocate { 1 } else { -1 }];
            let holding = grown(of_process, change.origin as usize, Holding::default);
            holding.change(burst.account, epoch, delta);
            epoch += u64::from(total_bytes > high_bytes);
            high_bytes = high_bytes.max(total_bytes);
        }
        if is_for_peak {
            (in_account.epoch, in_account.high_bytes) = (epoch - self.epoch, high_bytes);
        }
        in_account.total_bytes =
            burst.total_before_bytes.wrapping_add_signed(burst.sums.delta_bytes);
    }

    fn event(&mut self, process: usize, event: Event, change: &Change) {
        if event == Event::Relabel {
            let id = (process, change.key);
            _ = self.accounts.iter_mut().any(|it| it.tensors.relabel(id, change.origin));
            return;
        }
        let has_come = match (self.moment, event) {
            (Moment::Time(time_ns), Event::End) => change.time_ns >= time_ns,
            (Moment::EndOf { process: wanted }, Event::End) => process == wanted,
            (Moment::Failure { process: wanted, number }, Event::Failure) => {
                (process, change.key) == (wanted, number)
            }
            _ => false,
        };
        self.epoch |= u64::from(has_come);
        if event == Event::End {
            let epoch = if self.moment == Moment::End { AFTER_THE_END } else { self.epoch };
            self.accounts
                .iter_mut()
                .for_each(|it| it.tensors.free_all_of(process, epoch + it.epoch));
        }
    }

    fn open_window(&mut self, _: u64) {
        match self.moment {
            Moment::Peak => {
                for account in &mut self.accounts {
                    (account.epoch, account.high_bytes) = (account.epoch + 1, account.total_bytes);
                }
            }
            Moment::End => {
                self.holdings.iter_mut().flatten().for_each(|holding| holding.kept = [0; 2]);
                self.accounts.iter_mut().for_each(|account| account.tensors.forget_gone());
            }
            _ => {}
        }
    }

    fn renumber_origins(&mut self, process: usize, new_id: &mut dyn FnMut(u32) -> u32) {
        let mut renumbered = Vec::new();
        let old = std::mem::take(grown(&mut self.holdings, process, Vec::new));
        for (origin, holding) in (0..).zip(old) {
            if holding.live[1] != 0 || self.at_moment(&holding)[1] != 0 {
                *grown(&mut renumbered, new_id(origin) as usize, Holding::default) = holding;
            }
        }
        self.holdings[process] = renumbered;
        let of_tensors = self.accounts.iter_mut().flat_map(|it| it.tensors.origins_mut(process));
        let recalled = self.recalled.iter_mut().filter(|it| it.1.process == process);
        let origins = of_tensors.chain(recalled.map(|it| &mut it.1.origin));
        origins.for_each(|origin| *origin = new_id(*origin));
    }
}
