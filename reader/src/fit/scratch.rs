//! The folders of one dry run: its own, and the caches that it may fill.

use anyhow::{Context, Result};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use tempfile::TempDir;

macro_rules! package {
    ($($name:literal)*) => {
        [$(($name, include_str!(concat!("../../../simulator/python/memhook_fit/", $name)))),*]
    };
}

const PYTHON_PACKAGE: [(&str, &str); 11] = package!(
    "__init__.py" "autograd_exit.py" "call.py" "collectives.py" "following.py" "kernels.py"
    "notes.py" "renames.py" "steps.py" "triton.py" "values.py"
);

pub struct Scratch {
    folder: TempDir,
    /// Those that we made, innermost first. They go again if they stay empty.
    new_folders: Vec<PathBuf>,
}

impl Scratch {
    pub fn new() -> Result<Self> {
        let parent = std::env::temp_dir();
        let folder =
            parent.canonicalize().and_then(|it| TempDir::with_prefix_in("memhook-fit-", it));
        let folder =
            folder.with_context(|| format!("cannot make a folder in {}", parent.display()))?;
        let scratch = Self { folder, new_folders: Vec::new() };
        let package = scratch.python_package();
        std::fs::create_dir_all(&package)?;
        PYTHON_PACKAGE
            .iter()
            .try_for_each(|(name, text)| std::fs::write(package.join(name), text))?;
        Ok(scratch)
    }

    /// What the job and we both use.
    pub fn shared(&self) -> PathBuf {
        self.folder.path().join("shared")
    }

    /// Its place makes it a library, and no code of the user's.
    pub fn python_package(&self) -> PathBuf {
        self.shared().join("site-packages/memhook_fit")
    }

    /// Where the job's writes end up.
    pub fn layers(&self) -> PathBuf {
        self.folder.path().join("layers")
    }

    /// Where models are downloaded to. One that holds the working folder is more than a cache.
    pub fn download_caches(&mut self) -> Vec<PathBuf> {
        let variable =
            |name: &str| std::env::var_os(name).filter(|it| !it.is_empty()).map(PathBuf::from);
        let cache =
            variable("XDG_CACHE_HOME").or(std::env::home_dir().map(|home| home.join(".cache")));
        let home = |name, usual| variable(name).or(cache.as_ref().map(|cache| cache.join(usual)));
        let within = |home: Option<PathBuf>, name| home.map(|home| home.join(name));
        let hub = home("HF_HOME", "huggingface");
        let caches = [
            variable("HF_HUB_CACHE")
                .or(variable("HUGGINGFACE_HUB_CACHE"))
                .or(within(hub.clone(), "hub")),
            variable("HF_XET_CACHE").or(within(hub, "xet")),
            variable("TRANSFORMERS_CACHE"),
            within(home("TORCH_HOME", "torch"), "hub"),
        ];
        let working = std::env::current_dir().unwrap_or_default();
        let made = caches.into_iter().flatten().filter_map(|cache| {
            let missing = cache.ancestors().take_while(|it| !it.exists());
            self.new_folders.splice(0..0, missing.map(PathBuf::from));
            std::fs::create_dir_all(&cache).and_then(|()| cache.canonicalize()).ok()
        });
        made.filter(|cache| !working.starts_with(cache)).collect()
    }
}

/// An overlay leaves folders that not even their owner may enter.
fn open_up(folder: &Path) {
    _ = std::fs::set_permissions(folder, std::fs::Permissions::from_mode(0o700));
    for entry in std::fs::read_dir(folder).into_iter().flatten().flatten() {
        if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
            open_up(&entry.path());
        }
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        open_up(&self.layers());
        self.new_folders.iter().for_each(|folder| _ = std::fs::remove_dir(folder));
    }
}
