//! Allocates known amounts through cudarc's safe interface, for the tests.

use cudarc::driver::{CudaContext, DriverError};

const MIB: usize = 1 << 20;

fn main() -> Result<(), DriverError> {
    let stream = CudaContext::new(0)?.default_stream();
    let kept = stream.alloc_zeros::<u8>(24 * MIB)?;
    drop(stream.alloc_zeros::<f32>(10 * MIB)?);
    drop(kept);
    Ok(())
}
