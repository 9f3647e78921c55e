//! Finding the driver, leaving it at exit, versions and errors. Like NVIDIA's, this runtime finds each
//! function through `cuGetProcAddress`, by its base name and at a fixed version.

use crate::raw::exports::{Export, exports, is_per_thread_call};
use crate::raw::loader::DriverFunction;
use crate::raw::pointer::Ptr;
use crate::raw::process;
use crate::status::{Error, Result, require};
use crate::{facade, machine};
use std::cell::Cell;
use std::ffi::CStr;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

const PER_THREAD_DEFAULT_STREAM: usize = 2;

/// The driver's function, with the signature that it has had since that version.
macro_rules! driver_function {
    ($name:ident $version:literal) => {{
        static LOOKUP: $crate::runtime::link::Lookup =
            $crate::runtime::link::Lookup::new(concat!(stringify!($name), "\0"), $version);
        LOOKUP.function()
    }};
}

/// Calls the driver, and keeps an error for `cudaGetLastError`.
macro_rules! driver {
    ($name:ident $version:literal $(, $argument:expr)*) => {
        $crate::runtime::link::remember(
            driver_function!($name $version).and_then(|it| it.call([$($argument as usize),*])),
        )
    };
}

/// The same, for a call that needs a context.
macro_rules! in_context {
    ($($call:tt)*) => {
        $crate::runtime::device::bind_context().and_then(|()| driver!($($call)*))
    };
}

thread_local! {
    static LAST_ERROR: Cell<Result> = const { Cell::new(Ok(())) };
}

static IS_UNLOADED: AtomicBool = AtomicBool::new(false);

static GET_ADDRESS: LazyLock<Result<DriverFunction>> = LazyLock::new(|| {
    let exported =
        DriverFunction::exported(c"cuGetProcAddress_v2").ok_or(Error::INSUFFICIENT_DRIVER)?;
    // NVIDIA's runtime fetches the function through itself, and passes no status pointer.
    look_up(exported, "cuGetProcAddress\0", 12000, 0)
});

static INITIALIZED: LazyLock<Result<DriverFunction>> = LazyLock::new(|| {
    /// NVIDIA's runtime does this from an exit handler too. If its reference to a primary context
    /// was the last, that frees all the plain memory which the program left.
    extern "C" fn unload() {
        super::device::release_primaries();
        IS_UNLOADED.store(true, Relaxed);
    }
    look_up((*GET_ADDRESS)?, "cuInit\0", 2000, 0)?.call([0])?;
    process::at_exit(unload);
    *GET_ADDRESS
});

fn look_up(
    get_address: DriverFunction,
    name: &str,
    version: usize,
    flags: usize,
) -> Result<DriverFunction> {
    let mut address = 0;
    get_address.call([name.as_ptr() as usize, &raw mut address as usize, version, flags, 0])?;
    require(address != 0, Error::CALL_REQUIRES_NEWER_DRIVER).map(|()| DriverFunction(address))
}

pub struct Lookup {
    /// It ends in a zero.
    name: &'static str,
    version: usize,
    /// For each kind of default stream.
    addresses: [AtomicUsize; 2],
}

impl Lookup {
    pub const fn new(name: &'static str, version: usize) -> Self {
        Self { name, version, addresses: [const { AtomicUsize::new(0) }; _] }
    }

    pub fn function(&self) -> Result<DriverFunction> {
        require(!IS_UNLOADED.load(Relaxed), Error::DEINITIALIZED)?;
        let address = &self.addresses[usize::from(is_per_thread_call())];
        if address.load(Relaxed) == 0 {
            let function = look_up((*INITIALIZED)?, self.name, self.version, stream_flags())?;
            address.store(function.0, Relaxed);
        }
        Ok(DriverFunction(address.load(Relaxed)))
    }
}

fn stream_flags() -> usize {
    if is_per_thread_call() { PER_THREAD_DEFAULT_STREAM } else { 0 }
}

pub fn remember<T>(result: Result<T>) -> Result<T> {
    result.inspect_err(|&error| LAST_ERROR.set(Err(error)))
}

/// The newest release of the major version that the program was linked against.
fn runtime_version() -> u32 {
    (facade::role().major_version * 1000 + 90).min(machine::driver_version())
}

fn entry_point(name: usize, out: usize, version: u32, flags: usize, status: usize) -> Result {
    let flags = if flags == 0 { stream_flags() } else { flags };
    remember(INITIALIZED.and_then(|it| it.call([name, out, version as usize, flags, status])))
}

fn driver_version(out: Ptr<u32>) -> Result {
    remember(out.set(0))?;
    let function = GET_ADDRESS.and_then(|it| look_up(it, "cuDriverGetVersion\0", 2020, 0));
    function.map_or(Ok(()), |function| function.call([out.address()]))
}

fn error_name(code: u32) -> &'static CStr {
    Error(code).names().map_or(c"unrecognized error code", |[_, name]| name)
}

pub fn exports() -> Vec<Export> {
    exports! {
        "cudaGetDriverEntryPoint" => |name: usize, out: usize, flags: usize, status: usize| {
            entry_point(name, out, runtime_version(), flags, status)
        },
        "cudaGetDriverEntryPointByVersion" => entry_point,
        "cudaDriverGetVersion" => driver_version,
        "cudaRuntimeGetVersion" => |out: Ptr<u32>| remember(out.set(runtime_version())),
        "cudaPeekAtLastError" => || LAST_ERROR.get(),
        "cudaGetLastError" => || LAST_ERROR.replace(Ok(())),
        "cudaGetErrorName" => error_name,
        "cudaGetErrorString" => |code: u32| Error(code).text(error_name(code)),
    }
}
