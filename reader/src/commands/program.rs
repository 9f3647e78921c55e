//! What can be told of a program before it is run.

use crate::system;
use memhook_common::files;
use object::read::elf::{ElfFile64, ProgramHeader};
use object::{Object, ObjectSymbol};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

pub fn find_program(program: &OsStr) -> Option<PathBuf> {
    if program.as_bytes().contains(&b'/') {
        return Some(program.into());
    }
    let is_executable = |path: &PathBuf| {
        path.metadata().is_ok_and(|about| about.is_file() && about.mode() & 0o111 != 0)
    };
    std::env::split_paths(&std::env::var_os("PATH")?)
        .map(|folder| folder.join(program))
        .find(is_executable)
}

/// Why the loader will not preload anything into this program.
pub fn obstacle_in(path: &Path) -> Option<&'static str> {
    let about = path.metadata().ok().filter(|about| about.is_file())?;
    if (about.mode() & libc::S_ISUID != 0 && about.uid() != system::user_id())
        || (about.mode() & libc::S_ISGID != 0 && about.gid() != system::group_id())
    {
        return Some("is setuid or setgid, and the loader ignores LD_PRELOAD for such a program");
    }
    let bytes = files::map(&std::fs::File::open(path).ok()?).ok()?;
    let file: ElfFile64 = ElfFile64::parse(&bytes[..]).ok()?;
    let has_loader = file
        .elf_program_headers()
        .iter()
        .any(|segment| segment.p_type(file.endian()) == object::elf::PT_INTERP);
    let is_loader = path.file_name().is_some_and(|name| name.as_bytes().starts_with(b"ld-"));
    (!has_loader && !is_loader).then_some("is statically linked, and loads no library")
}

/// The library lets AddressSanitizer start after it by supplying that function, which a program's
/// own would hide.
pub fn has_own_sanitizer_defaults(path: &Path) -> bool {
    let file = Some(path).filter(|path| path.is_file()).and_then(|it| std::fs::File::open(it).ok());
    let Some(bytes) = file.and_then(|file| files::map(&file).ok()) else { return false };
    let Ok::<ElfFile64, _>(elf) = ElfFile64::parse(&bytes[..]) else { return false };
    elf.dynamic_symbols().any(|it| it.is_definition() && it.name() == Ok("__asan_default_options"))
}
