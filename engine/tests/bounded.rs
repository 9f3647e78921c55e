//! A run whose events are given up at any points, by one follower after another, answers as one that
//! has them all.

use memhook_engine::log::LogWriter;
use memhook_engine::query::{
    self, At, Filters, Keeping, Key, RowOptions, Selection, SummaryOptions,
};
use memhook_engine::run::Run;
use memhook_format::header::Ending;
use memhook_format::note::{Note, ProcessInfo};
use memhook_format::record::{Layer, Phase, Place, Record, Role};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;
use std::path::Path;
use tempfile::TempDir;

const ALL_ROWS: Option<RowOptions> = Some(RowOptions { limit: 0, has_source_text: false });
const EVERYTHING: SummaryOptions =
    SummaryOptions { lines: ALL_ROWS, leaks: ALL_ROWS, ..SummaryOptions::WHOLE };
const STEP_COUNT: u64 = 30_000;

/// Every run that a release has left: its folder of logs and samples, or of a pack.
fn golden_runs() -> Vec<std::path::PathBuf> {
    let entries =
        |folder: std::path::PathBuf| folder.read_dir().unwrap().map(|it| it.unwrap().path());
    let versions = entries(concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/golden").into());
    let mut runs: Vec<_> = versions.filter(|path| path.is_dir()).flat_map(entries).collect();
    runs.retain(|path| path.is_dir() && !path.ends_with("bounded_pack"));
    runs.sort();
    assert!(runs.len() >= 3);
    runs
}

/// A server that runs new code at each step, so that its tables must be compacted on the way. One
/// line leaks, and a tensor lives for a hundred steps and is labelled after fifty.
fn write_server(folder: &Path, pid: u32) {
    let info = ProcessInfo {
        pid,
        tree: "servers".into(),
        start_monotonic_ns: pid.into(),
        ..ProcessInfo::default()
    };
    let file = std::fs::File::create(folder.join(format!("{pid}.memhook"))).unwrap();
    let mut log = LogWriter::new(file, &Note::Process(Box::new(info))).unwrap();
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
    log.finish(Ending::Exit(0), Some(STEP_COUNT * 1000)).unwrap();
}

fn servers(count: u32) -> TempDir {
    let folder = TempDir::new().unwrap();
    (1..=count).for_each(|pid| write_server(folder.path(), pid));
    folder
}

fn copy_of(folder: &Path) -> TempDir {
    let copy = TempDir::new().unwrap();
    let run = Run::open(Some(folder)).unwrap();
    if folder.join("pack.memhook").exists() {
        for log in run.logs() {
            let file =
                &mut std::fs::File::create(copy.path().join(log.storage.file_name())).unwrap();
            log.copy_to(file, false).unwrap();
        }
        return copy;
    }
    for file in folder.read_dir().unwrap().flatten() {
        std::fs::write(copy.path().join(file.file_name()), std::fs::read(file.path()).unwrap())
            .unwrap();
    }
    copy
}

/// The follower is killed before it makes its holes, unless `pays`.
fn give_up_until(folder: &Path, time_ns: u64, pays: bool) {
    let mut keeping = Keeping::open(folder, None, 1 << 30).unwrap();
    keeping.advance_to(time_ns);
    keeping.write_checkpoint(false).unwrap();
    pays.then(|| keeping.give_up_events().unwrap());
}

/// All that is asked from `from_ns` on. Origins are numbered anew in a checkpoint, so their ids are left out.
fn answers(folder: &Path, from_ns: u64, later_ns: u64) -> Vec<String> {
    let run = Run::open(Some(folder)).unwrap();
    let selection =
        &Selection::new(&run, &Filters { from_ns: Some(from_ns), ..Filters::default() }).unwrap();
    let mut summary = query::summary(selection, EVERYTHING).unwrap();
    let mut text = format!("{summary:#?}\n");
    if from_ns > 0 {
        // A stretch does not list the accounts that only its given-up past has used.
        summary.accounts.retain(|it| it.figures.peak_bytes > 0);
        let figures = Vec::from_iter(summary.accounts.iter().map(|it| (&it.account, &it.figures)));
        text = format!("{figures:#?} {:#?}\n", summary.tensors);
    }
    for key in [Key::Line, Key::Stack, Key::Role, Key::Module { depth: 0 }, Key::Shape] {
        for at in [
            At::Peak,
            At::End,
            At::OutOfMemory,
            At::FirstFailure,
            At::LastFailure,
            At::Time(later_ns),
        ] {
            let rows =
                query::top(selection, key, at, RowOptions::default()).map(|it| it.rows.shown);
            let mut rows =
                Vec::from_iter(rows.iter().flatten().map(|it| (&it.label, it.bytes, it.blocks)));
            rows.sort();
            text += &format!("{key:?} {rows:?}\n");
        }
    }
    for row in query::steps(selection)
        .iter()
        .flat_map(|it| &it.rows)
        .filter(|it| it.start_ns >= from_ns || from_ns == 0)
    {
        text += &format!("{:?}\n", (row.number, row.peak_bytes, row.peak_phase, row.end_bytes));
    }
    text.lines().filter(|line| !line.contains("origin: ")).map(String::from).collect()
}

/// `cuts` are in millionths of the run.
fn assert_cuts_change_nothing(original: &Path, mut cuts: Vec<(u64, bool)>) {
    let copy = copy_of(original);
    let (folder, run) = (copy.path(), Run::open(Some(copy.path())).unwrap());
    let (start_ns, end_ns) = (
        run.whole_from_ns(),
        query::summary(&Selection::everything(&run), EVERYTHING).unwrap().end_ns,
    );
    cuts.iter_mut()
        .for_each(|cut| cut.0 = start_ns + 1 + (end_ns - start_ns - 1) * cut.0 / 1_000_000);
    cuts.sort_unstable();
    let last_ns = cuts[cuts.len() - 1].0;
    let ask = || [0, last_ns].map(|from_ns| answers(folder, from_ns, last_ns.midpoint(end_ns)));
    let before = ask();
    cuts.into_iter().for_each(|(time_ns, pays)| give_up_until(folder, time_ns, pays));
    assert_eq!(Run::open(Some(folder)).unwrap().whole_from_ns(), last_ns);
    for (before, after) in before.iter().zip(ask()) {
        let at = before.iter().zip(&after).take_while(|(a, b)| a == b).count();
        let around =
            |lines: &[String]| lines[at.saturating_sub(12)..lines.len().min(at + 1)].join("\n");
        assert!(*before == after, "{}\n\nbecame\n\n{}", around(before), around(&after));
    }
}

fn cuts() -> impl Strategy<Value = Vec<(u64, bool)>> {
    vec((0..=1_000_000u64, any::<bool>()), 1..6)
}

fn cases(cases: u32) -> ProptestConfig {
    ProptestConfig {
        rng_seed: RngSeed::Fixed(3),
        failure_persistence: None,
        max_shrink_iters: 0,
        cases,
        ..Default::default()
    }
}

proptest! {
    #![proptest_config(cases(40))]

    #[test]
    fn real_recordings(path in select(golden_runs()), cuts in cuts()) {
        assert_cuts_change_nothing(&path, cuts);
    }
}

proptest! {
    #![proptest_config(cases(2))]

    #[test]
    fn two_servers(cuts in cuts()) {
        assert_cuts_change_nothing(servers(2).path(), cuts);
    }
}

#[test]
fn compacted_tables_still_name_the_peak_and_the_leak() {
    let folder = servers(1);
    let run = Run::open(Some(folder.path())).unwrap();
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
fn holes_without_their_checkpoint_are_refused() {
    let folder = servers(1);
    give_up_until(folder.path(), STEP_COUNT * 500, true);
    let refusal = |path: &Path| format!("{:#}", Run::open(Some(path)).err().unwrap());
    assert!(refusal(&folder.path().join("1.memhook")).contains("give the whole folder"));
    let checkpoint = folder.path().join("servers.checkpoint");
    let mut bytes = std::fs::read(&checkpoint).unwrap();
    *bytes.last_mut().unwrap() ^= 1;
    std::fs::write(&checkpoint, bytes).unwrap();
    assert!(refusal(folder.path()).contains("checkpoint is damaged"));
    std::fs::remove_file(checkpoint).unwrap();
    assert!(refusal(folder.path()).contains("with its .checkpoint file"));
}
