//! Status codes. Those that the driver and the runtime share have the same numbers in both.

use std::ffi::CStr;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Error(pub u32);

pub type Result<T = ()> = std::result::Result<T, Error>;

pub fn require(condition: bool, otherwise: Error) -> Result {
    if condition { Ok(()) } else { Err(otherwise) }
}

pub fn valid(condition: bool) -> Result {
    require(condition, Error::INVALID_VALUE)
}

macro_rules! errors {
    ($($code:literal $name:ident $in_runtime:literal,)*) => {
        impl Error {
            $(pub const $name: Self = Self($code);)*

            /// Its enumerators in the driver's header and in the runtime's.
            pub fn names(self) -> Option<[&'static CStr; 2]> {
                let names = match self.0 {
                    0 => ["CUDA_SUCCESS\0", "cudaSuccess\0"],
                    $($code => [
                        concat!("CUDA_ERROR_", stringify!($name), "\0"),
                        concat!("cudaError", $in_runtime, "\0"),
                    ],)*
                    _ => return None,
                };
                Some(names.map(|name| CStr::from_bytes_until_nul(name.as_bytes()).unwrap_or(c"")))
            }
        }
    };
}

errors! {
    1 INVALID_VALUE "InvalidValue",
    2 OUT_OF_MEMORY "MemoryAllocation",
    3 NOT_INITIALIZED "InitializationError",
    4 DEINITIALIZED "CudartUnloading",
    20 INVALID_CHANNEL_DESCRIPTOR "InvalidChannelDescriptor",
    35 INSUFFICIENT_DRIVER "InsufficientDriver",
    36 CALL_REQUIRES_NEWER_DRIVER "CallRequiresNewerDriver",
    100 NO_DEVICE "NoDevice",
    101 INVALID_DEVICE "InvalidDevice",
    201 INVALID_CONTEXT "DeviceUninitialized",
    205 MAP_FAILED "MapBufferObjectFailed",
    304 OPERATING_SYSTEM "OperatingSystem",
    400 INVALID_HANDLE "InvalidResourceHandle",
    401 ILLEGAL_STATE "IllegalState",
    500 NOT_FOUND "SymbolNotFound",
    709 CONTEXT_IS_DESTROYED "ContextIsDestroyed",
    712 HOST_MEMORY_ALREADY_REGISTERED "HostMemoryAlreadyRegistered",
    713 HOST_MEMORY_NOT_REGISTERED "HostMemoryNotRegistered",
    801 NOT_SUPPORTED "NotSupported",
    900 STREAM_CAPTURE_UNSUPPORTED "StreamCaptureUnsupported",
    901 STREAM_CAPTURE_INVALIDATED "StreamCaptureInvalidated",
    902 STREAM_CAPTURE_MERGE "StreamCaptureMerge",
    903 STREAM_CAPTURE_UNMATCHED "StreamCaptureUnmatched",
    904 STREAM_CAPTURE_UNJOINED "StreamCaptureUnjoined",
    906 STREAM_CAPTURE_IMPLICIT "StreamCaptureImplicit",
    907 CAPTURED_EVENT "CapturedEvent",
    908 STREAM_CAPTURE_WRONG_THREAD "StreamCaptureWrongThread",
    914 INVALID_RESOURCE_TYPE "InvalidResourceType",
}

impl Error {
    /// Programs search for these words.
    pub fn text(self, name: &'static CStr) -> &'static CStr {
        if self == Self::OUT_OF_MEMORY { c"out of memory" } else { name }
    }
}
