//! What paths and function names say about whose code it is.

use super::libraries;
use memhook_format::note::Symbol;

const SYSTEM_LIBRARY_FOLDERS: &[&str] =
    &["/lib/", "/lib64/", "/usr/lib/", "/usr/lib64/", "/usr/local/cuda"];
const FOREIGN_SOURCE_FOLDERS: &[&str] = &[
    "/usr/include/",
    "/include/c++/",
    "/include/python3",
    "/lib/gcc/",
    "/rustc/",
    "/rust/deps/",
    "/rustlib/",
    "/.cargo/registry/",
    "/site-packages/",
    "/dist-packages/",
    "/jemalloc/src/",
    "/jemalloc/include/",
    "/mimalloc/src/",
    "/gperftools/src/",
];
const FOREIGN_FUNCTION_PREFIXES: &[&str] = &[
    "std::",
    "__gnu_cxx::",
    "alloc::",
    "core::",
    "hashbrown::",
    "__rust",
    "__rdl_",
    "cudart::",
    "libcudart_static_",
    "cudaMalloc",
    "cudaHostAlloc",
    "_PyEval_",
    "__interceptor_",
    "___interceptor_",
    "__sanitizer::",
    "__asan::",
    "__lsan::",
    "__msan::",
    "__tsan::",
    "je_",
    "tcmalloc::",
];
/// A function that is only some short prefix and one of these, like `xmalloc`, is an allocator.
/// So is all in a file of such a name.
const ALLOCATOR_NAMES: &[&str] = &["malloc", "calloc", "realloc", "strdup"];

/// Paths that contain one of these are own code, or are not, whatever the rules say.
#[derive(Clone, Default)]
pub struct OwnCode {
    pub include: Vec<String>,
    pub exclude: Vec<String>,
}

fn contains_any(path: &str, parts: &[impl AsRef<str>]) -> bool {
    parts.iter().any(|part| path.contains(part.as_ref()))
}

impl OwnCode {
    fn overridden(&self, path: &str) -> Option<bool> {
        if contains_any(path, &self.exclude) {
            Some(false)
        } else {
            contains_any(path, &self.include).then_some(true)
        }
    }

    /// `<string>` is the program under `python -c`, and otherwise generated code.
    pub fn has_python_file(
        &self,
        file: &str,
        is_run_from_string: bool,
        is_installed: impl FnOnce() -> bool,
    ) -> bool {
        self.overridden(file).unwrap_or_else(|| match file {
            "<string>" => is_run_from_string,
            "<stdin>" => true,
            _ if file.starts_with('<') => {
                file.starts_with("<ipython-input") || file.starts_with("<python-input")
            }
            _ => !is_installed(),
        })
    }

    pub fn may_have_binary(&self, path: &str, is_installed: impl FnOnce() -> bool) -> bool {
        self.overridden(path).unwrap_or_else(|| {
            let file_name = path.rsplit('/').next().unwrap_or_default();
            let is_system_library = file_name.contains(".so")
                && SYSTEM_LIBRARY_FOLDERS.iter().any(|folder| path.starts_with(folder));
            let is_known =
                libraries::is_conduit(file_name) || libraries::product(file_name).is_some();
            !(path.is_empty() || is_known || is_system_library || is_installed())
        })
    }

    /// For a frame in a binary that `may_have_binary`, and the `installed_prefix` of the program.
    pub fn has_native_frame(
        &self,
        binary_path: &str,
        prefix: Option<&str>,
        symbol: &Symbol,
    ) -> bool {
        let (file, function) =
            (symbol.file.as_deref(), symbol.function.as_deref().unwrap_or_default());
        if contains_any(function, &self.exclude) {
            return false;
        }
        file.and_then(|file| self.overridden(file)).unwrap_or_else(|| {
            // An installed library, as in a conda environment, has no debug information.
            let is_installed = file.is_none()
                && binary_path.contains(".so")
                && contains_any(binary_path, &["/lib/", "/lib64/"])
                && !prefix
                    .and_then(|prefix| binary_path.strip_prefix(prefix))
                    .is_some_and(|rest| rest.trim_start_matches("bin/../").starts_with("lib"));
            let is_foreign_source = file.is_some_and(|file| {
                contains_any(file, FOREIGN_SOURCE_FOLDERS) || is_allocator_file(file)
            });
            !(is_foreign_source
                || symbol.is_cpython
                || is_foreign_function(function)
                || (is_installed && self.overridden(binary_path).is_none()))
        })
    }
}

/// For a program in `PREFIX/bin`. It is often only a `main` over the libraries beside it, which
/// then are as much the program as it is. An interpreter's neighbours are not.
pub fn installed_prefix(binary_path: &str) -> Option<&str> {
    let (folder, file_name) = binary_path.rsplit_once('/')?;
    let is_program = !file_name.contains(".so") && !libraries::is_interpreter(file_name);
    folder.strip_suffix("bin").filter(|prefix| is_program && prefix.ends_with('/'))
}

fn allocator_prefix(name: &str) -> Option<&str> {
    let prefix = ALLOCATOR_NAMES.iter().find_map(|allocator| name.strip_suffix(allocator));
    prefix.filter(|prefix| prefix.len() <= 3)
}

/// As `zmalloc.c`. A name such as `malloc.c` or `my_malloc.c` is as likely to be a program's.
fn is_allocator_file(path: &str) -> bool {
    let stem = path.rsplit('/').next().and_then(|name| name.strip_suffix(".c"));
    stem.and_then(allocator_prefix)
        .is_some_and(|prefix| !prefix.is_empty() && !prefix.ends_with('_'))
}

fn is_foreign_function(function: &str) -> bool {
    // A template's name starts with its return type, and a Rust method's with "<".
    let mut depth = 0;
    let outside_brackets = function.trim_start_matches('<').chars().filter(|&character| {
        depth += i32::from(character == '<') - i32::from(character == '>');
        depth <= 0
    });
    let signature: String = outside_brackets.take_while(|&character| character != '(').collect();
    let name = match signature.split_once(" as ") {
        Some((rust_type, _)) => rust_type,
        None if signature.contains("operator") => {
            signature.split(' ').find(|word| word.contains("operator")).unwrap_or_default()
        }
        None => signature.rsplit(' ').next().unwrap_or_default(),
    };
    let is_allocator = allocator_prefix(name).is_some();
    let is_runtime = name == "_start" || function.starts_with("operator new");
    is_allocator
        || is_runtime
        || FOREIGN_FUNCTION_PREFIXES.iter().any(|prefix| name.starts_with(prefix))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn standard_libraries_and_allocators_are_not_own_code() {
        let foreign = [
            "void std::vector<Row, std::allocator<Row> >::_M_realloc_insert<Row>(Row&&)",
            "std::vector<char>::operator=(std::vector<char> const&)",
            "operator new(unsigned long)",
            "<alloc::vec::Vec<T> as core::clone::Clone>::clone",
            "alloc::raw_vec::finish_grow",
            "xmalloc",
            "_start",
        ];
        let own = [
            "std::vector<Row> load_rows<int>(std::string const&)",
            "<app::Cache as core::clone::Clone>::clone",
            "leak_by_malloc",
            "_start_job",
        ];
        assert_eq!(foreign.map(is_foreign_function), [true; 7]);
        assert_eq!(own.map(is_foreign_function), [false; 4]);
        let files = ["src/zmalloc.c", "malloc.c", "/a/my_malloc.c", "testmalloc.c"];
        assert_eq!(files.map(is_allocator_file), [true, false, false, false]);
    }
}
