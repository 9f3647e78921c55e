//! cuBLAS and cuBLASLt. PyTorch gives both their workspace from its own allocator, so they need only
//! answer the calls whose results it reads. All others succeed and compute nothing.

use super::Library;
use crate::handles::Handle;
use crate::machine::MIB;
use crate::raw::exports::{Export, exports};
use crate::raw::pointer::Ptr;
use crate::status::{Error, Result, require};
use crate::{facade, notes, runtime};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

pub const LIBRARY: Library = Library {
    stem: "libcublas",
    installed_with_driver: None,
    exports,
    has_no_effect: |_| true,
    not_supported: 15,
};
pub const LIGHT_LIBRARY: Library =
    Library { stem: "libcublasLt", exports: light_exports, ..LIBRARY };

const NOT_INITIALIZED: Error = Error(1);
const ALLOCATION_FAILED: Error = Error(3);
/// Public reports give 8 to 64 MiB and a little more. No block of PyTorch's has this size.
const HANDLE_BYTES: usize = 8 * MIB + (128 << 10);
/// Nothing reads a descriptor, so they need not differ.
const ANY_DESCRIPTOR: Handle = 0x1000;

/// PyTorch keeps a workspace for each handle, so they must differ. Each is its memory's address.
fn create(out: Ptr<Handle>) -> Result {
    notes::assumed("cuBLAS");
    out.set(runtime::allocate(HANDLE_BYTES).or(Err(ALLOCATION_FAILED))?)
}

fn version() -> u32 {
    facade::role().major_version * 10_000 + 9_900
}

fn error_name(code: u32) -> &'static std::ffi::CStr {
    if Error(code) == ALLOCATION_FAILED {
        c"CUBLAS_STATUS_ALLOC_FAILED"
    } else {
        c"a cuBLAS status"
    }
}

fn exports() -> Vec<Export> {
    exports! {
        "cublasCreate_v2" => create,
        "cublasDestroy_v2" => |handle: Handle| require(handle != 0, NOT_INITIALIZED).map(|()| _ = runtime::free(handle)),
        "cublasGetMathMode" | "cublasGetPointerMode_v2" => |_: Handle, default_mode: Ptr<u32>| default_mode.set(0),
        "cublasGetVersion_v2" => |_: Handle, out: Ptr<u32>| out.set(version()),
        "cublasGetStatusName" | "cublasGetStatusString" => error_name,
    }
}

fn light_exports() -> Vec<Export> {
    static MADE: AtomicUsize = AtomicUsize::new(0);
    exports! {
        "cublasLtGetVersion" => || version() as usize,
        "cublasLtGetStatusName" | "cublasLtGetStatusString" => error_name,
        "cublasLtCreate" => |out: Ptr<Handle>| out.set(ANY_DESCRIPTOR * (2 + MADE.fetch_add(1, Relaxed))),
        "cublasLtMatmulDescCreate" | "cublasLtMatmulPreferenceCreate" | "cublasLtMatrixLayoutCreate"
            => |out: Ptr<Handle>| out.set(ANY_DESCRIPTOR),
        // A result of zeros is an algorithm that works, with no workspace.
        "cublasLtMatmulAlgoGetHeuristic" => |_: Handle, _: Handle, _: Handle, _: Handle, _: Handle, _: Handle,
            _: Handle, _wanted: i32, result: Ptr<[u8; 96]>, count: Ptr<i32>| result.set([0; _]).and(count.set(1)),
    }
}
