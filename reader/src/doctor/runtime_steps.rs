//! The runtime's calls, through whichever libcudart the loader finds.

use super::Report;
use super::driver_steps::taking;
use super::step::{Refusal, STEP_BYTES};
use libloading::Library;
use memhook_format::record::Layer;

const LIBRARY_NAMES: [&str; 4] =
    ["libcudart.so", "libcudart.so.13", "libcudart.so.12", "libcudart.so.11.0"];
/// The driver is too old for this runtime or this call, or the device cannot do it.
const UNSUPPORTED: [i32; 5] = [35, 36, 801, 803, 804];
/// Each call that allocates, its third argument, the call that frees, and the layer.
const STEPS: [(&str, usize, &str, Layer); 4] = [
    ("cudaMalloc", 0, "cudaFree", Layer::Driver),
    ("cudaMallocManaged", 1, "cudaFree", Layer::Managed),
    ("cudaMallocHost", 0, "cudaFreeHost", Layer::Pinned),
    ("cudaMallocAsync", 0, "cudaFreeAsync", Layer::Driver),
];

pub fn run(report: &mut Report) {
    // SAFETY: NVIDIA's library is safe to load.
    let Some(library) = LIBRARY_NAMES.iter().find_map(|&name| unsafe { Library::new(name) }.ok())
    else {
        return report.absences.push(
            "libcudart is not on the library path, so the runtime's calls are not checked.".into(),
        );
    };
    // SAFETY: all these functions take up to three integers or pointers, as given below.
    let call = |name: &str, [first, second, third]: [usize; 3]| unsafe {
        let function = library
            .get::<unsafe extern "C" fn(usize, usize, usize) -> i32>(name)
            .map_err(|_| Refusal::Unsupported(format!("this runtime has no {name}")))?;
        match function(first, second, third) {
            0 => Ok(()),
            status if UNSUPPORTED.contains(&status) => {
                Err(Refusal::Unsupported(format!("CUDA error {status}")))
            }
            status => Err(Refusal::Failed(format!("CUDA error {status}"))),
        }
    };
    // The first call sets the runtime up, which takes memory too.
    _ = call("cudaFree", [0; 3]);
    for (allocate, third, free, layer) in STEPS {
        report.step(allocate, layer, || {
            let mut block = 0usize;
            let ((), taken) =
                taking(|| call(allocate, [&raw mut block as usize, STEP_BYTES, third]))?;
            call(free, [block, 0, 0])
                .map(|()| (STEP_BYTES, taken.filter(|_| layer == Layer::Driver)))
        });
    }
    // The runtime has handlers that run at exit.
    std::mem::forget(library);
}
