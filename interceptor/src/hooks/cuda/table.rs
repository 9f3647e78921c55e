//! Every hooked CUDA function. The unsuffixed `cuMemAlloc`, `cuMemFree` and kin are 32-bit forms
//! from before CUDA 3.2, and are left alone.

use super::{Hook, arrays, contexts, graphs, lookup, memory, pools, virtual_memory};
use crate::hooks::routes::{Routes, c_string};
use crate::raw::call::{Call, Outcome, intercept};

/// Each row: the base name, then a suffix and its first version for each symbol, then the handler.
macro_rules! cuda_hooks {
    ($($base:literal $([$suffix:literal $since:literal])* => $handler:path,)*) => {
        static HOOKS: &[&Hook] = &[$($({
            static HOOK: Hook = Hook {
                routes: Routes::new(c_string(concat!($base, $suffix, "\0"))),
                base_name: $base,
                since: $since,
                handler: $handler,
            };

            extern "C-unwind" fn exported(call: Call) -> Outcome {
                HOOK.through_export(call)
            }
            intercept!(concat!($base, $suffix), exported);
            &HOOK
        },)*)*];
    };
}

pub fn hooks() -> impl Iterator<Item = &'static Hook> {
    HOOKS.iter().copied()
}

cuda_hooks! {
    "cuGetProcAddress" ["" 11030] ["_v2" 12000] => lookup::get_proc_address,
    "cudaGetDriverEntryPoint" ["" 0] ["_ptsz" 0] => lookup::get_entry_point,
    "cudaGetDriverEntryPointByVersion" ["" 0] ["_ptsz" 0] => lookup::get_entry_point_by_version,

    "cuMemAlloc" ["_v2" 3020] => memory::allocate,
    "cudaMalloc" ["" 0] => memory::allocate,
    "cuMemAllocPitch" ["_v2" 3020] => memory::allocate_pitched,
    "cudaMallocPitch" ["" 0] => memory::allocate_pitched,
    "cudaMalloc3D" ["" 0] => memory::allocate_3d,
    "cuMemAllocManaged" ["" 6000] => memory::allocate_managed,
    "cudaMallocManaged" ["" 0] => memory::allocate_managed,
    "cuMemAllocHost" ["_v2" 3020] => memory::allocate_pinned,
    "cuMemHostAlloc" ["" 2020] => memory::allocate_pinned,
    "cudaMallocHost" ["" 0] => memory::allocate_pinned,
    "cudaHostAlloc" ["" 0] => memory::allocate_pinned,
    "cuMemFree" ["_v2" 3020] => memory::free,
    "cudaFree" ["" 0] => memory::free,
    "cuMemFreeHost" ["" 2000] => memory::free,
    "cudaFreeHost" ["" 0] => memory::free,
    "cuMemHostRegister" ["" 4000] ["_v2" 6050] => memory::register,
    "cudaHostRegister" ["" 0] => memory::register,
    "cuMemHostUnregister" ["" 4000] => memory::unregister,
    "cudaHostUnregister" ["" 0] => memory::unregister,

    "cuIpcOpenMemHandle" ["" 4010] ["_v2" 11000] => memory::open_ipc,
    "cudaIpcOpenMemHandle" ["" 0] => memory::open_ipc,
    "cuIpcCloseMemHandle" ["" 4010] => memory::free,
    "cudaIpcCloseMemHandle" ["" 0] => memory::free,
    "cuMemPoolImportPointer" ["" 11020] => memory::import,
    "cudaMemPoolImportPointer" ["" 0] => memory::import,
    "cuExternalMemoryGetMappedBuffer" ["" 10000] => memory::import,
    "cudaExternalMemoryGetMappedBuffer" ["" 0] => memory::import,

    "cuMemAllocAsync" ["" 11020] ["_ptsz" 11020] => pools::allocate_on_stream,
    "cudaMallocAsync" ["" 0] ["_ptsz" 0] => pools::allocate_on_stream,
    "cuMemAllocFromPoolAsync" ["" 11020] ["_ptsz" 11020] => pools::allocate_from_pool,
    "cudaMallocFromPoolAsync" ["" 0] ["_ptsz" 0] => pools::allocate_from_pool,
    "cuMemFreeAsync" ["" 11020] ["_ptsz" 11020] => pools::free_on_stream,
    "cudaFreeAsync" ["" 0] ["_ptsz" 0] => pools::free_on_stream,
    "cuMemPoolCreate" ["" 11020] => pools::create,
    "cudaMemPoolCreate" ["" 0] => pools::create,
    "cuMemPoolDestroy" ["" 11020] => pools::destroy,
    "cudaMemPoolDestroy" ["" 0] => pools::destroy,
    "cuMemPoolTrimTo" ["" 11020] => pools::trim,
    "cudaMemPoolTrimTo" ["" 0] => pools::trim,
    "cuDeviceGetDefaultMemPool" ["" 11020] => pools::get_for_device,
    "cuDeviceGetMemPool" ["" 11020] => pools::get_for_device,
    "cudaDeviceGetDefaultMemPool" ["" 0] => pools::get_for_device,
    "cudaDeviceGetMemPool" ["" 0] => pools::get_for_device,
    "cuMemGetDefaultMemPool" ["" 13000] => pools::get_for_location,
    "cuMemGetMemPool" ["" 13000] => pools::get_for_location,

    "cuMemCreate" ["" 10020] => virtual_memory::create,
    "cuMemRetainAllocationHandle" ["" 11000] => virtual_memory::retain,
    "cuMemRelease" ["" 10020] => virtual_memory::release,
    "cuMemMap" ["" 10020] => virtual_memory::map,
    "cuMemUnmap" ["" 10020] => virtual_memory::unmap,
    "cuMemMapArrayAsync" ["" 11010] ["_ptsz" 11010] => virtual_memory::map_arrays,
    "cuMemImportFromShareableHandle" ["" 10020] => virtual_memory::import,
    "cuMulticastCreate" ["" 12010] => virtual_memory::import,

    "cuArrayCreate" ["_v2" 3020] => arrays::create,
    "cuArray3DCreate" ["_v2" 3020] => arrays::create_3d,
    "cuMipmappedArrayCreate" ["" 5000] => arrays::create_mipmapped,
    "cudaMallocArray" ["" 0] => arrays::runtime_create,
    "cudaMalloc3DArray" ["" 0] => arrays::runtime_create_3d,
    "cudaMallocMipmappedArray" ["" 0] => arrays::runtime_create_mipmapped,
    "cuExternalMemoryGetMappedMipmappedArray" ["" 10000] => arrays::import,
    "cudaExternalMemoryGetMappedMipmappedArray" ["" 0] => arrays::import,
    "cuArrayDestroy" ["" 2000] => arrays::destroy,
    "cuMipmappedArrayDestroy" ["" 5000] => arrays::destroy,
    "cudaFreeArray" ["" 0] => arrays::destroy,
    "cudaFreeMipmappedArray" ["" 0] => arrays::destroy,

    "cuGraphInstantiate" ["" 10000] ["_v2" 11000] => graphs::instantiate,
    "cuGraphInstantiateWithFlags" ["" 11040] => graphs::instantiate,
    "cuGraphInstantiateWithParams" ["" 12000] ["_ptsz" 12000] => graphs::instantiate,
    "cuGraphExecUpdate" ["" 10020] ["_v2" 12000] => graphs::update,
    "cuGraphLaunch" ["" 10000] ["_ptsz" 10000] => graphs::launch,
    "cuGraphExecDestroy" ["" 10000] => graphs::destroy,

    "cuCtxCreate" ["_v2" 3020] ["_v3" 11040] ["_v4" 12050] => contexts::create,
    "cuCtxAttach" ["" 2000] => contexts::attach,
    "cuCtxDetach" ["" 2000] => contexts::detach,
    "cuCtxDestroy" ["" 2000] ["_v2" 4000] => contexts::destroy,
    "cuDevicePrimaryCtxRetain" ["" 7000] => contexts::retain_primary,
    "cuDevicePrimaryCtxReset" ["" 7000] ["_v2" 11000] => contexts::reset_primary,
    "cuDevicePrimaryCtxRelease" ["" 7000] ["_v2" 11000] => contexts::release_primary,
    "cuGreenCtxDestroy" ["" 12040] => contexts::destroy_green,
    "cuGreenCtxCreate" ["" 12040] => contexts::create_green,
    "cudaDeviceReset" ["" 0] => contexts::runtime_reset,
}
