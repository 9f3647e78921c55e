//! How high each account has gone since it was last asked, merged and in each process.

use crate::replay::{Burst, Kind, Observer, Step};
use memhook_common::grown;

#[derive(Default)]
pub struct Highs {
    /// Earlier changes were told of before the replay started over.
    pub from_ns: u64,
    /// By account.
    merged: Vec<u64>,
    /// By process and account: the level, and its high.
    own: Vec<Vec<[u64; 2]>>,
}

impl Highs {
    /// For a replay that goes on from a checkpoint.
    pub fn set_level(&mut self, process: usize, account: usize, bytes: u64) {
        *self.own(process, account) = [bytes, 0];
    }

    pub fn raise(&mut self, account: usize, bytes: u64) {
        let high = grown(&mut self.merged, account, || 0);
        *high = bytes.max(*high);
    }

    /// 0 where nothing has risen.
    pub fn of(&self, account: usize, process: Option<usize>) -> u64 {
        match process {
            Some(process) => {
                self.own.get(process).and_then(|it| it.get(account)).map_or(0, |it| it[1])
            }
            None => self.merged.get(account).copied().unwrap_or(0),
        }
    }

    pub fn start_over(&mut self) {
        self.merged.clear();
        self.own.iter_mut().flatten().for_each(|[_, high]| *high = 0);
    }

    fn own(&mut self, process: usize, account: usize) -> &mut [u64; 2] {
        grown(grown(&mut self.own, process, Vec::new), account, || [0; 2])
    }

    fn change(
        &mut self,
        (process, account, time_ns): (usize, usize, u64),
        before_bytes: u64,
        rise_bytes: u64,
        delta_bytes: i64,
    ) {
        let is_new = time_ns >= self.from_ns;
        let [level, high] = self.own(process, account);
        let own_high = level.wrapping_add(rise_bytes);
        *level = level.wrapping_add_signed(delta_bytes);
        if is_new {
            *high = own_high.max(*high);
            self.raise(account, before_bytes.wrapping_add(rise_bytes));
        }
    }
}

impl Observer for Highs {
    fn step(&mut self, &Step { process, account, total_bytes, change, .. }: &Step) {
        if !matches!(change.kind, Kind::Gauge(_)) {
            let (delta_bytes, place) = (change.delta_bytes, (process, account, change.time_ns));
            self.change(
                place,
                total_bytes.wrapping_add_signed(-delta_bytes),
                delta_bytes.max(0) as u64,
                delta_bytes,
            );
        }
    }

    fn burst(&mut self, burst: &Burst) {
        let place = (burst.process, burst.account, burst.time_ns());
        self.change(place, burst.total_before_bytes, burst.sums.rise_bytes, burst.sums.delta_bytes);
    }

    fn open_window(&mut self, _: u64) {
        self.start_over();
    }
}
