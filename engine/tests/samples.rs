//! A sampler's file stays small for weeks, survives a kill, and gives every peak.

use memhook_engine::log::{LogIndex, LogWriter, SamplesWriter, Storage};
use memhook_engine::query::{self, Selection, SummaryOptions};
use memhook_engine::run::Run;
use memhook_format::header::Ending;
use memhook_format::note::{GpuSample, Note, ProcessInfo, ProcessSample, Sample, SamplerInfo};
use std::hash::BuildHasher;
use std::io::{self, Cursor, Seek, SeekFrom, Write};

const INTERVAL_NS: u64 = 100_000_000;
const SAMPLES_IN_WEEK: u64 = 7 * 24 * 3600 * 10;

/// Eight ranks on eight GPUs, whose memory and power all change from each sample to the next.
fn busy_sample(number: u64) -> Sample {
    let noise = |salt: (u32, u8), limit: u64| {
        foldhash::quality::FixedState::default().hash_one((number, salt)) % limit
    };
    let process = |pid| {
        let (anonymous, file) = ((6 << 30) + (noise((pid, 0), 5000) << 12), 900 << 20);
        let [rss_bytes, anonymous_bytes, file_bytes, shared_bytes] =
            [anonymous + file, anonymous, file, 0].map(Some);
        ProcessSample {
            pid,
            rss_bytes,
            anonymous_bytes,
            file_bytes,
            shared_bytes,
            cgroup_limit_bytes: Some(1 << 40),
            ..ProcessSample::default()
        }
    };
    let gpu = |pid| {
        let own_bytes = (60 << 30) + (noise((pid, 1), 32) << 21);
        GpuSample {
            uuid: format!("GPU-5fd4e087-86f3-1a43-b711-00000000000{pid}"),
            is_mig_instance: false,
            used_bytes: Some(own_bytes + (500 << 20)),
            free_bytes: Some((79 << 30) - own_bytes),
            power_mw: Some(500_000 + noise((pid, 2), 100_000)),
            processes: vec![(pid, own_bytes)],
        }
    };
    let monotonic_ns = number * INTERVAL_NS + noise((0, 3), 500_000);
    Sample {
        monotonic_ns,
        processes: (1..=8).map(process).collect(),
        gpus: (1..=8).map(gpu).collect(),
        rails: None,
    }
}

fn written(samples: impl Iterator<Item = Sample>) -> Vec<u8> {
    let mut file = Cursor::new(Vec::new());
    let mut writer = SamplesWriter::new(&mut file, SamplerInfo::default()).unwrap();
    samples.for_each(|sample| writer.add(&sample).unwrap());
    file.into_inner()
}

fn open(bytes: Vec<u8>) -> LogIndex {
    LogIndex::open(Storage::Memory { name: "test".into(), bytes: bytes.into() }).unwrap()
}

#[test]
fn a_week_on_eight_gpus_takes_under_500_mb_and_loses_nothing() {
    const COUNT: u64 = SAMPLES_IN_WEEK / 200;
    let bytes = written((0..COUNT).map(busy_sample));
    assert!(200 * bytes.len() < 500_000_000, "{} bytes", 200 * bytes.len());
    assert!(open(bytes).samples().eq((0..COUNT).map(busy_sample).map(Ok)));
}

#[test]
fn a_long_run_keeps_its_peaks_and_counts_in_few_readings_in_either_version() {
    const COUNT: u64 = 60_000;
    let spikes = [(7, 50 << 30), (30_001, 70 << 30), (59_998, 60 << 30)];
    let sample = |number| {
        let mut sample = Sample { gpus: Vec::new(), ..busy_sample(number) };
        sample.processes.truncate(1);
        if let Some(&(_, bytes)) = spikes.iter().find(|spike| spike.0 == number) {
            sample.processes[0].rss_bytes = Some(bytes);
        }
        sample
    };
    let in_notes = |first, notes: &mut dyn Iterator<Item = Note>| {
        let mut writer = LogWriter::new(Cursor::new(Vec::new()), &first).unwrap();
        notes.for_each(|note| writer.note(&note).unwrap());
        writer.finish(Ending::Exit(0), Some(COUNT * INTERVAL_NS)).unwrap().into_inner()
    };
    let version_1 = in_notes(
        Note::Sampler(SamplerInfo::default()),
        &mut (0..COUNT).map(sample).map(Note::Sample),
    );
    for file in [version_1, written((0..COUNT).map(sample))] {
        let process = Note::Process(Box::new(ProcessInfo { pid: 1, ..ProcessInfo::default() }));
        let logs = vec![open(in_notes(process, &mut std::iter::empty())), open(file)];
        assert_eq!(logs[1].notes.len(), 1, "samples must not be held in memory");
        let run = Run::from_logs("test".into(), logs, None).unwrap();
        let summary =
            query::summary(&Selection::everything(&run), SummaryOptions::default()).unwrap();
        let host = &summary.sampled_hosts[0];
        assert_eq!((host.sample_count, host.fullest.rss_bytes), (COUNT as usize, Some(70 << 30)));
        assert!(host.readings.len() < COUNT as usize / 3);
        let high = host.readings.iter().filter(|reading| reading.rss_bytes > Some(40 << 30));
        assert!(high.map(|it| (it.time_ns / INTERVAL_NS, it.rss_bytes.unwrap())).eq(spikes));
    }
}

/// A file whose writer is killed after so many writes.
struct Doomed<'a> {
    file: &'a mut Cursor<Vec<u8>>,
    writes_left: usize,
}

impl Write for Doomed<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.writes_left = self.writes_left.checked_sub(1).ok_or(io::ErrorKind::Other)?;
        self.file.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Seek for Doomed<'_> {
    fn seek(&mut self, position: SeekFrom) -> io::Result<u64> {
        self.file.seek(position)
    }
}

#[test]
fn a_kill_between_any_two_writes_keeps_every_sample_that_was_added() {
    let samples: Vec<_> = (0..500).map(busy_sample).collect();
    assert!(open(written(samples.iter().cloned())).chunk_count() > 1);
    for writes_left in 5..1000 {
        let mut file = Cursor::new(Vec::new());
        let mut writer =
            SamplesWriter::new(Doomed { file: &mut file, writes_left }, SamplerInfo::default())
                .unwrap();
        let added = samples.iter().take_while(|sample| writer.add(sample).is_ok()).count();
        let log = open(file.into_inner());
        let found: Vec<_> = log.samples().map(Result::unwrap).collect();
        assert_eq!(log.damage(), None);
        assert!((added..=added + 1).contains(&found.len()) && samples.starts_with(&found));
    }
}
