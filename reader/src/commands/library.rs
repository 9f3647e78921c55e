//! Finds libmemhook.so and the simulator, under paths that the loader's variables can hold.

use crate::system;
use anyhow::{Context, Result};
use memhook_common::files;
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

struct Library {
    file_name: &'static str,
    /// `cargo install` installs only binaries, so this one carries each library, compressed.
    embedded: &'static [u8],
}

const RECORDER: Library = Library {
    file_name: "libmemhook.so",
    embedded: include_bytes!(concat!(env!("OUT_DIR"), "/libmemhook.so.zst")),
};
const SIMULATOR: Library = Library {
    file_name: "libmemhook_simulator.so",
    embedded: include_bytes!(concat!(env!("OUT_DIR"), "/libmemhook_simulator.so.zst")),
};

pub fn run(out: &mut dyn Write) -> Result<ExitCode> {
    out.write_all(&[path()?.as_os_str().as_bytes(), b"\n"].concat())?;
    Ok(ExitCode::SUCCESS)
}

/// The loader splits `LD_PRELOAD` at spaces and colons, and expands `$`.
fn is_preloadable(path: &Path) -> bool {
    path.is_absolute() && !path.as_os_str().as_bytes().iter().any(|byte| b" :$\t\n".contains(byte))
}

pub fn path() -> Result<PathBuf> {
    match installed(&RECORDER)? {
        Some(path) if is_preloadable(&path) => Ok(path),
        original => copy_to_cache(&RECORDER, original),
    }
}

/// It is always a copy, in a folder where it can put the libraries that it makes.
pub fn simulator_path() -> Result<PathBuf> {
    copy_to_cache(&SIMULATOR, installed(&SIMULATOR)?)
}

fn installed(&Library { file_name, embedded }: &Library) -> Result<Option<PathBuf>> {
    let program = std::env::current_exe().context("cannot tell where memhook is installed")?;
    let folder = program.parent().unwrap_or(&program);
    let found = [folder.join(file_name), folder.join("../lib").join(file_name)]
        .into_iter()
        .find_map(|path| path.canonicalize().ok());
    anyhow::ensure!(
        found.is_some() || !embedded.is_empty(),
        "{file_name} is not beside {}; build it with `cargo build --release`",
        program.display()
    );
    Ok(found)
}

fn copy_to_cache(
    &Library { file_name, embedded }: &Library,
    original: Option<PathBuf>,
) -> Result<PathBuf> {
    let contents = match original {
        Some(path) => std::fs::read(&path).with_context(|| path.display().to_string())?,
        None => zstd::decode_all(embedded)?,
    };
    let variable = |name| std::env::var_os(name).map(PathBuf::from);
    let own_folder = format!("memhook-{}", system::user_id());
    let homes = [
        variable("XDG_CACHE_HOME")
            .or(variable("HOME").map(|home| home.join(".cache")))
            .map(|cache| cache.join("memhook")),
        variable("XDG_RUNTIME_DIR").map(|folder| folder.join("memhook")),
        Some(std::env::temp_dir().join(&own_folder)),
        Some(Path::new("/tmp").join(&own_folder)),
        Some(Path::new("/dev/shm").join(&own_folder)),
    ];
    let placed = homes
        .into_iter()
        .flatten()
        .filter(|home| is_preloadable(home))
        .find_map(|home| place_copy(&home, file_name, &contents));
    placed.with_context(|| format!("found no folder to put {file_name} in; set XDG_CACHE_HOME to a writable one with no space in its path"))
}

/// Others may read the copy, as a program may change its user. Nobody else may have written it.
fn place_copy(home: &Path, file_name: &str, contents: &[u8]) -> Option<PathBuf> {
    let folder =
        home.join(format!("lib-{}-{:08x}", env!("CARGO_PKG_VERSION"), crc32fast::hash(contents)));
    let is_ours = |path: &Path| {
        path.symlink_metadata().is_ok_and(|about| {
            about.uid() == system::user_id() && about.is_dir() && about.mode() & 0o002 == 0
        })
    };
    let make = |path: &Path| {
        std::fs::DirBuilder::new()
            .recursive(true)
            .mode(0o755)
            .create(path)
            .ok()
            .filter(|()| is_ours(path))
    };
    make(home).and_then(|()| make(&folder))?;
    let path = folder.join(file_name);
    if std::fs::read(&path).ok().as_deref() != Some(contents) {
        let write = |file: &mut std::fs::File| {
            file.write_all(contents)
                .and(file.set_permissions(std::fs::Permissions::from_mode(0o755)))
        };
        files::write_whole(&path, write).ok()?;
    }
    files::can_run_code_from(&path).then_some(path)
}
