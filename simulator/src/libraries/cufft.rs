//! cuFFT's plans, as PyTorch makes them.

use super::{Library, starts_with_any};
use crate::notes;
use crate::raw::exports::{Export, exports};
use crate::raw::pointer::Ptr;

pub const LIBRARY: Library = Library {
    stem: "libcufft",
    installed_with_driver: None,
    exports,
    has_no_effect: |symbol| {
        starts_with_any(symbol, &["cufftDestroy", "cufftExec", "cufftSet", "cufftXtExec"])
    },
    not_supported: 16,
};

const COMPLEX_FLOAT_BYTES: usize = 8;

fn exports() -> Vec<Export> {
    exports! {
        "cufftCreate" => |out: Ptr<i32>| out.set(1),
        // The workspace is assumed to hold one complex copy of the signals.
        "cufftXtMakePlanMany" => |_: i32, rank: u32, sizes: Ptr<usize>, _: usize, _: usize, _: usize, _: u32,
            _: usize, _: usize, _: usize, _: u32, batch: usize, workspace_bytes: Ptr<usize>| {
            notes::assumed("cuFFT");
            let elements: usize = sizes.items(rank as usize)?.into_iter().product();
            workspace_bytes.set(elements * batch * COMPLEX_FLOAT_BYTES)
        },
    }
}
