//! A replay that is cut at any points, saved and restored, answers as one that never was.

use memhook_engine::log::{LogIndex, LogWriter, Storage};
use memhook_engine::query::{
    self, Filters, RowOptions, Selection, SummaryInProgress, SummaryOptions,
};
use memhook_engine::run::Run;
use memhook_format::header::Ending;
use memhook_format::note::{Note, ProcessInfo};
use memhook_format::record::{Layer, Phase, Place, Record, Role};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

const ALL_ROWS: Option<RowOptions> = Some(RowOptions { limit: 0, has_source_text: false });
const EVERYTHING: SummaryOptions =
    SummaryOptions { lines: ALL_ROWS, leaks: ALL_ROWS, ..SummaryOptions::WHOLE };
const STEP_COUNT: u64 = 30_000;

/// Every run that a release has left: folders of logs and samples, and packs.
fn golden_runs() -> Vec<std::path::PathBuf> {
    let entries =
        |folder: std::path::PathBuf| folder.read_dir().unwrap().map(|it| it.unwrap().path());
    let versions = entries(concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/golden").into());
    let mut runs: Vec<_> = versions.filter(|path| path.is_dir()).flat_map(entries).collect();
    runs.retain(|path| path.is_dir() || path.extension().is_some_and(|it| it == "memhook"));
    runs.sort();
    assert!(runs.len() >= 3);
    runs
}

/// A server that runs new code at each step, so that its tables must be compacted on the way. One
/// line leaks, and a tensor lives for a hundred steps and is labelled after fifty.
fn server(pid: u32) -> LogIndex {
    let info = ProcessInfo { pid, start_monotonic_ns: pid.into(), ..ProcessInfo::default() };
    let mut log =
        LogWriter::new(std::io::Cursor::new(Vec::new()), &Note::Process(Box::new(info))).unwrap();
    let mut write = |record: Record<&[u8]>| log.record(0, &record).unwrap();
    write(Record::NativeFrame { dropped: 0, address: 0x1000, is_innermost: 1 });
    write(Record::PythonCode { file: b"/app/serve.py", function: b"handle" });
    write(Record::ModuleName { module: 1, parent: 0, name: b"Model" });
    let (layer, place) = (Layer::Torch as u64, Place::Gpu(0).code());
    for step in 0..STEP_COUNT {
        let file = format!("/app/generated{step}.py");
        write(Record::Time { elapsed_ns: step * 1000 });
        write(Record::PythonFrame { dropped: step.min(1), code: 1, line: 7, is_entry: 1 });
        write(Record::HeapAlloc { address: (step + 2) * 16, bytes: 100, api: 0, stack: 1 });
        write(Record::PythonCode { file: file.as_bytes(), function: b"run" });
        write(Record::PythonFrame { dropped: 1, code: step + 2, line: 1, is_entry: 1 });
        let bytes = if step == STEP_COUNT / 3 { 1 << 30 } else { 1000 + step % 7 };
        write(Record::HeapAlloc { address: 16, bytes, api: 0, stack: 1 });
        write(Record::PhaseBegin { phase: Phase::Forward as u64, key: 0 });
        write(Record::NextTensor {
            phase: Phase::Forward as u64,
            module: 0,
            shape_slot: 0,
            role: 0,
        });
        write(Record::TensorAlloc { layer, place, address: step, bytes, stack: 1 });
        write(Record::HeapFree { address: 16 });
        if let Some(address) = step.checked_sub(50) {
            write(Record::TensorRole { address, role: Role::Weights as u64, module: 1, owner: 0 });
        }
        write(Record::PhaseEnd {});
        if let Some(address) = step.checked_sub(100) {
            write(Record::TensorFree { layer, place, address });
        }
    }
    let bytes = log.finish(Ending::Exit(0), None).unwrap().into_inner().into();
    LogIndex::open(Storage::Memory { name: "server".into(), bytes }).unwrap()
}

/// `cuts` are in millionths of the run.
fn assert_cuts_change_nothing(selection: &Selection, mut cuts: Vec<u64>) {
    let whole = query::summary(selection, EVERYTHING).unwrap();
    let mut replay = SummaryInProgress::new(selection, EVERYTHING);
    cuts.sort_unstable();
    for cut in cuts {
        replay.advance_to(whole.end_ns * cut / 1_000_000);
        replay = SummaryInProgress::restore(selection, &replay.save().unwrap()).unwrap();
    }
    assert_eq!(format!("{:#?}", replay.finish().unwrap()), format!("{whole:#?}"));
}

fn cases(cases: u32) -> ProptestConfig {
    ProptestConfig {
        rng_seed: RngSeed::Fixed(3),
        failure_persistence: None,
        cases,
        ..Default::default()
    }
}

proptest! {
    #![proptest_config(cases(60))]

    #[test]
    fn real_recordings(path in select(golden_runs()), cuts in vec(0..=1_000_000u64, 1..6), from_ns in 0..2u64) {
        let run = Run::open(Some(&path)).unwrap();
        let filters = Filters { from_ns: Some(from_ns * 500_000), ..Filters::default() };
        assert_cuts_change_nothing(&Selection::new(&run, &filters).unwrap(), cuts);
    }
}

proptest! {
    #![proptest_config(cases(3))]

    #[test]
    fn two_servers(cuts in vec(0..=1_000_000u64, 1..6)) {
        let run = Run::from_logs("test".into(), vec![server(1), server(2)], None).unwrap();
        assert_cuts_change_nothing(&Selection::everything(&run), cuts);
    }
}

#[test]
fn compacted_tables_still_name_the_peak_and_the_leak() {
    let run = Run::from_logs("test".into(), vec![server(1)], None).unwrap();
    let summary = query::summary(&Selection::everything(&run), EVERYTHING).unwrap();
    let tensors = &summary.featured.unwrap().lines.shown;
    assert_eq!(
        (&tensors[0].label.name[..], tensors[0].bytes),
        ("/app/generated10000.py:1", 1 << 30)
    );
    assert_eq!(tensors.len(), 101);
    let labelled = summary.tensors.unwrap();
    assert_eq!(labelled.roles, [(Role::Weights, labelled.total_bytes)]);
    assert_eq!((&labelled.modules[0].name[..], labelled.step_count), ("Model", STEP_COUNT));
    let leaks: Vec<_> =
        summary.leaks.rows.iter().map(|it| (&it.row.label.name[..], it.row.bytes)).collect();
    assert_eq!(leaks, [("/app/serve.py:7", 100 * STEP_COUNT)]);
}

#[test]
fn a_damaged_or_foreign_state_is_refused() {
    let [run, other] = [0, 1].map(|index| Run::open(Some(&golden_runs()[index])).unwrap());
    let refusal = |run, bytes: &[u8]| {
        SummaryInProgress::restore(&Selection::everything(run), bytes).err().unwrap().to_string()
    };
    let saved = SummaryInProgress::new(&Selection::everything(&run), EVERYTHING).save().unwrap();
    assert!(refusal(&other, &saved).contains("another run"));
    assert!(refusal(&run, &saved[1..]).contains("damaged"));
}
