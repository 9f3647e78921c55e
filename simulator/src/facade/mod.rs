//! Facades: small libraries with the names and exports of NVIDIA's, made when they are first needed.
//!
//! PyTorch finds its libraries by paths of its own, which no variable overrides, and refuses to load
//! if one of a thousand symbols is absent. So the loader's audit interface swaps the file, and the
//! list of symbols is read from the very library that is replaced.
//!
//! Each facade has a copy of this library behind it. So each has its own state, as NVIDIA's have,
//! and a stack that passes through cuBLAS shows a file of that name.

mod elf;
pub mod layout;

use crate::libraries::{LIBRARIES, Library};
use crate::raw::exports::Export;
use crate::raw::pointer::Ptr;
use crate::raw::{loader, process, python};
use crate::{machine, notes, runtime};
use elf::Interface;
use std::collections::HashMap;
use std::error::Error;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

/// The copy behind a facade has the facade's path, and this.
const CODE_SUFFIX: &str = ".code";

/// The library that this copy plays.
pub struct Role {
    library: &'static Library,
    /// As in the facade's name: 13 for `libcudart.so.13`.
    pub major_version: u32,
    /// The address of each symbol.
    pub stubs: HashMap<&'static str, usize>,
}

static ROLE: OnceLock<Role> = OnceLock::new();

pub fn role() -> &'static Role {
    ROLE.get().expect("only a facade calls into this library")
}

/// Wheels bundle libraries under names such as `libcudart-9335f6a2.so.12`.
fn library_of(path: &Path) -> Option<&'static Library> {
    let name = path.file_name()?.to_str().filter(|name| !name.ends_with(CODE_SUFFIX))?;
    LIBRARIES.iter().find(|library| {
        name.strip_prefix(library.stem).is_some_and(|rest| rest.starts_with(['.', '-']))
    })
}

/// The facade to load in place of a file, or of a name that the loader is about to search for.
pub fn stand_in_for(wanted: &Path) -> Option<PathBuf> {
    refuse_pytorch_without_cuda(wanted);
    let library = library_of(wanted)?;
    let (interface, original) = match library.installed_with_driver {
        Some((soname, symbols)) => {
            let functions = symbols().into_iter().map(|symbol| (symbol, None)).collect();
            (Interface { soname: soname.into(), functions }, None)
        }
        None if !wanted.as_os_str().as_bytes().contains(&b'/') => return None,
        // A facade that was made earlier, or a link to one.
        None if wanted.starts_with(machine::setting("SIMGPU_LIBRARIES")?) => return None,
        None => (Interface::read(&loader::map_library(wanted).ok()?)?, Some(wanted)),
    };
    let failed =
        |error| process::give_up(&format!("no stand-in for {}: {error}", wanted.display()));
    Some(find_or_write(&interface, original).unwrap_or_else(failed))
}

/// In a dry run it would train on the processor, with nothing to end it.
fn refuse_pytorch_without_cuda(wanted: &Path) {
    if wanted.ends_with("lib/libtorch_cpu.so")
        && machine::setting("SIMGPU_PYTHON").is_some()
        && wanted.exists()
        && !wanted.with_file_name("libtorch_cuda.so").exists()
    {
        let reason = "its PyTorch was built without CUDA; install a CUDA build, which needs no GPU";
        notes::not_run(reason);
        process::give_up(reason);
    }
}

fn find_or_write(
    interface: &Interface,
    original: Option<&Path>,
) -> Result<PathBuf, Box<dyn Error>> {
    let home = machine::setting("SIMGPU_LIBRARIES").ok_or("SIMGPU_LIBRARIES names no folder")?;
    let own_path = loader::own_path();
    let mut key = DefaultHasher::new();
    (&interface.soname, machine::driver_version()).hash(&mut key);
    for file in original.into_iter().chain([own_path.as_path()]) {
        let about = file.metadata()?;
        (about.len(), about.mtime(), about.mtime_nsec()).hash(&mut key);
    }
    let folder = std::path::absolute(&home)?.join(format!("{:016x}", key.finish()));
    let (path, code_name) =
        (folder.join(&interface.soname), interface.soname.clone() + CODE_SUFFIX);
    if !path.exists() {
        // This runs with a C library of its own, whose keys for threads' data collide with the
        // program's. So nothing here may ask for the current thread, as a random name would.
        let now_ns = std::time::UNIX_EPOCH.elapsed()?.as_nanos();
        let draft = folder.with_extension(format!("{}-{now_ns}", std::process::id()));
        std::fs::create_dir_all(&draft)?;
        std::fs::copy(&own_path, draft.join(&code_name))?;
        let facade = interface.facade(folder.join(&code_name).as_os_str().as_bytes())?;
        std::fs::write(draft.join(&interface.soname), facade)?;
        // Another rank may have been quicker, and has then made the same.
        if let Err(error) = std::fs::rename(&draft, &folder) {
            _ = std::fs::remove_dir_all(&draft);
            path.metadata().or(Err(error))?;
        }
    }
    Ok(path)
}

/// Runs when a copy of this library is loaded, and serves its facade's functions if it has one.
pub extern "C" fn bind() {
    let own_path = loader::own_path();
    let Some(path) = own_path.as_os_str().as_bytes().strip_suffix(CODE_SUFFIX.as_bytes()) else {
        return;
    };
    let path = Path::new(std::ffi::OsStr::from_bytes(path));
    let library = library_of(path).expect("a facade has the name of a known library");
    let by_symbol = |export: Export| (export.symbol, export);
    let exports: HashMap<_, _> = (library.exports)().into_iter().map(by_symbol).collect();
    let mut stubs = HashMap::new();
    let choose = |symbol: &'static str, stub| {
        stubs.insert(symbol, stub);
        let base = symbol.strip_suffix("_ptsz").or(symbol.strip_suffix("_ptds"));
        match exports.get(base.unwrap_or(symbol)) {
            Some(export) if base.is_some() => Some(export.per_thread_address),
            Some(export) => Some(export.address),
            None => (library.has_no_effect)(symbol).then_some(succeed as *const () as usize),
        }
    };
    loader::bind_facade(path, choose, refuse);
    let name = path.to_string_lossy();
    let version = name.rsplit_once(".so.").and_then(|(_, it)| it.split('.').next()?.parse().ok());
    _ = ROLE.set(Role { library, major_version: version.unwrap_or(0), stubs });
    if library.stem == runtime::LIBRARY.stem && machine::setting("SIMGPU_PYTHON").is_some() {
        python::load_package_soon();
    }
}

extern "C" fn succeed() -> usize {
    0
}

extern "C" fn refuse(symbol: Ptr<u8>) -> usize {
    notes::missing(&symbol.text().unwrap_or_default());
    role().library.not_supported as usize
}
