//! zstd, in memory that we provide, since it would otherwise call malloc.

use super::memory::Mapping;

const LEVEL: i32 = 1;

pub struct Compressor {
    /// The address of zstd's context, which is never freed.
    context: usize,
    output: &'static mut [u8],
    output_bytes: usize,
}

impl Compressor {
    pub fn new(max_input_bytes: usize) -> Option<Self> {
        // SAFETY: plain arithmetic. Smaller inputs have other parameters, hence the factor.
        let context_bytes = 2 * unsafe {
            zstd_sys::ZSTD_estimateCCtxSize_usingCParams(zstd_sys::ZSTD_getCParams(
                LEVEL,
                max_input_bytes as u64,
                0,
            ))
        };
        let context_bytes = context_bytes.next_multiple_of(64);
        let memory = Box::leak(Box::new(Mapping::anonymous(context_bytes + max_input_bytes).ok()?));
        let (workspace, output) = memory.bytes_mut().split_at_mut(context_bytes);
        // SAFETY: the workspace is aligned, unused, and lives for ever.
        let context =
            unsafe { zstd_sys::ZSTD_initStaticCCtx(workspace.as_mut_ptr().cast(), context_bytes) };
        (!context.is_null()).then_some(Self { context: context as usize, output, output_bytes: 0 })
    }

    /// The size of the output, or `None` if it would be larger than any input.
    pub fn compress(&mut self, input: &[u8]) -> Option<usize> {
        // SAFETY: our own context and two separate buffers, with their lengths.
        let result = unsafe {
            zstd_sys::ZSTD_compressCCtx(
                self.context as *mut _,
                self.output.as_mut_ptr().cast(),
                self.output.len(),
                input.as_ptr().cast(),
                input.len(),
                LEVEL,
            )
        };
        // Errors are the largest numbers.
        self.output_bytes = Some(result).filter(|&bytes| bytes <= self.output.len())?;
        Some(result)
    }

    pub fn output(&self) -> &[u8] {
        &self.output[..self.output_bytes]
    }
}
