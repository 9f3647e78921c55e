//! Failed allocations, and whether the caller got over each.

use super::books::Books;
use super::change::Gauge;
use crate::log::LocalAccount;
use memhook_format::record::Layer;

/// Beyond twice this, the failures between the first and the latest so many are only counted.
const KEPT_AT_EACH_END: usize = 5_000;
const MAX_UNDECIDED: usize = 64;

#[derive(Clone, Debug)]
pub struct Failure {
    /// Counted from 0 in each process.
    pub number: u64,
    pub time_ns: u64,
    pub account: LocalAccount,
    pub bytes: u64,
    pub origin: u32,
    /// A retry succeeded, as after a framework has emptied its cache.
    pub is_recovered: bool,
    /// The account's total at that moment.
    pub held_bytes: u64,
    /// What a framework's allocator held in all, if the failure is its own.
    pub reserved_bytes: Option<u64>,
    /// The `driver` total of the same device.
    pub driver_bytes: u64,
}

struct Undecided {
    number: u64,
    thread: u32,
    /// The thread has since got a smaller block, which may be enough for the tensor that it wanted.
    got_less: bool,
}

#[derive(Default)]
pub struct Failures {
    pub kept: Vec<Failure>,
    pub count: u64,
    undecided: Vec<Undecided>,
}

fn is_framework(account: LocalAccount) -> bool {
    matches!(account.layer(), Some(Layer::Torch | Layer::Tensorflow))
}

impl Failures {
    pub fn add(
        &mut self,
        books: &mut Books,
        thread: u32,
        account: LocalAccount,
        bytes: u64,
        origin: u32,
    ) {
        let driver = account.with_layer(Layer::Driver);
        let reserved_bytes =
            books.gauge(account, Gauge::Reserved).or(books.gauge(driver, Gauge::UnderTensors));
        if self.kept.len() == 3 * KEPT_AT_EACH_END {
            self.kept.drain(KEPT_AT_EACH_END..2 * KEPT_AT_EACH_END);
        }
        self.kept.push(Failure {
            number: self.count,
            time_ns: books.time_ns,
            account,
            bytes,
            origin,
            is_recovered: false,
            held_bytes: books.total(account),
            reserved_bytes: reserved_bytes.filter(|_| is_framework(account)),
            driver_bytes: books.total(driver),
        });
        // A framework reports only once it has given up, also on the attempts that led there.
        if is_framework(account) {
            self.undecided.retain(|undecided| undecided.thread != thread);
        } else {
            self.undecided.drain(..self.undecided.len().saturating_sub(MAX_UNDECIDED));
            self.undecided.push(Undecided { number: self.count, thread, got_less: false });
        }
        books.failure(account, origin, self.count);
        self.count += 1;
    }

    #[inline(always)]
    pub fn note_success(&mut self, thread: u32, account: LocalAccount, bytes: u64) {
        if !self.undecided.is_empty() {
            self.decide(thread, account, bytes);
        }
    }

    /// The thread's next allocation in the same account, or its next tensor, settles a failure.
    #[cold]
    fn decide(&mut self, thread: u32, account: LocalAccount, bytes: u64) {
        let kept = &mut self.kept;
        self.undecided.retain_mut(|undecided| {
            let Ok(position) =
                kept.binary_search_by_key(&undecided.number, |failure| failure.number)
            else {
                return false;
            };
            let failure = &mut kept[position];
            let is_driver = failure.account.layer() == Some(Layer::Driver);
            if undecided.thread != thread {
                true
            } else if failure.account == account {
                failure.is_recovered = bytes >= failure.bytes && !undecided.got_less;
                let may_wait_for_tensor = is_driver && !failure.is_recovered;
                undecided.got_less = true;
                may_wait_for_tensor
            } else if is_driver
                && is_framework(account)
                && account.place() == failure.account.place()
            {
                failure.is_recovered = undecided.got_less;
                false
            } else {
                true
            }
        });
    }
}
