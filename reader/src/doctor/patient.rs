//! The recorded child of `memhook doctor`.

use super::step::{STEP_BYTES, map_pages};
use super::{Report, driver_steps, runtime_steps};
use memhook_format::record::Layer;
use std::hint::black_box;

pub fn run() -> Report {
    let mut report = Report::default();
    report.step("malloc", Layer::Heap, || {
        Ok((black_box(Vec::<u8>::with_capacity(STEP_BYTES)).capacity(), None))
    });
    report.step("mmap", Layer::Mmap, || Ok((map_pages()?.len(), None)));
    match driver_steps::open_gpu() {
        Ok(name) => {
            report.gpu = Some(name);
            driver_steps::run(&mut report);
            runtime_steps::run(&mut report);
        }
        Err(reason) => report
            .absences
            .push(format!("No GPU was found ({reason}), so only the host side is checked.")),
    }
    report
}
