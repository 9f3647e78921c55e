//! Which files are installed packages or Python's own, and so not the user's code.

use memhook_common::FastMap;
use memhook_format::note::Note;
use memhook_format::text;
use std::collections::{BTreeSet, HashSet};
use std::path::{Path, PathBuf};

const PACKAGE_FOLDERS: &[&str] =
    &["/site-packages/", "/dist-packages/", "/lib/python3", "/lib64/python3", "/lib-dynload/"];
/// In CPython's source tree: its standard library, and where its extension modules are built.
const SOURCE_TREE_FOLDERS: [&str; 3] = ["Lib", "Modules", "build"];

#[derive(Default)]
pub struct Packages {
    /// By folder: the files that an installer has put under it, relative to it.
    installed: FastMap<PathBuf, HashSet<PathBuf>>,
    /// The paths that only the disk shows to be installed, which a pack carries to other machines.
    found: BTreeSet<String>,
    /// Files that are on the disk, and were found not to be.
    others: HashSet<PathBuf>,
}

fn is_in_package_folder(path: &str) -> bool {
    PACKAGE_FOLDERS.iter().any(|folder| path.contains(folder))
}

/// `pip install --target` writes to a folder of any name, which may hold the user's files too. Each
/// package's list of its files tells them apart.
fn list_installed(folder: &Path) -> HashSet<PathBuf> {
    let entries = folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
    let lists = entries
        .filter(|path| path.extension().is_some_and(|extension| extension == "dist-info"))
        .map(|metadata| metadata.join("RECORD"))
        .filter(|list| list.is_file())
        .filter_map(|list| std::fs::read(list).ok());
    // Each line is a path, its hash and its size. Only a path with a comma is quoted.
    let paths_in = |list: Vec<u8>| -> Vec<PathBuf> {
        let list = text::from_bytes(&list);
        let paths = list.lines().filter_map(|line| line.rsplitn(3, ',').nth(2));
        paths.map(|path| path.trim_matches('"').into()).collect()
    };
    lists.flat_map(paths_in).collect()
}

impl Packages {
    pub fn new(packed: &[Note]) -> Self {
        let lists = packed.iter().filter_map(|note| match note {
            Note::InstalledFiles { paths } => Some(paths),
            _ => None,
        });
        Self { found: lists.flatten().cloned().collect(), ..Self::default() }
    }

    /// A relative path starts at `working_folder`.
    pub fn contain(&mut self, path: &str, working_folder: &str) -> bool {
        if is_in_package_folder(path) || self.found.contains(path) {
            return true;
        }
        let given = Path::new(working_folder).join(path);
        if self.others.contains(&given) {
            return false;
        }
        // Build systems and overlays reach installed packages through trees of links.
        let Ok(target) = given.canonicalize() else { return false };
        let is_installed = is_in_package_folder(&target.to_string_lossy())
            || self.is_listed(&given)
            || self.is_listed(&target);
        if is_installed {
            self.found.insert(path.into());
        } else {
            self.others.insert(given);
        }
        is_installed
    }

    fn is_listed(&mut self, file: &Path) -> bool {
        file.ancestors().skip(1).any(|folder| {
            let Ok(relative) = file.strip_prefix(folder) else { return false };
            let is_pythons_own = SOURCE_TREE_FOLDERS.iter().any(|top| relative.starts_with(top))
                && folder.join("Include/Python.h").is_file();
            let installed =
                self.installed.entry(folder.into()).or_insert_with(|| list_installed(folder));
            is_pythons_own || installed.contains(relative)
        })
    }

    pub fn to_note(&self) -> Option<Note> {
        let paths: Vec<_> = self.found.iter().cloned().collect();
        (!paths.is_empty()).then_some(Note::InstalledFiles { paths })
    }
}
