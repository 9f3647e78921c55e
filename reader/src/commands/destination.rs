//! The file that a command is about to write.

use anyhow::{Result, ensure};
use memhook_engine::run::Run;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

/// Refuses a folder, and any file of the run, under whatever name.
pub fn check(path: &Path, run: &Run) -> Result<()> {
    let shown = path.display();
    ensure!(!path.is_dir(), "{shown} is a folder; give -o a file's name");
    ensure!(!is_input(path, run), "{shown} is the log being read; give -o another name");
    Ok(())
}

fn is_input(path: &Path, run: &Run) -> bool {
    let identity = |path: &Path| path.metadata().ok().map(|file| (file.dev(), file.ino()));
    let storages =
        run.logs().map(|log| &log.storage).chain(run.checkpoint.iter().map(|it| &it.storage));
    let mut inputs = storages.filter_map(|it| it.own_file()).chain([Path::new(&run.name)]);
    identity(path).is_some_and(|output| inputs.any(|input| identity(input) == Some(output)))
}
