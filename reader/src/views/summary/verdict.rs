//! The out-of-memory verdict, in words.

use super::Summary;
use crate::analysis::{Cause, OutOfMemory};
use crate::names::{Key, Namer, Of};
use crate::run::Ended;
use crate::units::{self, bytes};
use crate::views::rows::Row;

const SIGKILL: u8 = 9;
const NEARLY_FULL_PERCENT: u64 = 80;

impl Summary<'_> {
    /// A headline and its explanation, if the run ran out of memory or may have.
    pub fn verdict(&self, namer: &mut Namer) -> Option<(String, Vec<String>)> {
        self.out_of_memory()
            .map(|found| self.explain_failure(&found, namer))
            .or_else(|| self.explain_kill())
    }

    fn explain_failure(&self, found: &OutOfMemory, namer: &mut Namer) -> (String, Vec<String>) {
        let (failure, process) = (found.failure, &self.run.processes[found.process]);
        let who = match process.rank() {
            _ if self.replayed.outcomes.len() == 1 => String::new(),
            Some(rank) => format!(" in rank {rank}"),
            None => format!(" in {}", process.label()),
        };
        let (device, time, asked) =
            (&found.account.device, units::time(failure.time_ns), bytes(failure.bytes));
        let headline =
            format!("Out of memory on {device}{who} at {time}: a request for {asked} failed");

        let label = namer.label(
            Of { process: found.process, origins: self.replayed.origins(found.process) },
            failure.origin,
            Key::Line,
        );
        let preposition = if label.is_inherited { "" } else { "at " };
        let mut lines = vec![format!(
            "asked {preposition}{}",
            Row { label, bytes: 0, blocks: 0, process: found.process }.described(namer)
        )];
        let capacity = found
            .capacity_bytes
            .map(|capacity| format!(", of the device's {}", bytes(capacity)))
            .unwrap_or_default();
        lines.push(match (failure.held_bytes, found.cached_bytes()) {
            (Some(held), Some(cached)) => {
                // An imported trace knows only of the framework.
                let other = failure
                    .driver_bytes
                    .and_then(|all| all.checked_sub(held.saturating_add(cached)));
                let other = other.filter(|&other| other > 0);
                let other =
                    other.map(|other| format!(", {} other", bytes(other))).unwrap_or_default();
                format!(
                    "held then: {} in tensors, {} cached but unused{other}{capacity}",
                    bytes(held),
                    bytes(cached)
                )
            }
            (Some(held), None) => {
                format!("held then: {} in {}{capacity}", bytes(held), found.account.layer_name)
            }
            (None, _) => format!("held then: unknown{capacity}, as the recording had stopped"),
        });
        lines.extend(found.cause().map(|cause| format!("cause: {}", advice(cause, found))));
        let percent_full = found
            .capacity_bytes
            .and_then(|capacity| failure.held_bytes?.saturating_mul(100).checked_div(capacity));
        if let (Some(Cause::Fragmentation), Some(percent @ NEARLY_FULL_PERCENT..)) =
            (found.cause(), percent_full)
        {
            lines.push(format!("but tensors fill {percent}% of the device, so little can be won: try `memhook leaks`"));
        }
        if process.ended() == Ended::Exit(0) && process.info.imported_from.is_none() {
            lines.push("the program went on, and exited normally".into());
        }
        let shown = if failure.is_after_loss {
            "what was held when the recording stopped"
        } else {
            "who held it"
        };
        lines.push(format!("`memhook top --at oom` shows {shown}"));
        (headline, lines)
    }

    /// No call fails when the kernel ends a process for its memory, so this rests on samples.
    fn explain_kill(&self) -> Option<(String, Vec<String>)> {
        let mut processes =
            self.replayed.outcomes.keys().map(|&process| &self.run.processes[process]);
        let killed = processes
            .find(|process| matches!(process.ended(), Ended::CutOff(None | Some(SIGKILL))))?;
        let fullest =
            &self.sampled.hosts.iter().find(|sampled| sampled.host == killed.host)?.fullest;
        let (rss, limit) = fullest
            .rss_bytes
            .zip(fullest.cgroup_limit_bytes)
            .filter(|(rss, limit)| *rss >= limit / 10 * 8)?;
        let headline = format!(
            "Probably out of host memory: {} was killed near its cgroup's limit",
            killed.label()
        );
        let sampled =
            format!("resident memory reached {} (sampled), of {}", bytes(rss), bytes(limit));
        Some((
            headline,
            vec![sampled, "`memhook top --at oom --device cpu` shows who held it".into()],
        ))
    }

    pub fn recovered_failures(&self) -> usize {
        let failures = self.replayed.outcomes.values().flat_map(|outcome| &outcome.failures);
        failures
            .filter(|failure| failure.is_recovered && failure.time_ns >= self.request.from_ns)
            .count()
    }
}

fn advice(cause: Cause, found: &OutOfMemory) -> String {
    match cause {
        Cause::Fragmentation if found.account.layer == Some(memhook_format::record::Layer::Torch) => {
            "fragmentation. The cache had room, but in no one piece; try PYTORCH_ALLOC_CONF=expandable_segments:True"
        }
        Cause::Fragmentation => "fragmentation. The cache had room, but in no one piece",
        Cause::LargerThanDevice => "real use. The request alone is larger than the device",
        Cause::RealUse => "real use. What was live left too little room",
        Cause::NotByItsOwnBlocks => "real use, but not by these blocks alone: look for other processes on the device, or a limit on this one",
    }
    .into()
}
