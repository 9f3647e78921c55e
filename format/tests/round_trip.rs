//! Whatever is encoded decodes to the same, and whatever is damaged is noticed.

use memhook_format::chunk::{ChunkId, Decoder, Encoder, HeapRecords, Malformed};
use memhook_format::frame::{FrameHeader, FrameKind};
use memhook_format::header::{Field, Header};
use memhook_format::journal::{self, Slot};
use memhook_format::note::{GpuSample, PageSample, PowerRails, ProcessSample, Sample};
use memhook_format::record::Record;
use memhook_format::samples::{SampleDecoder, SampleEncoder};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

type Stamped = (u64, Record<Vec<u8>>);
const ID: ChunkId = ChunkId { lane: 3, sequence: 9 };

/// Numbers of every encoded length.
fn number() -> impl Strategy<Value = u64> {
    (any::<u64>(), 0..64u32).prop_map(|(bits, shift)| bits >> shift)
}

fn records() -> impl Strategy<Value = Vec<Stamped>> {
    let record = (0..15, [number(), number(), number()], vec(any::<u8>(), 0..40)).prop_map(
        |(kind, [a, b, c], text)| match kind {
            0 => Record::HeapFree { address: a },
            1 => Record::HeapFree { address: a << 3 },
            2 => Record::HeapAlloc { address: a << 3, bytes: b, api: c % 2, stack: c },
            3 => Record::HeapAlloc { address: a, bytes: b, api: c, stack: b },
            4 => Record::Module { start: a, end: b, bias: c, build_id: text.clone(), path: text },
            5 => Record::ForgetStacks {},
            6 => Record::NativeFrame { dropped: a, address: b, is_innermost: c % 3 },
            7 => Record::PythonFrame { dropped: a, code: b, line: c, is_entry: c % 3 },
            8 => Record::Time { elapsed_ns: a },
            9 => Record::TensorAlloc { layer: c % 10, place: b, address: a, bytes: b, stack: c },
            10 => Record::TensorFree { layer: c % 10, place: b, address: a },
            11 => Record::TensorTotals {
                layer: c % 10,
                place: c,
                allocated_bytes: a,
                reserved_bytes: b,
            },
            12 => Record::NextTensor { phase: c % 10, module: a, shape_slot: b, role: b % 10 },
            13 => Record::TensorRole { address: a, role: c % 10, module: b, owner: c },
            _ => Record::Unmap { address: a, bytes: b },
        },
    );
    let step = prop_oneof![Just(0), Just(1), 0..1u64 << 56];
    vec((step, record), 1..60).prop_map(|mut records| {
        (1..records.len()).for_each(|index| records[index].0 += records[index - 1].0);
        records
    })
}

/// A journal slot that holds as many of `records` as fit, and how many those are.
fn slot_with(records: &[Stamped], room_bytes: usize) -> (Vec<u8>, usize) {
    let mut slot = vec![0; journal::CHUNK_OFFSET + room_bytes];
    let mut encoder = Encoder::new(ID);
    let room = &mut slot[journal::CHUNK_OFFSET..];
    let fitted =
        records.iter().take_while(|(stamp, record)| encoder.append(room, *stamp, record).is_ok());
    let fitted = fitted.count();
    slot[journal::PUBLISHED_OFFSET..][..8].copy_from_slice(&encoder.published_word().to_le_bytes());
    slot[journal::ID_OFFSET..][..8].copy_from_slice(&ID.to_word().to_le_bytes());
    (slot, fitted)
}

fn decode(chunk: &[u8]) -> Option<Vec<Stamped>> {
    let (mut decoder, mut records) = (Decoder::default(), Vec::new());
    while let Some(stamp) = decoder.next_stamp(chunk).ok()? {
        records.push((stamp, decoder.record(chunk).ok()?));
    }
    Some(records)
}

/// Gives each record the stamp of the one before.
struct Following<const WANTS_BLOCKS: bool>(Vec<Stamped>);

impl<const WANTS_BLOCKS: bool> Following<WANTS_BLOCKS> {
    fn read(chunk: &[u8]) -> Vec<Stamped> {
        let (mut decoder, mut read) = (Decoder::default(), Self(Vec::new()));
        while let Some(stamp) = decoder.next_stamp(chunk).unwrap() {
            read.0.push((stamp, decoder.record(chunk).unwrap()));
            decoder.read_heap_records(chunk, &mut read).unwrap();
        }
        read.0
    }

    fn add(&mut self, record: Record<Vec<u8>>) -> Result<(), Malformed> {
        self.0.push((self.0.last().unwrap().0, record));
        Ok(())
    }
}

impl<const WANTS_BLOCKS: bool> HeapRecords for Following<WANTS_BLOCKS> {
    const WANTS_BLOCKS: bool = WANTS_BLOCKS;

    fn free(&mut self, address: u64) {
        self.add(Record::HeapFree { address }).unwrap();
    }

    fn allocate(
        &mut self,
        address: u64,
        bytes: u64,
        api: u64,
        stack: u64,
    ) -> Result<(), Malformed> {
        self.add(Record::HeapAlloc { address, bytes, api, stack })
    }

    fn native_frame(
        &mut self,
        dropped: u64,
        address: u64,
        is_innermost: bool,
    ) -> Result<(), Malformed> {
        self.add(Record::NativeFrame { dropped, address, is_innermost: is_innermost.into() })
    }
}

fn sample() -> impl Strategy<Value = Sample> {
    let figure =
        || proptest::option::of((number(), 0..30u32).prop_map(|(bits, shift)| bits << shift));
    let gpu = (
        ".{0,20}",
        any::<bool>(),
        [figure(), figure(), figure()],
        vec((any::<u32>(), number()), 0..3),
    )
        .prop_map(|(uuid, is_mig_instance, [used_bytes, free_bytes, power_mw], processes)| {
            GpuSample { uuid, is_mig_instance, used_bytes, free_bytes, power_mw, processes }
        });
    let pages = (number(), [(); 4].map(|()| figure())).prop_map(
        |(
            pss_bytes,
            [file_share_bytes, shared_memory_share_bytes, private_dirty_bytes, stack_bytes],
        )| {
            PageSample {
                pss_bytes,
                file_share_bytes,
                shared_memory_share_bytes,
                private_dirty_bytes,
                stack_bytes,
            }
        },
    );
    let process = (any::<u32>(), [(); 5].map(|()| figure()), figure(), proptest::option::of(pages))
        .prop_map(
            |(
                pid,
                [rss_bytes, anonymous_bytes, file_bytes, shared_bytes, cgroup_limit_bytes],
                malloc_arena_bytes,
                pages,
            )| {
                ProcessSample {
                    pid,
                    rss_bytes,
                    anonymous_bytes,
                    file_bytes,
                    shared_bytes,
                    cgroup_limit_bytes,
                    malloc_arena_bytes,
                    pages,
                }
            },
        );
    let rails =
        [(); 4].map(|()| figure()).prop_map(|[gpu_mw, cpu_mw, cpu_and_gpu_mw, total_mw]| {
            PowerRails { gpu_mw, cpu_mw, cpu_and_gpu_mw, total_mw }
        });
    (number(), vec(process, 0..4), vec(gpu, 0..3), proptest::option::of(rails)).prop_map(
        |(monotonic_ns, processes, gpus, rails)| Sample { monotonic_ns, processes, gpus, rails },
    )
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1), failure_persistence: None, cases: 1000, ..Default::default()
    })]

    #[test]
    fn records_survive_a_slot(records in records(), room_bytes in 0..3000usize) {
        let (slot, fitted) = slot_with(&records, room_bytes);
        let Slot::Holds(id, chunk) = Slot::parse(&slot) else { panic!("the slot was refused") };
        prop_assert_eq!(id, ID);
        prop_assert_eq!(&decode(chunk).unwrap()[..], &records[..fitted]);
    }

    #[test]
    fn the_fast_way_through_heap_records_reads_the_same(records in records(), rounds in 1..20usize) {
        // Blocks are passed by a table only in a long chunk, and while the stamp stays.
        let last_stamp = records.last().unwrap().0;
        let again = records.iter().cycle().take((rounds - 1) * records.len());
        let records: Vec<_> = records.iter().cloned().chain(again.map(|it| (last_stamp, it.1.clone()))).collect();
        let (slot, _) = slot_with(&records, 200_000);
        let Slot::Holds(_, chunk) = Slot::parse(&slot) else { panic!("the slot was refused") };
        prop_assert_eq!(&Following::<true>::read(chunk), &records);
        let is_other = |it: &Stamped| !matches!(it.1, Record::HeapAlloc { .. } | Record::HeapFree { .. });
        let others = Following::<false>::read(chunk).into_iter().filter(is_other);
        prop_assert!(others.eq(records.into_iter().filter(is_other)));
    }

    #[test]
    fn samples_survive_a_chunk(samples in vec(sample(), 0..6)) {
        let (mut encoder, mut decoder) = (SampleEncoder::new(ID), SampleDecoder::default());
        samples.iter().for_each(|sample| encoder.append(sample));
        let decoded: Result<Vec<_>, _> = std::iter::from_fn(|| decoder.next(encoder.chunk())).collect();
        prop_assert_eq!(decoded, Ok(samples));
    }

    #[test]
    fn a_flipped_bit_in_a_slot_is_noticed_or_harmless(records in records(), bit: prop::sample::Index) {
        let (intact, _) = slot_with(&records, 600);
        let (mut flipped, bit) = (intact.clone(), bit.index(8 * intact.len()));
        flipped[bit / 8] ^= 1 << (bit % 8);
        let parsed = Slot::parse(&flipped);
        prop_assert!(parsed == Slot::Damaged || parsed == Slot::parse(&intact));
    }

    #[test]
    fn no_bytes_give_more_records_than_bytes(bytes in vec(any::<u8>(), 0..200)) {
        prop_assert!(decode(&bytes).is_none_or(|records| records.len() <= bytes.len()));
    }

    #[test]
    fn headers_survive_and_notice_flips(value in 0..1u64 << 48, bit in 0..1024usize) {
        let mut header = Header::default();
        header.set(Field::CommittedBytes, value);
        let mut bytes = header.encode();
        prop_assert_eq!(Header::decode(&bytes), Ok(header));
        bytes[bit / 8] ^= 1 << (bit % 8);
        prop_assert!(Header::decode(&bytes).is_err());

        let frame = FrameHeader { first_stamp: value, ..FrameHeader::new(FrameKind::Note, b"{}") };
        let mut bytes = frame.encode();
        prop_assert_eq!(FrameHeader::decode(&bytes), Some(frame));
        bytes[bit / 8 % 32] ^= 1 << (bit % 8);
        prop_assert_eq!(FrameHeader::decode(&bytes), None);
    }
}

#[test]
fn later_kinds_and_fields_are_skipped_and_missing_fields_are_zero() {
    let small = |numbers: &[u8]| numbers.iter().map(|number| number << 1 | 1).collect::<Vec<_>>();
    let head = |kind: u32, step: u32| ((kind << 5 | step | 3) << 3 | 4).to_le_bytes()[..3].to_vec();
    let unknown_kind = [head(1000, 4), small(&[5, 2, 7, 7])].concat();
    let long_unmap = [head(8, 0), small(&[3, 10, 20, 30])].concat();
    let short_unmap = [head(8, 0), small(&[1, 10])].concat();
    let chunk = [unknown_kind, long_unmap, short_unmap].concat();
    let expected = [
        (5, Record::Unknown),
        (5, Record::Unmap { address: 10, bytes: 20 }),
        (5, Record::Unmap { address: 10, bytes: 0 }),
    ];
    assert_eq!(decode(&chunk).unwrap(), expected);
}
