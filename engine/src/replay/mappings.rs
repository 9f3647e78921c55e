//! The program's own mappings, which can be cut, replaced and opened piece by piece.

use super::books::{Books, Charge};
use super::change::Kind;
use super::lanes::Caller;
use crate::log::LocalAccount;
use memhook_common::FastMap;
use memhook_format::chunk::Malformed;
use memhook_format::record::Layer;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct MappingKind {
    pub is_file: bool,
    /// Never accessible so far, and so not counted.
    pub is_reserved: bool,
}

impl MappingKind {
    pub fn account(self) -> LocalAccount {
        LocalAccount::on_host(if self.is_file { Layer::File } else { Layer::Mmap })
    }
}

#[derive(Clone, Copy, Serialize, Deserialize)]
struct Piece {
    end: u64,
    kind: MappingKind,
    /// Of the counted mapping that this is part of.
    key: u64,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Mappings {
    page_bytes: u64,
    /// By start. They never overlap.
    pieces: BTreeMap<u64, Piece>,
    /// What is left of each counted mapping.
    counted: FastMap<u64, Charge>,
    last_key: u64,
    /// By lane: the kind of what its last `RemapFrom` took away.
    pub remapping: FastMap<usize, MappingKind>,
}

impl Mappings {
    pub fn new(page_bytes: u64) -> Self {
        Self { page_bytes: page_bytes.max(1), ..Self::default() }
    }

    pub fn map(
        &mut self,
        books: &mut Books,
        caller: &mut Caller,
        start: u64,
        bytes: u64,
        kind: MappingKind,
    ) -> Result<(), Malformed> {
        let end = start.checked_add(bytes).ok_or(Malformed)?;
        self.unmap(books, start, bytes);
        self.add(books, caller, start..end, kind)
    }

    fn add(
        &mut self,
        books: &mut Books,
        caller: &mut Caller,
        range: std::ops::Range<u64>,
        kind: MappingKind,
    ) -> Result<(), Malformed> {
        if range.is_empty() {
            return Ok(());
        }
        self.last_key += 1;
        if !kind.is_reserved {
            let (account, bytes) = (kind.account(), range.end - range.start);
            let charge = Charge { account, origin: caller.origin(account, bytes)?, bytes };
            books.allocate(self.last_key, charge)?;
            self.counted.insert(self.last_key, charge);
        }
        self.pieces.insert(range.start, Piece { end: range.end, kind, key: self.last_key });
        Ok(())
    }

    pub fn unmap(&mut self, books: &mut Books, start: u64, bytes: u64) {
        for (piece_start, piece) in self.cut_out(start, bytes, |_| true) {
            let Some(left) = self.counted.get_mut(&piece.key) else { continue };
            let gone = Charge { bytes: piece.end - piece_start, ..*left };
            left.bytes -= gone.bytes;
            if left.bytes == 0 {
                self.counted.remove(&piece.key);
                books.release(Kind::Free, piece.key, gone);
            } else {
                books.release(Kind::Shrink, piece.key, gone);
            }
        }
    }

    pub fn make_accessible(
        &mut self,
        books: &mut Books,
        caller: &mut Caller,
        start: u64,
        bytes: u64,
    ) -> Result<(), Malformed> {
        for (piece_start, piece) in self.cut_out(start, bytes, |piece| piece.kind.is_reserved) {
            self.add(
                books,
                caller,
                piece_start..piece.end,
                MappingKind { is_reserved: false, ..piece.kind },
            )?;
        }
        Ok(())
    }

    pub fn begin_remapping(&mut self, lane: usize, address: u64) {
        let below = self.pieces.range(..=address).next_back();
        match below.filter(|(_, piece)| address < piece.end) {
            Some((_, piece)) => self.remapping.insert(lane, piece.kind),
            None => self.remapping.remove(&lane),
        };
    }

    /// Removes what the chosen pieces have in the pages of a range, and gives it.
    fn cut_out(
        &mut self,
        start: u64,
        bytes: u64,
        is_chosen: impl Fn(&Piece) -> bool,
    ) -> Vec<(u64, Piece)> {
        let end = start
            .saturating_add(bytes.checked_next_multiple_of(self.page_bytes).unwrap_or(u64::MAX));
        let overlapping =
            self.pieces.range(..end).rev().take_while(|(_, piece)| piece.end > start && bytes > 0);
        let chosen: Vec<_> = overlapping
            .filter(|(_, piece)| is_chosen(piece))
            .map(|(&at, &piece)| (at, piece))
            .collect();
        let cut = |(piece_start, piece): (u64, Piece)| {
            self.pieces.remove(&piece_start);
            if piece_start < start {
                self.pieces.insert(piece_start, Piece { end: start, ..piece });
            }
            if end < piece.end {
                self.pieces.insert(end, piece);
            }
            (piece_start.max(start), Piece { end: piece.end.min(end), ..piece })
        };
        chosen.into_iter().rev().map(cut).collect()
    }

    pub fn origins_mut(&mut self) -> impl Iterator<Item = &mut u32> {
        self.counted.values_mut().map(|charge| &mut charge.origin)
    }

    pub fn live(&self) -> impl Iterator<Item = (u64, Charge)> {
        self.counted.iter().map(|(&key, &charge)| (key, charge))
    }
}
