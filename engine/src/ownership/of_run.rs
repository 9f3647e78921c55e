//! The rules, applied to one run's files. The replay's threads share what has been looked up.

use super::packages::Packages;
use super::rules::OwnCode;
use memhook_format::note::{Note, ProcessInfo};
use std::sync::{Arc, Mutex, MutexGuard};

pub struct Ownership {
    pub rules: OwnCode,
    packages: Mutex<Packages>,
}

/// A process's paths may be relative to its working folder.
pub struct ProcessOwnership {
    pub of_run: Arc<Ownership>,
    directory: String,
    is_run_from_string: bool,
}

impl Ownership {
    pub fn new(rules: OwnCode, packed: &[Note]) -> Arc<Self> {
        Arc::new(Self { rules, packages: Mutex::new(Packages::new(packed)) })
    }

    pub fn in_process(self: &Arc<Self>, info: &ProcessInfo) -> ProcessOwnership {
        ProcessOwnership {
            of_run: self.clone(),
            directory: info.directory.clone(),
            is_run_from_string: info.command.iter().any(|word| word == "-c"),
        }
    }

    /// What only this machine's disk tells, for a pack.
    pub fn to_note(&self) -> Option<Note> {
        self.packages().to_note()
    }

    fn packages(&self) -> MutexGuard<'_, Packages> {
        self.packages.lock().expect("no holder panics")
    }
}

impl ProcessOwnership {
    pub fn has_python_file(&self, file: &str) -> bool {
        self.of_run.rules.has_python_file(file, self.is_run_from_string, || self.is_installed(file))
    }

    /// False if no frame of this binary can be own code, which spares opening it.
    pub fn may_have_binary(&self, path: &str) -> bool {
        self.of_run.rules.may_have_binary(path, || self.is_installed(path))
    }

    fn is_installed(&self, path: &str) -> bool {
        self.of_run.packages().contain(path, &self.directory)
    }
}
