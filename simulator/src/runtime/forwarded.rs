//! The calls whose arguments are those of a function of the driver, structures included.

use super::is_cuda_13;
use crate::raw::exports::{Export, exports};

/// Each row has the symbol, how the driver is called, its function, and that function's version for
/// CUDA 12 and, if it differs, for 13. None takes more than seven words, and all ignore the surplus.
macro_rules! forward {
    ($($symbol:literal => $call:ident $name:ident $version:literal $($version_in_13:literal)?,)*) => {
        exports! {
            $($symbol => |a: usize, b: usize, c: usize, d: usize, e: usize, f: usize, g: usize| {
                $(if is_cuda_13() {
                    return $call!($name $version_in_13, a, b, c, d, e, f, g);
                })?
                $call!($name $version, a, b, c, d, e, f, g)
            },)*
        }
    };
}

pub fn exports() -> Vec<Export> {
    let with_default_flags = exports! {
        "cudaStreamCreate" => |out: usize| in_context!(cuStreamCreate 2000, out, 0),
        "cudaEventCreate" => |out: usize| in_context!(cuEventCreate 2000, out, 0),
    };
    let unchanged = forward! {
        "cudaDeviceSynchronize" => in_context cuCtxSynchronize 2000,
        "cudaDeviceGetAttribute" => driver cuDeviceGetAttribute 2000,
        "cudaDeviceGetPCIBusId" => driver cuDeviceGetPCIBusId 4010,
        "cudaDeviceCanAccessPeer" => driver cuDeviceCanAccessPeer 4000,
        "cudaDeviceGetStreamPriorityRange" => in_context cuCtxGetStreamPriorityRange 5050,
        "cudaLibraryLoadData" => driver cuModuleLoadData 2000,
        "cudaLibraryGetKernel" => driver cuLibraryGetKernel 12000,
        // Memory
        "cudaHostRegister" => in_context cuMemHostRegister 6050,
        "cudaHostUnregister" => in_context cuMemHostUnregister 4000,
        "cudaHostGetDevicePointer" => in_context cuMemHostGetDevicePointer 3020,
        "cudaMemGetInfo" => in_context cuMemGetInfo 3020,
        "cudaMemcpy" => in_context cuMemcpy 4000,
        "cudaMemset" => in_context cuMemsetD8 3020,
        "cudaMemsetAsync" => in_context cuMemsetD8Async 3020,
        "cudaGetMipmappedArrayLevel" => in_context cuMipmappedArrayGetLevel 5000,
        // Pools
        "cudaMallocAsync" => in_context cuMemAllocAsync 11020,
        "cudaMallocFromPoolAsync" => in_context cuMemAllocFromPoolAsync 11020,
        "cudaFreeAsync" => in_context cuMemFreeAsync 11020,
        "cudaDeviceGetDefaultMemPool" => driver cuDeviceGetDefaultMemPool 11020,
        "cudaDeviceGetMemPool" => driver cuDeviceGetMemPool 11020,
        "cudaDeviceSetMemPool" => driver cuDeviceSetMemPool 11020,
        "cudaMemGetDefaultMemPool" => driver cuMemGetDefaultMemPool 13000,
        "cudaMemGetMemPool" => driver cuMemGetMemPool 13000,
        "cudaMemSetMemPool" => driver cuMemSetMemPool 13000,
        "cudaMemPoolCreate" => driver cuMemPoolCreate 11020,
        "cudaMemPoolDestroy" => driver cuMemPoolDestroy 11020,
        "cudaMemPoolTrimTo" => driver cuMemPoolTrimTo 11020,
        "cudaMemPoolGetAttribute" => driver cuMemPoolGetAttribute 11020,
        "cudaMemPoolSetAttribute" => driver cuMemPoolSetAttribute 11020,
        // Sharing
        "cudaIpcGetMemHandle" => in_context cuIpcGetMemHandle 4010,
        "cudaIpcCloseMemHandle" => in_context cuIpcCloseMemHandle 4010,
        "cudaIpcGetEventHandle" => in_context cuIpcGetEventHandle 4010,
        "cudaIpcOpenEventHandle" => in_context cuEventCreate 2000,
        "cudaMemPoolExportToShareableHandle" => driver cuMemPoolExportToShareableHandle 11020,
        "cudaMemPoolImportFromShareableHandle" => driver cuMemPoolImportFromShareableHandle 11020,
        "cudaMemPoolExportPointer" => driver cuMemPoolExportPointer 11020,
        "cudaMemPoolImportPointer" => driver cuMemPoolImportPointer 11020,
        "cudaImportExternalMemory" => in_context cuImportExternalMemory 10000,
        "cudaDestroyExternalMemory" => in_context cuDestroyExternalMemory 10000,
        "cudaExternalMemoryGetMappedBuffer" => in_context cuExternalMemoryGetMappedBuffer 10000,
        // Streams and events
        "cudaStreamCreateWithPriority" => in_context cuStreamCreateWithPriority 5050,
        "cudaStreamCreateWithFlags" => in_context cuStreamCreate 2000,
        "cudaStreamDestroy" => driver cuStreamDestroy 4000,
        "cudaStreamGetPriority" => in_context cuStreamGetPriority 5050,
        "cudaStreamGetFlags" => in_context cuStreamGetFlags 5050,
        "cudaStreamGetId" => in_context cuStreamGetId 12000,
        "cudaStreamGetDevice" => in_context cuStreamGetDevice 12080,
        "cudaStreamQuery" => in_context cuStreamQuery 2000,
        "cudaStreamSynchronize" => in_context cuStreamSynchronize 2000,
        "cudaStreamWaitEvent" => in_context cuStreamWaitEvent 3020,
        "cudaLaunchHostFunc" => in_context cuLaunchHostFunc 10000,
        "cudaThreadExchangeStreamCaptureMode" => driver cuThreadExchangeStreamCaptureMode 10010,
        "cudaStreamBeginCapture" => in_context cuStreamBeginCapture 10010,
        "cudaStreamEndCapture" => in_context cuStreamEndCapture 10000,
        "cudaStreamIsCapturing" => in_context cuStreamIsCapturing 10000,
        "cudaStreamGetCaptureInfo_v2" => in_context cuStreamGetCaptureInfo 11030,
        "cudaStreamGetCaptureInfo_v3" => in_context cuStreamGetCaptureInfo 12030,
        "cudaEventCreateWithFlags" => in_context cuEventCreate 2000,
        "cudaEventDestroy" => driver cuEventDestroy 4000,
        "cudaEventRecord" => in_context cuEventRecord 2000,
        "cudaEventRecordWithFlags" => in_context cuEventRecordWithFlags 11010,
        "cudaEventQuery" => driver cuEventQuery 2000,
        "cudaEventSynchronize" => driver cuEventSynchronize 2000,
        "cudaEventElapsedTime" => driver cuEventElapsedTime 2000,
        // Graphs
        "cudaGraphCreate" => in_context cuGraphCreate 10000,
        "cudaGraphDestroy" => driver cuGraphDestroy 10000,
        "cudaGraphClone" => driver cuGraphClone 10000,
        "cudaGraphAddEmptyNode" => driver cuGraphAddEmptyNode 10000,
        "cudaGraphAddMemAllocNode" => driver cuGraphAddMemAllocNode 11040,
        "cudaGraphAddMemFreeNode" => driver cuGraphAddMemFreeNode 11040,
        "cudaGraphAddChildGraphNode" => driver cuGraphAddChildGraphNode 10000,
        "cudaGraphAddNode_v2" => driver cuGraphAddNode 12030,
        "cudaGraphAddDependencies_v2" => driver cuGraphAddDependencies 12030,
        "cudaGraphGetEdges_v2" => driver cuGraphGetEdges 12030,
        "cudaGraphNodeGetDependencies_v2" => driver cuGraphNodeGetDependencies 12030,
        "cudaGraphGetNodes" => driver cuGraphGetNodes 10000,
        "cudaGraphNodeGetType" => driver cuGraphNodeGetType 10000,
        "cudaGraphMemAllocNodeGetParams" => driver cuGraphMemAllocNodeGetParams 11040,
        "cudaGraphMemFreeNodeGetParams" => driver cuGraphMemFreeNodeGetParams 11040,
        "cudaGraphChildGraphNodeGetGraph" => driver cuGraphChildGraphNodeGetGraph 10000,
        "cudaGraphInstantiate" => in_context cuGraphInstantiateWithFlags 11040,
        "cudaGraphInstantiateWithFlags" => in_context cuGraphInstantiateWithFlags 11040,
        "cudaGraphInstantiateWithParams" => in_context cuGraphInstantiateWithParams 12000,
        "cudaGraphUpload" => in_context cuGraphUpload 11010,
        "cudaGraphLaunch" => in_context cuGraphLaunch 10000,
        "cudaGraphExecDestroy" => driver cuGraphExecDestroy 10000,
        "cudaDeviceGraphMemTrim" => driver cuDeviceGraphMemTrim 11040,
        "cudaDeviceGetGraphMemAttribute" => driver cuDeviceGetGraphMemAttribute 11040,
        "cudaDeviceSetGraphMemAttribute" => driver cuDeviceSetGraphMemAttribute 11040,
        // With edge data from CUDA 13 on
        "cudaStreamGetCaptureInfo" => in_context cuStreamGetCaptureInfo 10010 12030,
        "cudaGraphAddNode" => driver cuGraphAddNode 12020 12030,
        "cudaGraphAddDependencies" => driver cuGraphAddDependencies 10000 12030,
        "cudaGraphGetEdges" => driver cuGraphGetEdges 10000 12030,
        "cudaGraphNodeGetDependencies" => driver cuGraphNodeGetDependencies 10000 12030,
    };
    [with_default_flags, unchanged].concat()
}
