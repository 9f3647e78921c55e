//! The libraries that have a stand-in.

mod cublas;
mod cudnn;
mod cudnn_graph;
mod cudnn_recurrent;
mod cufft;
mod nccl;
mod nvml;

use crate::raw::exports::Export;
use crate::{driver, runtime};

type ListSymbols = fn() -> Vec<String>;

pub struct Library {
    /// How its file's name starts.
    pub stem: &'static str,
    /// The name and the symbols of one that a machine without a GPU lacks.
    pub installed_with_driver: Option<(&'static str, ListSymbols)>,
    pub exports: fn() -> Vec<Export>,
    /// These return nothing and change nothing that is simulated, so they simply succeed.
    pub has_no_effect: fn(&str) -> bool,
    /// The status of any other function.
    pub not_supported: u32,
}

/// A call of one of these is refused by its name. The real one would fail deep in the driver.
const fn refused(stem: &'static str, not_supported: u32) -> Library {
    Library {
        stem,
        installed_with_driver: None,
        exports: Vec::new,
        has_no_effect: |_| false,
        not_supported,
    }
}

pub static LIBRARIES: [Library; 10] = [
    driver::LIBRARY,
    runtime::LIBRARY,
    nvml::LIBRARY,
    cublas::LIBRARY,
    cublas::LIGHT_LIBRARY,
    cudnn::LIBRARY,
    cufft::LIBRARY,
    nccl::LIBRARY,
    refused("libcusolver", 9),
    refused("libcusparse", 10),
];

pub fn starts_with_any(symbol: &str, prefixes: &[&str]) -> bool {
    prefixes.iter().any(|prefix| symbol.starts_with(prefix))
}
