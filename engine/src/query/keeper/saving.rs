//! Writes a checkpoint, and then gives up the frames and files that it stands for.

use super::Keeping;
use crate::analysis::Moment;
use crate::log::{LogIndex, Storage};
use crate::query::summary::{NEAR_NS, killed_process};
use crate::replay::Failure;
use crate::run::{Checkpoint, Ended, LogIdentity, Manifest, Run, Samples, log_files};
use anyhow::Result;
use memhook_common::files;
use memhook_format::header::{self, Field};
use memhook_format::record::Place;
use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// Besides the first and the last failure, the holdings are kept for this many failures that the
/// verdict might name.
const MAX_STANDING_FAILURES: usize = 3;

/// The frames and files that the checkpoint on disk has replaced, but that still take up room in
/// the folder.
#[derive(Default)]
pub(super) struct PendingRelease {
    holes: BTreeMap<PathBuf, Vec<Range<u64>>>,
    spent: BTreeMap<LogIdentity, PathBuf>,
    /// How much of each log the checkpoint stands for.
    saved_bytes: BTreeMap<LogIdentity, u64>,
}

impl PendingRelease {
    /// An earlier follower may have been killed after it wrote its checkpoint, but before it freed
    /// the room.
    pub fn left_in(run: &Run) -> Self {
        let mut pending = Self::default();
        pending.add_holes(run);
        for file in run.folder().and_then(|it| log_files(it).ok()).unwrap_or_default() {
            if let Ok(head) = LogIndex::open_head(Storage::File(file.clone()))
                && run.checkpoint.as_ref().is_some_and(|it| it.manifest.has_spent(&head))
            {
                pending.spent.insert(LogIdentity::of(&head), file);
            }
        }
        pending
    }

    fn add_holes(&mut self, run: &Run) {
        let holes =
            |log: &LogIndex| Some((log.storage.own_file()?.into(), log.given_up.holes_from(0)));
        self.holes.extend(run.logs().filter(|log| log.given_up.bytes() > 0).filter_map(holes));
        self.saved_bytes =
            run.logs().map(|log| (LogIdentity::of(log), log.given_up.bytes())).collect();
    }

    /// How many bytes of this log have been replayed since the last checkpoint.
    pub fn unsaved_bytes(&self, log: &LogIndex) -> u64 {
        log.given_up.bytes() - self.saved_bytes.get(&LogIdentity::of(log)).unwrap_or(&0)
    }

    pub fn spent_files(&self) -> impl Iterator<Item = &Path> {
        self.spent.values().map(PathBuf::as_path)
    }

    pub fn is_empty(&self) -> bool {
        self.holes.is_empty() && self.spent.is_empty()
    }
}

impl Keeping {
    /// The failures that a verdict is most likely to name, in the order of `OutOfMemory::find`.
    fn standing_failures(&self) -> Vec<(u64, Moment)> {
        let mut standing = Vec::new();
        for (process, about) in self.run().processes.iter().enumerate() {
            let failures = self.replay.process(process).into_iter().flat_map(|it| it.failures);
            let is_on_gpu = |it: &&Failure| it.account.place() != Place::Host;
            let offer = failures.filter(|it| !it.is_recovered).max_by_key(is_on_gpu);
            standing.extend(offer.map(|it| {
                (!about.ended().is_bad(), !is_on_gpu(&it), it.time_ns, process, it.number)
            }));
        }
        standing.sort_unstable();
        standing.truncate(MAX_STANDING_FAILURES);
        standing
            .into_iter()
            .map(|(.., time_ns, process, number)| (time_ns, Moment::Failure { process, number }))
            .collect()
    }

    /// For each sampler, whether a stretch of its host's clock is needed. A verdict reads the samples
    /// around its failure.
    fn needs_of_samplers(&self) -> Vec<impl Fn(Range<u64>) -> bool + use<>> {
        let failures = self.standing_failures();
        let of_each = self.run().samples.iter().map(|samples| {
            let until_ns =
                self.answers.sampled.gathered_until_ns(&samples.info.host).min(self.reached_ns);
            let until_ns = samples.monotonic_ns(until_ns);
            let failed_ns: Vec<_> = failures.iter().map(|it| samples.monotonic_ns(it.0)).collect();
            move |times_ns: Range<u64>| {
                let around =
                    times_ns.start.saturating_sub(NEAR_NS)..times_ns.end.saturating_add(NEAR_NS);
                times_ns.end > until_ns || failed_ns.iter().any(|it| around.contains(it))
            }
        });
        of_each.collect()
    }

    pub(super) fn give_up_samples(&mut self) {
        for (is_needed, samples) in
            self.needs_of_samplers().into_iter().zip(&mut self.follower.run.samples)
        {
            samples.log.give_up_samples(is_needed);
        }
    }

    /// The processes whose whole logs are replayed. A damaged one stays, in case more can be made of it.
    pub(super) fn spent_processes(&self) -> impl Iterator<Item = usize> {
        let outcomes = self.replay.so_far().outcomes.iter();
        let has_file = |&process: &usize| !self.run().processes[process].log.has_no_file;
        outcomes.filter(|(_, it)| it.is_complete).map(|it| *it.0).filter(has_file)
    }

    fn take_out_spent_files(&mut self) {
        let entry =
            |log: &LogIndex| Some((LogIdentity::of(log), log.storage.own_file()?.to_owned()));
        for process in self.spent_processes().collect::<Vec<_>>() {
            let process = &mut self.follower.run.processes[process];
            self.pending.spent.extend(entry(&process.log));
            let mut header = process.log.header.clone();
            // Only its successor shows that, and that one may be folded away.
            if process.ended() == Ended::Exec {
                header.set(Field::Ending, header::Ending::Exec.code());
            }
            let (storage, notes) = (process.log.storage.clone(), process.log.notes.clone());
            process.log = Arc::new(LogIndex::without_file(storage, header, notes));
        }
        let mut needs = self.needs_of_samplers().into_iter();
        let is_spent = |it: &mut Samples| {
            let (is_needed, mut times_ns) =
                (needs.next(), it.log.samples().flatten().map(|it| it.monotonic_ns));
            !it.log.is_being_written
                && is_needed.is_some_and(|is_needed| !times_ns.any(|it| is_needed(it..it + 1)))
        };
        let spent = self.follower.run.samples.extract_if(.., is_spent);
        self.pending.spent.extend(spent.filter_map(|samples| entry(&samples.log)));
    }

    /// Gives its size. After an error, this follower must not go on.
    pub fn write_checkpoint(&mut self, folds_workers: bool) -> Result<u64> {
        let ended = Vec::from_iter(self.replay.so_far().outcomes.keys().copied());
        let killed = killed_process(self.run(), &ended, &self.answers.measures.totals);
        let standing = self.standing_failures();
        self.answers.moments.settle(|moment| {
            standing.iter().any(|it| it.1 == moment)
                || killed.is_some_and(|process| moment == Moment::EndOf { process })
        });
        self.answers.step_rows.pack_old_rows()?;
        self.take_out_spent_files();
        if folds_workers {
            self.fold_workers();
        }
        self.replay.compact(&mut self.answers.observer(&self.follower.run, &mut self.namer));

        let mut sections = vec![Checkpoint::pack_section(&self.replay.to_save())?];
        sections.extend(self.answers.sections()?);
        let spent = self.pending.spent.keys().cloned().collect();
        let manifest = Manifest::of(self.run(), self.reached_ns, self.folded_count, spent);
        replace_durably(&self.checkpoint_path, |file| {
            Checkpoint::write(file, &manifest, sections)
        })?;
        self.pending.add_holes(&self.follower.run);
        Ok(files::disk_bytes(&self.checkpoint_path))
    }

    /// Makes the holes and deletes the spent files. The caller must hold the readers' lock, since a
    /// reader with an older checkpoint still needs those events.
    pub fn give_up_events(&mut self) -> io::Result<()> {
        for (_, file) in std::mem::take(&mut self.pending.spent) {
            std::fs::remove_file(&file)?;
            self.follower.forget_file(&file);
        }
        for (path, holes) in std::mem::take(&mut self.pending.holes) {
            let file = File::options().write(true).open(&path)?;
            let mark = |bytes| {
                file.write_all_at(
                    &header::seal(bytes).to_le_bytes(),
                    Field::GivenUpBytes.offset() as u64,
                )
            };
            // The header must show that there are holes before the first is made, or readers would
            // take them for damage. But the recorder subtracts this figure from its size cap. So it
            // is set to 1 first, and to the true size once the room is free.
            if LogIndex::open_head(Storage::File(path))
                .is_ok_and(|it| it.header.get(Field::GivenUpBytes) == 0)
            {
                mark(1)?;
            }
            holes.iter().try_for_each(|hole| files::punch_hole(&file, hole.clone()))?;
            mark(holes.iter().map(|hole| hole.end - hole.start).sum())?;
        }
        Ok(())
    }
}

/// The draft has one name, so that kills leave at most one. It is on the disk before anything relies on it.
fn replace_durably(path: &Path, write: impl FnOnce(&mut File) -> io::Result<()>) -> io::Result<()> {
    let draft_path = path.with_extension("draft");
    let written = File::options()
        .create(true)
        .write(true)
        .truncate(true)
        .mode(0o600)
        .open(&draft_path)
        .and_then(|mut draft| write(&mut draft).and_then(|()| draft.sync_data()));
    written
        .and_then(|()| std::fs::rename(&draft_path, path))
        .inspect_err(|_| _ = std::fs::remove_file(&draft_path))
}
