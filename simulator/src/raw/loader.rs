//! The dynamic loader: its audit interface, a facade's table, and other libraries' functions.

use crate::facade::{self, layout};
use crate::status::{Error, Result};
use std::ffi::{CStr, CString, OsStr, c_char};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

#[unsafe(no_mangle)]
extern "C" fn la_version(_loader_version: u32) -> u32 {
    1
}

/// The loader asks this about each name, and about each path that it is going to try.
#[unsafe(no_mangle)]
extern "C" fn la_objsearch(name: *const c_char, _cookie: usize, _origin: u32) -> *const c_char {
    // SAFETY: the loader passes a C string.
    let path = Path::new(OsStr::from_bytes(unsafe { CStr::from_ptr(name) }.to_bytes()));
    facade::stand_in_for(path).map_or(name, |stand_in| c_string(&stand_in).into_raw())
}

#[used]
#[unsafe(link_section = ".init_array")]
static AT_LOAD: extern "C" fn() = facade::bind;

#[used]
#[unsafe(link_section = ".fini_array")]
static AT_END: extern "C" fn() = crate::driver::write_ledger;

fn c_string(path: &Path) -> CString {
    CString::new(path.as_os_str().as_bytes()).expect("a path holds no zero")
}

pub fn own_path() -> PathBuf {
    // SAFETY: zeros are a valid result, and an address in a loaded library has a file's name.
    unsafe {
        let mut about: libc::Dl_info = std::mem::zeroed();
        assert_ne!(libc::dladdr(own_path as *const _, &mut about), 0);
        OsStr::from_bytes(CStr::from_ptr(about.dli_fname).to_bytes()).into()
    }
}

pub fn map_library(path: &Path) -> std::io::Result<memmap2::Mmap> {
    // SAFETY: it is only read, and an installed library does not change meanwhile.
    unsafe { memmap2::Mmap::map(&std::fs::File::open(path)?) }
}

fn symbol(library: &CStr, flags: i32, name: &CStr) -> Option<usize> {
    // SAFETY: two C strings. The library is never closed.
    unsafe {
        let handle = Some(libc::dlopen(library.as_ptr(), flags)).filter(|it| !it.is_null())?;
        Some(libc::dlsym(handle, name.as_ptr()) as usize).filter(|&address| address != 0)
    }
}

/// Points each stub of a loaded facade at what `choose` gives for its symbol and its own address.
/// The others call `missing` with their symbol.
pub fn bind_facade(
    path: &Path,
    mut choose: impl FnMut(&'static str, usize) -> Option<usize>,
    missing: extern "C" fn(super::pointer::Ptr<u8>) -> usize,
) {
    let flags = libc::RTLD_LAZY | libc::RTLD_NOLOAD;
    let table = symbol(&c_string(path), flags, layout::TABLE_SYMBOL).expect("its facade is loaded");
    // SAFETY: the table and the stubs are as `layout` describes them, and are never unloaded. No
    // stub can be called before this library's constructor has returned.
    unsafe {
        let word = |index: usize| (table as *mut usize).add(index);
        let first_stub = table - *word(layout::DISTANCE_TO_STUBS);
        *word(layout::MISSING) = missing as usize;
        for index in 0..*word(layout::COUNT) {
            let stub = first_stub + index * layout::STUB_BYTES;
            let name = CStr::from_ptr((stub + layout::NAME_OFFSET) as _).to_str().unwrap_or("");
            *word(layout::FIRST_TARGET + index) =
                choose(name, stub).unwrap_or(stub + layout::REFUSAL_OFFSET);
        }
    }
}

/// A function of the driver, as the runtime calls it.
#[derive(Clone, Copy)]
pub struct DriverFunction(pub usize);

impl DriverFunction {
    /// Like NVIDIA's runtime, ours links no driver.
    pub fn exported(name: &CStr) -> Option<Self> {
        symbol(c"libcuda.so.1", libc::RTLD_NOW, name).map(Self)
    }

    /// The arguments are the program's own, or the addresses of the caller's variables.
    pub fn call<const N: usize>(self, given: [usize; N]) -> Result {
        let mut all = [0; 11];
        all[..N].copy_from_slice(&given);
        let [a, b, c, d, e, f, g, h, i, j, k] = all;
        type Word = usize;
        type Any =
            extern "C" fn(Word, Word, Word, Word, Word, Word, Word, Word, Word, Word, Word) -> u32;
        // SAFETY: it takes integers and pointers, and ignores those beyond its own.
        let function = unsafe { std::mem::transmute::<usize, Any>(self.0) };
        match function(a, b, c, d, e, f, g, h, i, j, k) {
            0 => Ok(()),
            code => Err(Error(code)),
        }
    }

    /// For `(pointer, 64 bytes by value, flags)`.
    pub fn call_with_handle(self, first: usize, handle: Opaque<64>, flags: u32) -> Result {
        type Open = extern "C" fn(usize, Opaque<64>, u32) -> u32;
        // SAFETY: the caller has asked for a function of this signature.
        match unsafe { std::mem::transmute::<usize, Open>(self.0) }(first, handle, flags) {
            0 => Ok(()),
            code => Err(Error(code)),
        }
    }
}

/// A structure of bytes that is passed by value.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Opaque<const BYTES: usize>(pub [u8; BYTES]);

impl<const BYTES: usize> Opaque<BYTES> {
    pub fn words<const COUNT: usize>(self) -> [usize; COUNT] {
        std::array::from_fn(|index| usize::from_ne_bytes(self.0.as_chunks().0[index]))
    }
}
