//! The replay against a naive model, on invented events.

mod common;

use memhook_engine::log::LogWriter;
use memhook_format::header::Ending;
use memhook_format::note::{Note, ProcessInfo};
use memhook_format::record::{CudaMemory, KeySpace, Place, Record, map_flags};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use std::collections::BTreeMap;

const PAGE_BYTES: u64 = 4096;
const PAGES: u64 = 24;
type Event = Record<&'static [u8]>;

/// Few addresses, so that unknown frees, double allocations and overlaps are common.
fn event() -> impl Strategy<Value = Event> {
    let size = prop_oneof![9 => 0..5000u64, 1 => (1u64 << 32) - 2..(1 << 32) + 2];
    (0..10, 1..PAGES, size, 1..8 * PAGE_BYTES, 0..4u64).prop_map(
        |(kind, slot, bytes, length, flags)| {
            let (address, memory) = (slot * PAGE_BYTES, CudaMemory::Pointer as u64);
            match kind {
                0..=2 => Record::HeapAlloc { address, bytes, api: flags, stack: 0 },
                3 | 4 => Record::HeapFree { address },
                5 => Record::Map { address, bytes: length, flags, stack: 0 },
                6 => Record::Unmap { address, bytes: length },
                7 => Record::MadeAccessible { address, bytes: length, stack: 0 },
                8 => Record::CudaAlloc {
                    key: address,
                    bytes,
                    memory,
                    place: Place::Gpu(0).code(),
                    context: 1 + flags % 2,
                    stack: 0,
                    api: &b""[..],
                    pool: 0,
                },
                _ if flags == 0 => Record::ContextEnd { context: 1 + slot % 2, is_at_exit: 0 },
                _ => Record::CudaFree { key: address, space: KeySpace::Pointer as u64 },
            }
        },
    )
}

/// One process's memory, with mappings page by page. Totals are added up anew each time.
#[derive(Default)]
struct Model {
    heap: BTreeMap<u64, u64>,
    device: BTreeMap<u64, (u64, u64)>,
    /// The bytes asked for in each page, and its flags.
    pages: BTreeMap<u64, (u64, u64)>,
}

impl Model {
    /// Tells whether a heap event was an anomaly.
    fn apply(&mut self, event: &Event) -> bool {
        let pages = |address: u64, bytes: u64| {
            (0..bytes.div_ceil(PAGE_BYTES))
                .map(move |page| (address / PAGE_BYTES + page, bytes - page * PAGE_BYTES))
        };
        match *event {
            Record::HeapAlloc { address, bytes, .. } => {
                return self.heap.insert(address, bytes).is_some();
            }
            Record::HeapFree { address } => return self.heap.remove(&address).is_none(),
            Record::Map { address, bytes, flags, .. } => self.pages.extend(
                pages(address, bytes).map(|(page, left)| (page, (left.min(PAGE_BYTES), flags))),
            ),
            Record::Unmap { address, bytes } => {
                pages(address, bytes).for_each(|(page, _)| _ = self.pages.remove(&page))
            }
            Record::MadeAccessible { address, bytes, .. } => {
                pages(address, bytes).for_each(|(page, _)| {
                    _ = self.pages.entry(page).and_modify(|known| known.1 &= !map_flags::RESERVED)
                });
            }
            Record::CudaAlloc { key, bytes, context, .. } => {
                _ = self.device.insert(key, (bytes, context))
            }
            Record::CudaFree { key, .. } => _ = self.device.remove(&key),
            Record::ContextEnd { context, .. } => self.device.retain(|_, block| block.1 != context),
            _ => unreachable!(),
        }
        false
    }

    fn totals(&self) -> [u64; 4] {
        let mapped =
            |flags| self.pages.values().filter(|page| page.1 == flags).map(|page| page.0).sum();
        [
            self.heap.values().sum(),
            mapped(0),
            mapped(map_flags::FILE),
            self.device.values().map(|block| block.0).sum(),
        ]
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(2), failure_persistence: None, cases: 300, ..Default::default()
    })]

    #[test]
    fn merged_accounts_equal_the_models(events in vec((0..3usize, 0..4u32, event()), 1..3000)) {
        let new_writer = |pid| {
            let info = ProcessInfo { pid, page_bytes: PAGE_BYTES, ..ProcessInfo::default() };
            LogWriter::new(std::io::Cursor::new(Vec::new()), &Note::Process(Box::new(info))).unwrap()
        };
        let (mut writers, mut models) = ([1, 2, 3].map(new_writer), <[Model; 3]>::default());
        let (mut peaks, mut ends, mut heap_anomalies) = ([0; 4], [0; 4], 0);
        for (position, (process, lane, event)) in events.iter().enumerate() {
            writers[*process].record(*lane, &Record::Time { elapsed_ns: position as u64 }).unwrap();
            writers[*process].record(*lane, event).unwrap();
            heap_anomalies += u64::from(models[*process].apply(event));
            let total = |account: usize| models.iter().map(|model| model.totals()[account]).sum::<u64>();
            peaks = std::array::from_fn(|account| total(account).max(peaks[account]));
            // A process ends with its last event, and what it holds then is gone.
            if events[position + 1..].iter().all(|later| later.0 != *process) {
                let left = std::mem::take(&mut models[*process]).totals();
                ends = std::array::from_fn(|account| ends[account] + left[account]);
            }
        }

        let logs = writers.map(|writer| writer.finish(Ending::Exit(0), None).unwrap().into_inner());
        let reading = common::read(&logs.each_ref().map(Vec::as_slice)).unwrap();
        let figures = reading.figures();
        prop_assert!(!reading.has_warning);
        for (account, name) in ["cpu heap", "cpu mmap", "cpu file", "cuda:0 driver"].into_iter().enumerate() {
            let [peak, end, .., held_at_peak] = figures.get(name).copied().unwrap_or_default();
            prop_assert_eq!([peak, end, held_at_peak], [peaks[account], ends[account], peaks[account]], "{}", name);
        }
        prop_assert_eq!(figures.get("cpu heap").map_or(0, |heap| heap[4]), heap_anomalies);
    }
}
