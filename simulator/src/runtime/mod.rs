//! The runtime, `libcudart`, of CUDA 12 or 13. It keeps little state, and mostly calls the driver.

#[macro_use]
mod link;
mod array;
mod device;
mod forwarded;
mod launch;
mod memory;

pub use device::{current_device, set_device};
pub use memory::{allocate, free};

use crate::facade;
use crate::libraries::{Library, starts_with_any};
use crate::raw::exports::Export;
use crate::status::Error;

pub const LIBRARY: Library = Library {
    stem: "libcudart",
    installed_with_driver: None,
    exports,
    has_no_effect,
    not_supported: Error::NOT_SUPPORTED.0,
};

/// CUDA 13 changed some structures, and gave plain names to signatures that 12 calls `_v2`.
fn is_cuda_13() -> bool {
    facade::role().major_version >= 13
}

fn exports() -> Vec<Export> {
    let topics = [
        array::exports,
        device::exports,
        forwarded::exports,
        launch::exports,
        link::exports,
        memory::exports,
    ];
    topics.into_iter().flat_map(|exports| exports()).collect()
}

/// Code, access rights and hints.
fn has_no_effect(symbol: &str) -> bool {
    let prefixes = [
        "__cudaInitModule",
        "__cudaRegister",
        "__cudaUnregister",
        "cudaDeviceDisablePeerAccess",
        "cudaDeviceEnablePeerAccess",
        "cudaFuncSet",
        "cudaKernelSetAttribute",
        "cudaLibraryUnload",
        "cudaMemAdvise",
        "cudaMemPoolSetAccess",
        "cudaMemPrefetchAsync",
        "cudaMemcpyToSymbol",
        "cudaProfilerSt",
        "cudaStreamAttachMemAsync",
    ];
    starts_with_any(symbol, &prefixes)
}
