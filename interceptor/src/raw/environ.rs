//! The environment, without `getenv` and `setenv`: shells define their own, and `setenv` allocates.

use super::process;
use std::ffi::{CStr, CString, c_char};

unsafe extern "C" {
    static mut environ: *const *const c_char;
}

fn entries() -> Option<impl Iterator<Item = &'static CStr>> {
    // SAFETY: a list of C strings that ends in null. It is only read while the process starts.
    unsafe {
        let list = environ;
        let pointers =
            (0..).map(move |index| *list.add(index)).take_while(|entry| !entry.is_null());
        (!list.is_null()).then(|| pointers.map(|entry| CStr::from_ptr(entry)))
    }
}

fn value_in<'a>(entry: &'a [u8], name: &str) -> Option<&'a [u8]> {
    entry.strip_prefix(name.as_bytes())?.strip_prefix(b"=")
}

/// A variable's value, unless it is unset or empty.
pub fn get(name: &str) -> Option<Vec<u8>> {
    let value = match entries() {
        Some(mut entries) => entries.find_map(|entry| value_in(entry.to_bytes(), name))?.to_vec(),
        // The C library has not started yet.
        None => {
            let block = super::file::read_all(c"/proc/self/environ", 1 << 20)?;
            block.split(|&byte| byte == 0).find_map(|entry| value_in(entry, name))?.to_vec()
        }
    };
    (!value.is_empty()).then_some(value)
}

/// Some language runtimes look for it behind the end of the list, where the kernel put it.
fn auxiliary_vector() -> Vec<u64> {
    let errno = process::errno();
    // SAFETY: takes any number, and gives 0 for one that is not there.
    let entries = (1..64).map(|kind| [kind, unsafe { libc::getauxval(kind) }]);
    let words = entries.filter(|&[_, value]| value != 0).flatten().chain([0, 0]).collect();
    process::set_errno(errno);
    words
}

/// Sets variables by replacing the whole list. Only for start-up, before the program reads it.
pub fn set(variables: &[(&str, &[u8])]) {
    let is_replaced =
        |entry: &CStr| variables.iter().any(|(name, _)| value_in(entry.to_bytes(), name).is_some());
    let kept =
        entries().into_iter().flatten().filter(|entry| !is_replaced(entry)).map(CStr::as_ptr);
    let added = variables
        .iter()
        .filter_map(|(name, value)| CString::new([name.as_bytes(), b"=", value].concat()).ok())
        .map(|entry| entry.into_raw().cast_const());
    let auxiliary = auxiliary_vector().into_iter().map(|word| word as *const c_char);
    let list: Vec<_> = kept.chain(added).chain([std::ptr::null()]).chain(auxiliary).collect();
    // SAFETY: the list ends in null and is never freed. The C library copies a list not its own.
    unsafe { environ = list.leak().as_ptr() }
}
