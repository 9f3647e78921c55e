//! What a binary's file name says about it.

/// Libraries that only pass a request on to the allocator or the driver. `top --by library` looks
/// past them, for the one that asked.
const CONDUITS: &[&str] = &[
    "libc.so",
    "libc-2.",
    "ld-linux",
    "ld-2.",
    "libpthread",
    "libdl.so",
    "libdl-2.",
    "libm.so",
    "librt.so",
    "libgcc_s",
    "libstdc++",
    "libc++",
    "libjemalloc",
    "libtcmalloc",
    "libmimalloc",
    "libcuda.so",
    "libcudart",
    "libmemhook",
    "libffi",
    "libasan",
    "liblsan",
    "libtsan",
    "libclang_rt.",
];

/// Longer prefixes come first.
const PRODUCTS: &[(&str, &str)] = &[
    ("libtorch", "PyTorch"),
    ("libc10", "PyTorch"),
    ("libtensorflow", "TensorFlow"),
    ("_pywrap_tensorflow", "TensorFlow"),
    ("xla_", "XLA"),
    ("libjax", "XLA"),
    ("_jax", "XLA"),
    ("libarrow", "Arrow"),
    ("libcublas", "cuBLAS"),
    ("libcudnn", "cuDNN"),
    ("libcufft", "cuFFT"),
    ("libcurand", "cuRAND"),
    ("libcusolver", "cuSOLVER"),
    ("libcusparse", "cuSPARSE"),
    ("libnccl", "NCCL"),
    ("libnvinfer", "TensorRT"),
    ("libnvrtc", "NVRTC"),
    ("libggml", "ggml"),
    ("libonnxruntime", "ONNX Runtime"),
    ("_multiarray_umath", "NumPy"),
];

pub fn is_conduit(file_name: &str) -> bool {
    CONDUITS.iter().any(|prefix| file_name.starts_with(prefix))
}

pub fn is_interpreter(file_name: &str) -> bool {
    let version = file_name.strip_prefix("lib").unwrap_or(file_name).strip_prefix("python");
    version.is_some_and(|version| {
        version.is_empty() || version.starts_with(|c: char| c.is_ascii_digit())
    })
}

/// The name under which users know it, if it is a well-known one.
pub fn product(file_name: &str) -> Option<&'static str> {
    let known = PRODUCTS
        .iter()
        .find(|(prefix, _)| file_name.starts_with(prefix))
        .map(|(_, product)| *product);
    known.or(is_interpreter(file_name).then_some("Python"))
}
