//! One step of the recorded child: an allocation inside a range.

use super::{Check, Report};
use libloading::os::unix::Library;
use memhook_format::record::Layer;
use std::ffi::{CString, c_char};

pub const STEP_BYTES: usize = 64 << 20;

/// What a step allocated, and how far the device's free memory fell meanwhile.
pub type Measured = Result<(usize, Option<usize>), Refusal>;

#[derive(Clone, Debug, thiserror::Error)]
pub enum Refusal {
    /// This driver or device has no such call, which says nothing about interception.
    #[error("{0}")]
    Unsupported(String),
    #[error("{0}")]
    Failed(String),
}

pub fn map_pages() -> Result<memmap2::MmapMut, Refusal> {
    memmap2::MmapMut::map_anon(STEP_BYTES).map_err(|error| Refusal::Failed(error.to_string()))
}

impl Report {
    /// Runs `step` inside a range that is named after it.
    pub(super) fn step(&mut self, name: &str, layer: Layer, step: impl FnOnce() -> Measured) {
        let (this, range) = (Library::this(), CString::new(name).unwrap_or_default());
        // SAFETY: the C API's signatures. It is missing if the library was not preloaded.
        let measured = unsafe {
            let push = this.get::<unsafe extern "C" fn(*const c_char)>("memhook_range_push");
            let api = push.ok().zip(this.get::<unsafe extern "C" fn()>("memhook_range_pop").ok());
            api.iter().for_each(|(push, _)| push(range.as_ptr()));
            let measured = step();
            api.iter().for_each(|(_, pop)| pop());
            measured
        };
        let (bytes, driver_bytes) = measured.clone().unwrap_or_default();
        let (skipped, problem) = match measured {
            Ok(_) => (None, None),
            Err(Refusal::Unsupported(why)) => (Some(why), None),
            Err(Refusal::Failed(why)) => (None, Some(format!("the call gave {why}"))),
        };
        self.checks.push(Check {
            name: name.into(),
            layer: layer.name().into(),
            bytes: bytes as u64,
            driver_bytes: driver_bytes.map(|bytes| bytes as u64),
            skipped,
            problem,
            ..Check::default()
        });
    }
}
