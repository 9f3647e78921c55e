//! Each kind of driver call, through cudarc.
//!
//! SAFETY, for the blocks of this file: the driver is loaded, each call has its documented
//! arguments, and nothing is used after the call that ends it.

use super::Report;
use super::step::{Measured, Refusal, STEP_BYTES, map_pages};
use cudarc::driver::sys::*;
use memhook_format::record::Layer;
use std::mem::MaybeUninit;
use std::ptr::null_mut;

const ON_DEVICE_0: CUmemLocation =
    CUmemLocation { type_: CUmemLocationType::CU_MEM_LOCATION_TYPE_DEVICE, id: 0 };
const ROW_COUNT: usize = 4096;

fn ok(status: CUresult) -> Result<(), Refusal> {
    match status {
        CUresult::CUDA_SUCCESS => Ok(()),
        CUresult::CUDA_ERROR_NOT_SUPPORTED => Err(Refusal::Unsupported(format!("{status:?}"))),
        _ => Err(Refusal::Failed(format!("{status:?}"))),
    }
}

/// cudarc panics at a call that an old driver lacks.
fn need(function: &str) -> Result<(), Refusal> {
    // SAFETY: the driver is loaded, and the symbol is not used.
    let found = unsafe { culib().get::<*const ()>(function) };
    found.map(drop).map_err(|_| Refusal::Unsupported(format!("this driver has no {function}")))
}

/// The value that a call stores through the pointer that it is given.
fn made<T>(call: impl FnOnce(*mut T) -> CUresult) -> Result<T, Refusal> {
    let mut value = MaybeUninit::uninit();
    // SAFETY: a call that succeeds has stored it.
    ok(call(value.as_mut_ptr())).map(|()| unsafe { value.assume_init() })
}

/// Runs `allocate`, and also gives how far the device's free memory fell.
pub fn taking<T>(
    allocate: impl FnOnce() -> Result<T, Refusal>,
) -> Result<(T, Option<usize>), Refusal> {
    // SAFETY: see the top of the file.
    let free_bytes = || made(|free| unsafe { cuMemGetInfo_v2(free, &mut 0) });
    let before = free_bytes()?;
    let block = allocate()?;
    Ok((block, Some(before.saturating_sub(free_bytes()?))))
}

/// Makes the first GPU's primary context current, and gives its name.
pub fn open_gpu() -> Result<String, Refusal> {
    let mut name = [0u8; 128];
    // SAFETY: see the top of the file.
    unsafe {
        is_culib_present()
            .then_some(())
            .ok_or(Refusal::Unsupported("libcuda cannot be loaded".into()))?;
        ok(cuInit(0))?;
        ok(cuCtxSetCurrent(made(|out| cuDevicePrimaryCtxRetain(out, 0))?))?;
        ok(cuDeviceGetName(name.as_mut_ptr().cast(), name.len() as i32 - 1, 0))?;
    }
    Ok(String::from_utf8_lossy(name.split(|&byte| byte == 0).next().unwrap_or_default()).into())
}

pub fn run(report: &mut Report) {
    // SAFETY: see the top of the file.
    unsafe {
        report.step("cuMemAlloc", Layer::Driver, || {
            let (block, taken) = taking(|| made(|out| cuMemAlloc_v2(out, STEP_BYTES + 1)))?;
            ok(cuMemFree_v2(block)).map(|()| (STEP_BYTES + 1, taken))
        });
        report.step("cuMemAllocPitch", Layer::Driver, || {
            let mut pitch = 0;
            let (block, taken) =
                taking(|| made(|out| cuMemAllocPitch_v2(out, &mut pitch, 16_001, ROW_COUNT, 4)))?;
            ok(cuMemFree_v2(block)).map(|()| (pitch * ROW_COUNT, taken))
        });
        report.step("cuMemAllocManaged", Layer::Managed, || {
            ok(cuMemFree_v2(made(|out| cuMemAllocManaged(out, STEP_BYTES, 1))?))
                .map(|()| (STEP_BYTES, None))
        });
        report.step("cuMemHostAlloc", Layer::Pinned, || {
            ok(cuMemFreeHost(made(|out| cuMemHostAlloc(out, STEP_BYTES, 0))?))
                .map(|()| (STEP_BYTES, None))
        });
        report.step("cuMemHostRegister", Layer::Pinned, || {
            let mut pages = map_pages()?;
            ok(cuMemHostRegister_v2(pages.as_mut_ptr().cast(), STEP_BYTES, 0))?;
            ok(cuMemHostUnregister(pages.as_mut_ptr().cast())).map(|()| (STEP_BYTES, None))
        });
        report.step("cuMemAllocAsync", Layer::Driver, || {
            need("cuMemAllocAsync")?;
            ordered(|out| cuMemAllocAsync(out, STEP_BYTES, null_mut()))
        });
        report.step("cuMemAllocFromPoolAsync", Layer::Driver, || {
            need("cuMemPoolCreate")?;
            let properties = CUmemPoolProps {
                allocType: CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED,
                handleTypes: CUmemAllocationHandleType::CU_MEM_HANDLE_TYPE_NONE,
                location: ON_DEVICE_0,
                win32SecurityAttributes: null_mut(),
                reserved: [0; 64],
            };
            let pool = made(|out| cuMemPoolCreate(out, &properties))?;
            let measured =
                ordered(|out| cuMemAllocFromPoolAsync(out, STEP_BYTES, pool, null_mut()));
            ok(cuMemPoolDestroy(pool)).and(measured)
        });
        report.step("cuArrayCreate", Layer::Driver, || {
            let format = CUarray_format::CU_AD_FORMAT_FLOAT;
            let shape = CUDA_ARRAY_DESCRIPTOR {
                Width: STEP_BYTES / 4 / ROW_COUNT,
                Height: ROW_COUNT,
                Format: format,
                NumChannels: 1,
            };
            let (array, taken) = taking(|| made(|out| cuArrayCreate_v2(out, &shape)))?;
            ok(cuArrayDestroy(array)).map(|()| (STEP_BYTES, taken))
        });
        report.step("cuMemCreate", Layer::Driver, virtual_memory);
        report.step("cuGraphLaunch", Layer::Driver, graph);
        report.step("cuCtxDestroy", Layer::Driver, || {
            let context = made(|out| cuCtxCreate_v2(out, 0, 0))?;
            let allocated = taking(|| made(|out| cuMemAlloc_v2(out, STEP_BYTES)));
            ok(cuCtxDestroy_v2(context)).and(allocated).map(|(_, taken)| (STEP_BYTES, taken))
        });
    }
}

fn ordered(allocate: impl FnOnce(*mut CUdeviceptr) -> CUresult) -> Measured {
    let (block, taken) = taking(|| made(allocate))?;
    // SAFETY: see the top of the file.
    unsafe { ok(cuMemFreeAsync(block, null_mut())).and(ok(cuStreamSynchronize(null_mut()))) }
        .map(|()| (STEP_BYTES, taken))
}

/// The handle is released while it is mapped, as llama.cpp does.
fn virtual_memory() -> Measured {
    need("cuMemCreate")?;
    // SAFETY: see the top of the file.
    unsafe {
        let properties = CUmemAllocationProp {
            type_: CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED,
            requestedHandleTypes: CUmemAllocationHandleType::CU_MEM_HANDLE_TYPE_NONE,
            location: ON_DEVICE_0,
            win32HandleMetaData: null_mut(),
            allocFlags: std::mem::zeroed(),
        };
        let (handle, taken) = taking(|| made(|out| cuMemCreate(out, STEP_BYTES, &properties, 0)))?;
        let address = made(|out| cuMemAddressReserve(out, STEP_BYTES, 0, 0, 0))?;
        ok(cuMemMap(address, STEP_BYTES, 0, handle, 0))?;
        ok(cuMemRelease(handle))?;
        ok(cuMemUnmap(address, STEP_BYTES))?;
        ok(cuMemAddressFree(address, STEP_BYTES)).map(|()| (STEP_BYTES, taken))
    }
}

/// One capture and two launches, in the mode that tolerates the fewest calls from a hook.
fn graph() -> Measured {
    need("cuGraphInstantiateWithFlags")?;
    // SAFETY: see the top of the file.
    unsafe {
        let stream = made(|out| cuStreamCreate(out, 1))?;
        ok(cuStreamBeginCapture_v2(stream, CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_GLOBAL))?;
        let captured = made(|out| cuMemAllocAsync(out, STEP_BYTES, stream))
            .and_then(|block| ok(cuMemFreeAsync(block, stream)));
        let graph = captured.and(made(|out| cuStreamEndCapture(stream, out)))?;
        let executable = made(|out| cuGraphInstantiateWithFlags(out, graph, 0))?;
        (0..2).try_for_each(|_| ok(cuGraphLaunch(executable, stream)))?;
        ok(cuStreamSynchronize(stream))?;
        ok(cuGraphExecDestroy(executable)).map(|()| (2 * STEP_BYTES, None))
    }
}
