//! cuDNN: its handles, and the descriptors of its older interface.

use super::{Library, cudnn_graph, cudnn_recurrent, starts_with_any};
use crate::handles::{Handle, Table};
use crate::machine::{self, MIB};
use crate::raw::exports::{Export, Locked, exports};
use crate::raw::pointer::Ptr;
use crate::status::{Error, Result};
use crate::{facade, notes, runtime};
use std::collections::BTreeSet;
use std::ffi::CStr;
use std::sync::{LazyLock, Mutex, MutexGuard};

pub const LIBRARY: Library = Library {
    stem: "libcudnn",
    installed_with_driver: None,
    exports,
    has_no_effect,
    not_supported: NOT_SUPPORTED.0,
};

pub const BAD_PARAMETER: Error = Error(2000);
const NOT_SUPPORTED: Error = Error(3000);
const DEVICE_ALLOCATION_FAILED: Error = Error(4004);
/// As reported in NVIDIA/TensorRT#2460.
const HANDLE_BYTES: usize = 10 * MIB;
const DROPOUT_STATE_BYTES: usize = MIB;
/// PyTorch refuses a cuDNN that is older than the one it was built with.
const MINOR_VERSION: u32 = 99;

/// What a descriptor of the older interface was set to.
#[derive(Default)]
pub enum Setting {
    #[default]
    Nothing,
    Tensor {
        data_type: u32,
        extents: Vec<i32>,
    },
    Network(cudnn_recurrent::Network),
    Sequences {
        element_count: usize,
    },
}

#[derive(Default)]
pub struct Cudnn {
    /// The memory and the stream of each.
    handles: Table<(usize, Handle), 17>,
    pub settings: Table<Setting, 18>,
    pub descriptors: Table<cudnn_graph::Descriptor, 19>,
    /// The sizes of the workspaces with which plans have run.
    pub workspaces_used: BTreeSet<usize>,
}

impl Locked for Cudnn {
    fn lock() -> Result<MutexGuard<'static, Self>> {
        static CUDNN: LazyLock<Mutex<Cudnn>> = LazyLock::new(Mutex::default);
        CUDNN.lock().or(Err(BAD_PARAMETER))
    }
}

/// By `cudnnDataType_t`.
pub fn element_bytes(data_type: u32) -> usize {
    match data_type {
        1 | 10 => 8,
        0 | 4 | 19 => 4,
        2 | 9 => 2,
        _ => 1,
    }
}

impl Cudnn {
    fn create(&mut self, out: Ptr<Handle>) -> Result {
        notes::assumed("cuDNN");
        let memory = runtime::allocate(HANDLE_BYTES).or(Err(DEVICE_ALLOCATION_FAILED))?;
        out.set(self.handles.add((memory, 0)))
    }

    pub(super) fn set(&mut self, descriptor: Handle, setting: Setting) -> Result {
        self.settings.find(descriptor, BAD_PARAMETER).map(|it| *it = setting)
    }

    fn set_tensor(
        &mut self,
        tensor: Handle,
        data_type: u32,
        rank: u32,
        extents: Ptr<i32>,
    ) -> Result {
        self.set(tensor, Setting::Tensor { data_type, extents: extents.items(rank as usize)? })
    }

    /// Strides are those of a packed tensor.
    fn tensor(
        &mut self,
        tensor: Handle,
        room: u32,
        type_out: Ptr<u32>,
        rank: Ptr<u32>,
        extents_out: Ptr<i32>,
        strides: Ptr<i32>,
    ) -> Result {
        let Setting::Tensor { data_type, extents } = self.settings.find(tensor, BAD_PARAMETER)?
        else {
            return Err(BAD_PARAMETER);
        };
        type_out.offer(*data_type);
        rank.offer(extents.len() as u32);
        for axis in 0..extents.len().min(room as usize) {
            extents_out.item(axis).offer(extents[axis]);
            strides.item(axis).offer(extents[axis + 1..].iter().product());
        }
        Ok(())
    }
}

fn error_text(code: u32) -> &'static CStr {
    match Error(code) {
        Error(0) => c"CUDNN_STATUS_SUCCESS",
        NOT_SUPPORTED => c"CUDNN_STATUS_NOT_SUPPORTED",
        DEVICE_ALLOCATION_FAILED => c"CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED",
        _ => c"CUDNN_STATUS_BAD_PARAM",
    }
}

fn exports() -> Vec<Export> {
    type W = usize;
    let own = exports! {
        "cudnnGetVersion" => || (facade::role().major_version * 10_000 + MINOR_VERSION * 100) as usize,
        "cudnnGetCudartVersion" => || machine::driver_version() as usize,
        "cudnnGetProperty" => |part: u32, out: Ptr<u32>| {
            out.set(*[facade::role().major_version, MINOR_VERSION, 0].get(part as usize).ok_or(BAD_PARAMETER)?)
        },
        "cudnnGetErrorString" => error_text,
        "cudnnGetLastErrorString" => |out: Ptr<u8>, room_bytes: usize| out.set_text("", room_bytes),
        "cudnnCreate" => Cudnn::create,
        "cudnnDestroy" => |cudnn: &mut Cudnn, handle: Handle| {
            cudnn.handles.remove(handle).map(|(memory, _)| _ = runtime::free(memory)).ok_or(BAD_PARAMETER)
        },
        "cudnnSetStream" => |cudnn: &mut Cudnn, handle: Handle, stream: Handle| {
            cudnn.handles.find(handle, BAD_PARAMETER).map(|it| it.1 = stream)
        },
        "cudnnGetStream" => |cudnn: &mut Cudnn, handle: Handle, out: Ptr<Handle>| {
            out.set(cudnn.handles.find(handle, BAD_PARAMETER)?.1)
        },
        "cudnnCreateTensorDescriptor" | "cudnnCreateFilterDescriptor" | "cudnnCreateRNNDescriptor"
            | "cudnnCreateRNNDataDescriptor" | "cudnnCreateDropoutDescriptor" | "cudnnCreateActivationDescriptor"
            | "cudnnCreateConvolutionDescriptor" | "cudnnCreateSpatialTransformerDescriptor"
            | "cudnnCreateCTCLossDescriptor"
            => |cudnn: &mut Cudnn, out: Ptr<Handle>| out.set(cudnn.settings.add(Setting::Nothing)),
        "cudnnDestroyTensorDescriptor" | "cudnnDestroyFilterDescriptor" | "cudnnDestroyRNNDescriptor"
            | "cudnnDestroyRNNDataDescriptor" | "cudnnDestroyDropoutDescriptor" | "cudnnDestroyActivationDescriptor"
            | "cudnnDestroyConvolutionDescriptor" | "cudnnDestroySpatialTransformerDescriptor"
            | "cudnnDestroyCTCLossDescriptor"
            => |cudnn: &mut Cudnn, descriptor: Handle| cudnn.settings.remove(descriptor).map(drop).ok_or(BAD_PARAMETER),
        "cudnnSetTensorNdDescriptor" => Cudnn::set_tensor,
        "cudnnGetTensorNdDescriptor" => Cudnn::tensor,
        "cudnnDropoutGetStatesSize" => |_: W, out: Ptr<usize>| out.set(DROPOUT_STATE_BYTES),
        // Only the fused and persistent forms of batch normalisation are documented to need space.
        "cudnnGetBatchNormalizationForwardTrainingExWorkspaceSize"
            => |_: W, _: W, _: W, _: W, _: W, _: W, _: W, _: W, out: Ptr<usize>| out.set(0),
        "cudnnGetBatchNormalizationBackwardExWorkspaceSize"
            => |_: W, _: W, _: W, _: W, _: W, _: W, _: W, _: W, _: W, _: W, out: Ptr<usize>| out.set(0),
        "cudnnGetBatchNormalizationTrainingExReserveSpaceSize"
            => |_: W, _: W, _: W, _: W, _: W, out: Ptr<usize>| out.set(0),
    };
    [own, cudnn_graph::exports(), cudnn_recurrent::exports()].concat()
}

fn has_no_effect(symbol: &str) -> bool {
    let prefixes = [
        "cudnnBackendFinalize",
        "cudnnBatchNormalization",
        "cudnnRNNBackward",
        "cudnnRNNForward",
        "cudnnRestoreDropoutDescriptor",
        "cudnnSet",
        "cudnnSpatialTf",
    ];
    starts_with_any(symbol, &prefixes)
}
