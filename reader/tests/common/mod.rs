//! Reads logs from memory, as `summary` does. The fuzzer uses this too.

use memhook_reader::testing::Run;
use memhook_reader::testing::{Detail, Replayed, Request, replay};
use memhook_reader::testing::{Holdings, Moment, Splits, Totals};
use memhook_reader::testing::{LogIndex, Storage};

pub struct Reading {
    pub replayed: Replayed,
    pub totals: Totals,
    pub at_peak: Holdings,
    pub has_warning: bool,
}

/// `None` if the logs are refused.
pub fn read(logs: &[&[u8]]) -> Option<Reading> {
    let open = |bytes: &&[u8]| {
        LogIndex::open(Storage::Memory { name: "test".into(), bytes: (*bytes).into() }).ok()
    };
    let run =
        Run::from_logs("test".into(), logs.iter().map(open).collect::<Option<_>>()?, None).ok()?;
    Some(replayed(&run))
}

pub fn replayed(run: &Run) -> Reading {
    let request =
        Request::everything(run).with(Detail { threads: true, ranges: true, ..Detail::default() });
    let mut observers = (Totals::new(16), (Holdings::new(Moment::Peak), Splits::new(run)));
    let replayed = replay(run, &request, &mut observers);
    let (totals, (at_peak, _)) = observers;
    let has_warning = !run.warnings.is_empty()
        || replayed.outcomes.values().any(|outcome| !outcome.warnings.is_empty());
    Reading { replayed, totals, at_peak, has_warning }
}

impl Reading {
    /// What holds of any log, however senseless.
    #[allow(dead_code, reason = "not every test that shares this module needs it")]
    pub fn assert_consistent(&self) {
        for (name, [peak, end, .., held_at_peak]) in self.figures() {
            assert!(end <= peak, "{name} ends at {end}, above its peak of {peak}");
            assert_eq!(held_at_peak, peak, "the origins of {name} do not add up to its peak");
        }
    }

    /// Each account's name, then its peak, its end, its counts and what its origins held at the peak.
    pub fn figures(&self) -> std::collections::BTreeMap<String, [u64; 6]> {
        let figures = self.replayed.accounts.list.iter().enumerate().map(|(id, account)| {
            let (all, held_bytes) = (
                self.totals.of(id),
                self.at_peak.in_account(id).iter().map(|held| held.bytes).sum(),
            );
            let name = format!("{} {}", account.device, account.layer_name);
            (
                name,
                [
                    all.peak_bytes,
                    all.end_bytes,
                    all.allocations,
                    all.frees,
                    all.anomalies,
                    held_bytes,
                ],
            )
        });
        figures.collect()
    }
}
