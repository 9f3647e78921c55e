//! The header's changing fields. Their space exists from the start, so they can always be set.

use super::descriptor::Descriptor;
use crate::raw::file::Fd;
use crate::raw::memory::Mapping;
use crate::raw::{Errno, signals};
use memhook_format::header::{self, Field, HEADER_BYTES, Header};
use std::sync::atomic::Ordering::{AcqRel, Acquire};

pub struct LiveHeader {
    pub page: Mapping,
    /// If not, `page` is a copy, and each change is also written.
    pub is_mapped: bool,
}

impl LiveHeader {
    pub fn create(file: Fd, may_map: bool) -> Result<Self, Errno> {
        let bytes = Header::default().encode();
        file.write_all_at(&bytes, &[], 0).inspect_err(|&error| signals::withdraw(error))?;
        if may_map && let Ok(page) = Mapping::of_file(file, 0, HEADER_BYTES) {
            return Ok(Self { page, is_mapped: true });
        }
        let mut page = Mapping::anonymous(HEADER_BYTES)?.kept_from_children();
        page.bytes_mut().copy_from_slice(&bytes);
        Ok(Self { page, is_mapped: false })
    }

    pub fn get(&self, field: Field) -> u64 {
        header::unseal(self.page.word(field.offset()).load(Acquire)).unwrap_or(0)
    }

    /// Changes a field unless `change` declines, and tells which. Signals must be blocked.
    pub fn update(
        &self,
        log: &Descriptor,
        field: Field,
        change: impl Fn(u64) -> Option<u64>,
    ) -> bool {
        let word = self.page.word(field.offset());
        let sealed = |word| Some(header::seal(change(header::unseal(word).unwrap_or(0))?));
        let is_changed = word.fetch_update(AcqRel, Acquire, sealed).is_ok();
        if is_changed
            && !self.is_mapped
            && let Ok(open) = log.checked()
        {
            write_word(open.file, field, word.load(Acquire));
        }
        is_changed
    }
}

fn write_word(file: Fd, field: Field, word: u64) {
    _ = file
        .write_all_at(&word.to_le_bytes(), &[], field.offset() as u64)
        .map_err(signals::withdraw);
}

/// Counts an unrecorded child in its parent's log, of which it has no mapping. Gives the new count.
pub fn count_unrecorded_child(parent_log: Fd) -> u64 {
    let count = read_field(parent_log, Field::UnrecordedChildren) + 1;
    write_word(parent_log, Field::UnrecordedChildren, header::seal(count));
    count
}

/// For a field that another process writes.
pub fn read_field(file: Fd, field: Field) -> u64 {
    let mut word = [0; 8];
    _ = file.read_at(&mut word, field.offset() as u64);
    header::unseal(u64::from_le_bytes(word)).unwrap_or(0)
}
