//! Samples what no hook can see, from outside the program: RSS, PSS, NVML's figures and power rails.

mod jetson;
mod mappings;
mod nvml;
mod pages;
mod procfs;
mod tally;

pub use tally::Tally;

pub use procfs::Watched;

use crate::system;
use memhook_common::files;
use memhook_engine::log::SamplesWriter;
use memhook_engine::run::log_files;
use memhook_format::header::{FILE_EXTENSION, SAMPLES_EXTENSION};
use memhook_format::note::{Sample, SamplerInfo};
use memhook_format::settings::file_name_part;
use std::collections::{BTreeMap, HashSet};
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;
use tempfile::NamedTempFile;

/// The sources of this machine. A missing one gives unknowns.
pub struct Sources {
    nvml: Option<nvml::Nvml>,
    rails: Option<jetson::Rails>,
}

impl Sources {
    pub fn open(interval: Duration) -> Self {
        Self { nvml: nvml::Nvml::open(), rails: jetson::Rails::open(interval) }
    }

    pub fn read(&mut self, processes: &[procfs::Watched]) -> Sample {
        let processes: Vec<_> = processes.iter().filter_map(procfs::Watched::read).collect();
        let pids: Vec<_> = processes.iter().map(|process| process.pid).collect();
        let gpus = self.nvml.as_ref().map(|nvml| nvml.read(&pids)).unwrap_or_default();
        Sample {
            monotonic_ns: system::monotonic_ns(),
            processes,
            gpus,
            rails: self.rails.as_mut().and_then(jetson::Rails::read),
        }
    }
}

/// Follows the processes of this host that are writing logs in a folder.
pub struct Sampler {
    folder: PathBuf,
    info: SamplerInfo,
    sources: Sources,
    pages: pages::PageReader,
    seen_files: HashSet<PathBuf>,
    watched: BTreeMap<u32, procfs::Watched>,
    output: Option<SamplesWriter<File>>,
}

impl Sampler {
    pub fn new(folder: &Path, interval: Duration) -> Self {
        let boot_id =
            std::fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
        Self {
            folder: folder.into(),
            info: SamplerInfo {
                host: system::host_name(),
                boot_id: boot_id.trim().into(),
                interval_ms: interval.as_millis() as u64,
            },
            sources: Sources::open(interval),
            pages: pages::PageReader::default(),
            seen_files: HashSet::new(),
            watched: BTreeMap::new(),
            output: None,
        }
    }

    /// Takes and writes one sample. False if no process is running.
    pub fn sample(&mut self) -> io::Result<bool> {
        self.find_new_processes();
        let mut sample = self.sources.read(&self.watched.values().copied().collect::<Vec<_>>());
        self.pages.add_to(&mut sample.processes);
        self.watched.retain(|pid, _| sample.processes.iter().any(|process| process.pid == *pid));
        if sample.processes.is_empty() {
            return Ok(false);
        }
        let output = match &mut self.output {
            Some(output) => output,
            None => self.output.insert(self.start_file()?),
        };
        if system::is_disk_nearly_full(&self.folder) {
            return Err(io::ErrorKind::StorageFull.into());
        }
        output.add(&sample).map(|()| true)
    }

    fn find_new_processes(&mut self) {
        let paths = log_files(&self.folder).unwrap_or_default();
        // A bounded run deletes old logs, and their names may come again.
        self.seen_files.retain(|seen| paths.binary_search(seen).is_ok());
        for path in paths {
            if !self.seen_files.contains(&path)
                && let Some(pid) = pid_of_log(&path, &self.info.host)
                && let Ok(file) = File::open(&path)
                && file.metadata().is_ok_and(|file| file.len() > 0)
            {
                self.watched.extend(
                    files::is_being_written(&file).then(|| (pid, procfs::Watched::new(pid))),
                );
                self.seen_files.insert(path);
            }
        }
    }

    /// The file gets its name only once its header is written, so that neither a kill nor an early
    /// reader finds one that looks damaged.
    fn start_file(&self) -> io::Result<SamplesWriter<File>> {
        let name = format!(
            "{}-{}.{SAMPLES_EXTENSION}",
            file_name_part(self.info.host.as_bytes()),
            system::monotonic_ns()
        );
        let draft = NamedTempFile::new_in(&self.folder).map_err(|error| error.kind())?;
        let (file, draft_path) = draft.into_parts();
        // By this a reader knows that the journal may change under it.
        files::lock_until_closed(&file);
        let writer = SamplesWriter::new(file, self.info.clone())?;
        draft_path.persist(self.folder.join(name))?;
        Ok(writer)
    }
}

/// Reads the name `host-pid-image.memhook`.
pub fn pid_of_log(path: &Path, host: &str) -> Option<u32> {
    let stem = path.file_name()?.to_str()?.strip_suffix(FILE_EXTENSION)?;
    let (pid, image) =
        stem.strip_prefix(&file_name_part(host.as_bytes()))?.strip_prefix('-')?.split_once('-')?;
    pid.parse().ok().filter(|_| !image.contains('-'))
}
