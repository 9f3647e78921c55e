//! Whether a dry run shows that the job fits.

use super::caveats;
use super::dry_run::Plan;
use super::notes::{Kind, Notes};
use super::search::Peaks;
use crate::commands::reading;
use anyhow::Result;
use memhook_engine::query::{self, OutOfMemory, Selection, Summary, SummaryOptions};
use memhook_engine::run::{Ended, Run, log_files};
use memhook_format::record::Layer;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::ExitStatus;

pub struct GpuUse {
    pub device: String,
    /// PyTorch's two counters. Without PyTorch, both are the driver's figure.
    pub allocated_peak_bytes: u64,
    pub reserved_peak_bytes: u64,
    /// The least that was free, with contexts and libraries counted.
    pub headroom_bytes: u64,
}

pub struct Answer {
    /// `None` if the run cannot tell, and then `doubts` says why.
    pub fits: Option<bool>,
    pub doubts: Vec<String>,
    pub caveats: Vec<String>,
    pub gpus: Vec<GpuUse>,
    pub recorded: Option<(Run, Summary)>,
}

impl Answer {
    pub fn unknown(doubt: String) -> Self {
        Self {
            fits: None,
            doubts: vec![doubt],
            caveats: Vec::new(),
            gpus: Vec::new(),
            recorded: None,
        }
    }

    pub(super) fn of(
        plan: &Plan,
        folder: &Path,
        status: ExitStatus,
        notes: &Notes,
    ) -> Result<Self> {
        if let Some(note) = notes.of(Kind::NotRun).next() {
            return Ok(Self::unknown(format!("the job was not run: {}", note.name)));
        }
        if log_files(folder)?.is_empty() {
            return Ok(Self::unknown(
                "nothing was recorded: the program may be linked statically".into(),
            ));
        }
        let run = Run::open(Some(folder))?;
        let options =
            SummaryOptions { lines: Some(reading::row_options(5, false)), ..SummaryOptions::WHOLE };
        let summary = query::summary(&Selection::everything(&run), options)?;
        let gpus = gpus_used(plan, &run, &summary, notes);
        let has_run_out = fatal_failure(&run, &summary).is_some()
            || (notes.has(Kind::NoRoomForContext) && !status.success());
        let mut doubts = caveats::guessed_shapes(notes);
        if !has_run_out {
            doubts.splice(0..0, reason_against_fitting(&run, &summary, status, notes, &gpus));
        }
        let fits = doubts.is_empty().then_some(!has_run_out);
        let caveats = caveats::list(plan, &summary, notes, &gpus, has_run_out || status.success());
        Ok(Self { fits, doubts, caveats, gpus, recorded: Some((run, summary)) })
    }

    /// Of the fullest GPU.
    pub fn peaks(&self) -> Peaks {
        let fullest = self.gpus.iter().min_by_key(|gpu| gpu.headroom_bytes);
        fullest.map_or_else(Peaks::default, |gpu| Peaks {
            allocated_bytes: gpu.allocated_peak_bytes,
            reserved_bytes: gpu.reserved_peak_bytes,
            room_bytes: gpu.reserved_peak_bytes + gpu.headroom_bytes,
        })
    }
}

fn fatal_failure<'a>(run: &Run, summary: &'a Summary) -> Option<&'a OutOfMemory> {
    let found = summary.verdict.as_ref()?.failure()?;
    (found.account.is_on_gpu() && run.processes[found.process].ended().is_bad()).then_some(found)
}

/// For a job that did not die for want of a GPU's memory.
fn reason_against_fitting(
    run: &Run,
    summary: &Summary,
    status: ExitStatus,
    notes: &Notes,
    gpus: &[GpuUse],
) -> Option<String> {
    let code = status.code().unwrap_or(0) as u8;
    let own_end =
        status.signal().map_or(Ended::Exit(code), |signal| Ended::CutOff(Some(signal as u8)));
    // A script may go on after its Python has failed.
    let on_gpu = summary.processes.iter().filter(|process| process.fullness().0);
    let mut ends =
        [own_end].into_iter().chain(on_gpu.map(|process| run.processes[process.id].ended()));
    let mut failures = summary.processes.iter().flat_map(|process| &process.failures);
    let has_torch =
        summary.accounts.iter().any(|it| it.account.is_on_gpu() && it.account.is_framework());
    Some(if let Some(end) = ends.find(|end| end.is_bad()) {
        let end = end.describe().replace("killed", "was killed").replace("cut off", "was cut off");
        match caveats::missing_functions(notes, true) {
            Some(missing) => format!("the job {end}, after it called {missing}"),
            None => {
                format!("the job {end}, and not for want of GPU memory; its own output may say why")
            }
        }
    } else if gpus.is_empty() {
        // It may have fallen back to the processor, only because CUDA could not start here.
        match caveats::missing_functions(notes, true) {
            Some(missing) => format!("the job never used the GPU, after it called {missing}"),
            None => "the job never used the GPU".into(),
        }
    } else if !notes.has(Kind::NoWorkspace)
        && failures.any(|it| it.account.is_on_gpu() && (it.account.is_framework() || !has_torch))
    {
        "the job ran out of memory, caught the error and went on, so it may not have done all its work".into()
    } else if has_torch && notes.has_unfollowed_reads() {
        "the job read values that were never computed, and its Python could not be given stand-ins"
            .into()
    } else {
        return None;
    })
}

fn gpus_used(plan: &Plan, run: &Run, summary: &Summary, notes: &Notes) -> Vec<GpuUse> {
    let of_gpu = |gpu: usize| {
        let figures = |layer| {
            let mut all = summary.accounts.iter();
            all.find(|it| it.account.gpu == Some(gpu) && it.account.layer == Some(layer))
                .map(|it| &it.figures)
        };
        let (driver, torch) =
            (figures(Layer::Driver).or(figures(Layer::Managed)), figures(Layer::Torch));
        let driver_bytes = driver.or(torch)?.peak_bytes;
        let lows =
            notes.of(Kind::Free).filter(|it| Some(&it.name) == run.devices[gpu].info.uuid.as_ref());
        Some(GpuUse {
            device: format!("cuda:{}", run.devices[gpu].ordinal),
            allocated_peak_bytes: torch.map_or(driver_bytes, |it| it.peak_bytes),
            reserved_peak_bytes: torch
                .and_then(|it| it.reserved_peak_bytes)
                .unwrap_or(driver_bytes),
            headroom_bytes: lows.map(|note| note.number).min().unwrap_or(plan.card.capacity_bytes),
        })
    };
    let mut order: Vec<_> = (0..run.devices.len()).collect();
    order.sort_by_key(|&gpu| run.devices[gpu].ordinal);
    order.into_iter().filter_map(of_gpu).collect()
}
