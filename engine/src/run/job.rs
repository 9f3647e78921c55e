//! What some processes say about the job that they are part of.

use super::{Ended, Process};
use memhook_format::settings::JOB_VARIABLES;
use std::collections::{BTreeMap, BTreeSet};

/// Processes that differ in one of these are of different jobs, though equal values prove nothing.
const OTHER_JOB_VARIABLES: [&str; 2] = ["WORLD_SIZE", "SLURM_STEP_ID"];

#[derive(Clone, Default)]
pub struct Job {
    pub trees: BTreeSet<String>,
    pub hosts: BTreeSet<String>,
    pub ranks: BTreeSet<u32>,
    /// The values of each variable.
    variables: BTreeMap<&'static str, BTreeSet<String>>,
    /// A rank was killed with nobody watching, so it may have lived long past its last event.
    pub has_open_end: bool,
}

impl Job {
    pub fn of<'a>(processes: impl IntoIterator<Item = &'a Process>) -> Self {
        let mut job = Self::default();
        job.add(processes);
        job
    }

    pub fn add<'a>(&mut self, processes: impl IntoIterator<Item = &'a Process>) {
        for process in processes {
            self.trees.insert(process.info.tree.clone());
            self.hosts.insert(process.info.host.clone());
            self.ranks.extend(process.rank());
            self.has_open_end |= process.rank().is_some() && process.ended() == Ended::CutOff(None);
            for &name in JOB_VARIABLES.iter().chain(&OTHER_JOB_VARIABLES) {
                // torchrun's default id is the same for every job.
                if let Some(value) = process.info.environment.get(name).filter(|it| *it != "none") {
                    self.variables.entry(name).or_default().insert(value.clone());
                }
            }
        }
    }

    /// The launchers' ids for the job, each with its variable.
    pub fn ids(&self) -> impl Iterator<Item = (&'static str, &String)> {
        let of_launchers = self.variables.iter().filter(|(name, _)| JOB_VARIABLES.contains(name));
        of_launchers.flat_map(|(&name, values)| values.iter().map(move |value| (name, value)))
    }

    pub fn shares_id_with(&self, other: &Self) -> bool {
        self.ids().any(|(name, id)| other.variables.get(name).is_some_and(|ids| ids.contains(id)))
    }

    /// Whether the two cannot be one job: they have a rank twice, or disagree on a variable.
    pub fn clashes_with(&self, other: &Self) -> bool {
        let disagree = |(name, values): (_, &BTreeSet<_>)| {
            other.variables.get(name).is_some_and(|theirs| theirs.is_disjoint(values))
        };
        !self.ranks.is_disjoint(&other.ranks) || self.variables.iter().any(disagree)
    }

    /// Whether the two look like different ranks of one job.
    pub fn complements(&self, other: &Self) -> bool {
        !self.ranks.is_empty() && !other.ranks.is_empty() && !self.clashes_with(other)
    }
}
