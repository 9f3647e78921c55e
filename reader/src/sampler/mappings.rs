//! Tells malloc's arenas and threads' stacks from a process's other anonymous mappings.

use super::procfs::bytes_in;

/// glibc reserves each thread's arena in pieces of this size, aligned to it.
const THREAD_ARENA_BYTES: u64 = 64 << 20;
const MAX_GUARD_BYTES: u64 = 64 << 10;

struct Mapping<'a> {
    start: u64,
    end: u64,
    access: &'a str,
    name: &'a str,
}

fn mapping(line: &str) -> Option<Mapping<'_>> {
    let mut words = line.split_ascii_whitespace();
    let ((start, end), access) = (words.next()?.split_once('-')?, words.next()?);
    let [start, end] = [start, end].map(|address| u64::from_str_radix(address, 16).ok());
    Some(Mapping { start: start?, end: end?, access, name: words.nth(3).unwrap_or_default() })
}

/// The main arena is `[heap]`. A thread's is writable from its start, and the rest of it is reserved.
/// The kernel joins full ones with their neighbours above.
pub fn arena_bytes(maps: &str) -> u64 {
    let mappings: Vec<_> = maps.lines().filter_map(mapping).collect();
    let is_thread_arena = |at: usize| {
        let Mapping { start, end, access, name } = mappings[at];
        let is_rest = |next: &Mapping| {
            (next.start, next.access, next.name) == (end, "---p", "")
                && next.end >= end.next_multiple_of(THREAD_ARENA_BYTES)
        };
        (access, name, start % THREAD_ARENA_BYTES) == ("rw-p", "", 0)
            && (end % THREAD_ARENA_BYTES == 0 || mappings.get(at + 1).is_some_and(is_rest))
    };
    let arenas =
        (0..mappings.len()).filter(|&at| mappings[at].name == "[heap]" || is_thread_arena(at));
    arenas.map(|at| mappings[at].end - mappings[at].start).sum()
}

/// A thread's stack lies just above a small guard.
pub fn stack_bytes(smaps: &str) -> u64 {
    let (mut guard_end, mut is_stack, mut sum) = (None, false, 0);
    for line in smaps.lines() {
        if let Some(Mapping { start, end, access, name }) = mapping(line) {
            is_stack = name == "[stack]" || (access, name, Some(start)) == ("rw-p", "", guard_end);
            guard_end = (access == "---p" && name.is_empty() && end - start <= MAX_GUARD_BYTES)
                .then_some(end);
        } else if is_stack {
            sum += bytes_in(line, "Pss").unwrap_or(0);
        }
    }
    sum
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn arenas_are_told_from_other_anonymous_memory() {
        let maps = "\
            55d000000000-55d000021000 rw-p 00000000 00:00 0    [heap]\n\
            7f0000000000-7f0000100000 rw-p 00000000 00:00 0\n\
            7f0000100000-7f0004000000 ---p 00000000 00:00 0\n\
            7f0008000000-7f0008800000 rw-p 00000000 00:00 0\n\
            7f0008800000-7f0008801000 ---p 00000000 00:00 0\n\
            7f000c000000-7f0010000000 rw-p 00000000 fe:00 9    /data/a b\n";
        assert_eq!(arena_bytes(maps), 0x21000 + 0x100000);
    }
}
