//! The names in one binary on disk.

use crate::ownership::libraries;
use crate::replay::Binary;
use memhook_common::FastMap;
use memhook_common::files::{self, Mmap};
use memhook_format::note::Symbol;
use memhook_format::record::code_fingerprint;
use memhook_format::text;
use object::read::elf::{ElfFile64, ProgramHeader};
use object::{Object, ObjectSection, ObjectSymbol, SymbolIndex, SymbolKind};
use std::cell::{Cell, RefCell};
use std::collections::HashSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;

/// Folders of separate debug files, besides the system's, separated by colons.
const DEBUG_PATH_VARIABLE: &str = "MEMHOOK_DEBUG_PATH";
const SYSTEM_DEBUG_FOLDER: &str = "/usr/lib/debug";
/// The kernel maps many pages around each name that is read, so they are given back this often.
const NAMES_PER_DROP: usize = 64;

#[derive(Clone, Copy)]
struct Function {
    start: u64,
    bytes: u32,
    index: u32,
}

pub struct ElfFile {
    /// The binary, or its debug file if that has the fuller symbol table.
    with_symbols: Mmap,
    binary: Option<Mmap>,
    functions: Vec<Function>,
    dwarf: Option<addr2line::Loader>,
    look_up_count: Cell<usize>,
    /// Without debug information, by the function's start.
    by_function: RefCell<FastMap<Option<u64>, Rc<[Symbol]>>>,
    operators: std::cell::OnceCell<HashSet<Vec<u8>>>,
    cpython: Option<BuiltInCpython>,
}

/// A CPython that is linked into a program of another name.
struct BuiltInCpython {
    /// The root of its source tree, if it has debug information.
    source_root: Option<String>,
}

impl BuiltInCpython {
    fn has(&self, symbol: &Symbol) -> bool {
        const FOLDERS: [&str; 6] =
            ["Include/", "Modules/", "Objects/", "Parser/", "Programs/", "Python/"];
        match (&symbol.file, &self.source_root) {
            (Some(file), Some(root)) => file.strip_prefix(root).is_some_and(|rest| {
                FOLDERS.iter().any(|folder| rest.trim_start_matches("./").starts_with(folder))
            }),
            // With no source file, its functions cannot be told from the program's.
            (file, _) => file.is_none(),
        }
    }
}

fn parse(bytes: &[u8]) -> Option<ElfFile64<'_>> {
    ElfFile64::parse(bytes).ok()
}

fn map_file(path: &Path) -> Option<Mmap> {
    // The path comes from the log, and opening a pipe would wait for ever.
    files::map(&std::fs::File::open(Some(path).filter(|path| path.is_file())?).ok()?).ok()
}

/// What the recorder would have logged for this file.
fn identity(bytes: &[u8]) -> Option<Vec<u8>> {
    let file = parse(bytes)?;
    if let Ok(Some(build_id)) = file.build_id() {
        return Some(build_id.to_vec());
    }
    let endian = file.endian();
    let mut segments = file.elf_program_headers().iter();
    let code = segments.find(|segment| {
        segment.p_type(endian) == object::elf::PT_LOAD
            && segment.p_flags(endian).contains(object::elf::PF_X)
    })?;
    Some(code_fingerprint(code.data(endian, bytes).ok()?))
}

pub fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

fn find_debug_file(
    binary: &Binary,
    path: &Path,
    contents: Option<&[u8]>,
) -> Option<(PathBuf, Mmap)> {
    let extra = std::env::var_os(DEBUG_PATH_VARIABLE).unwrap_or_default();
    let roots: Vec<_> = std::env::split_paths(&extra).chain([SYSTEM_DEBUG_FOLDER.into()]).collect();
    let id = hex(&binary.build_id);
    let (id_folder, id_rest) = id.split_at_checked(2)?;
    let by_id =
        roots.iter().map(|root| root.join(format!(".build-id/{id_folder}/{id_rest}.debug")));
    let by_name = roots.iter().filter_map(|root| Some(root.join(path.file_name()?)));
    let link = contents.and_then(parse).and_then(|file| file.gnu_debuglink().ok()?);
    let folder = path.parent().unwrap_or(path);
    let under_roots =
        roots.iter().map(|root| root.join(folder.strip_prefix("/").unwrap_or(folder)));
    let link_folders = [folder.into(), folder.join(".debug")].into_iter().chain(under_roots);
    let by_link = link_folders.filter_map(|folder| Some(folder.join(OsStr::from_bytes(link?.0))));
    by_id.chain(by_link).chain(by_name).find_map(|candidate| {
        let bytes = map_file(&candidate)?;
        let matches = identity(&bytes).as_ref() == Some(&binary.build_id)
            || link.is_some_and(|(_, crc)| crc32fast::hash(&bytes) == crc);
        matches.then_some((candidate, bytes))
    })
}

impl ElfFile {
    /// The error says why there will be no names.
    pub fn open(binary: &Binary) -> Result<Self, &'static str> {
        let path = Path::new(OsStr::from_bytes(&binary.path));
        let found = map_file(path);
        let problem =
            if found.is_some() { "has changed since it was recorded" } else { "is missing" };
        let contents = found.filter(|bytes| identity(bytes).as_ref() == Some(&binary.build_id));
        let has_dwarf = |bytes: &[u8]| parse(bytes).is_some_and(|file| file.has_debug_symbols());
        let debug = match &contents {
            Some(bytes) if has_dwarf(bytes) => None,
            _ => find_debug_file(binary, path, contents.as_deref()),
        };
        let (symbols_path, with_symbols, binary) = match debug {
            Some((debug_path, bytes)) => (debug_path, bytes, contents),
            None => (path.into(), contents.ok_or(problem)?, None),
        };
        let dwarf =
            has_dwarf(&with_symbols).then(|| addr2line::Loader::new(symbols_path).ok()).flatten();
        let functions = list_functions(&parse(&with_symbols).ok_or(problem)?);
        let mut file = Self {
            with_symbols,
            binary,
            functions,
            dwarf,
            look_up_count: Cell::new(1),
            by_function: Default::default(),
            operators: Default::default(),
            cpython: None,
        };
        // The search reads every name, and the well-known libraries have hundreds of megabytes.
        let file_name = path.file_name().unwrap_or_default().to_string_lossy();
        if libraries::is_interpreter(&file_name) || libraries::product(&file_name).is_none() {
            file.cpython = file.find_cpython();
        }
        files::drop_pages(&file.with_symbols);
        Ok(file)
    }

    /// The functions around a return address, inlined ones first.
    pub fn symbols(&self, return_offset: u64) -> Rc<[Symbol]> {
        let address = return_offset.saturating_sub(1);
        if self.dwarf.is_some() {
            return self.look_up(address).into();
        }
        // PyTorch's initialisers have thousands of calls each, and names of thousands of letters.
        let (start, mut known) =
            (self.function_at(address).map(|it| it.start), self.by_function.borrow_mut());
        known.entry(start).or_insert_with(|| self.look_up(address).into()).clone()
    }

    fn look_up(&self, address: u64) -> Vec<Symbol> {
        if self.look_up_count.replace(self.look_up_count.get() + 1).is_multiple_of(NAMES_PER_DROP) {
            files::drop_pages(&self.with_symbols);
        }
        let mut symbols = Vec::new();
        if let Some(mut frames) =
            self.dwarf.as_ref().and_then(|dwarf| dwarf.find_frames(address).ok())
        {
            while let Ok(Some(frame)) = frames.next() {
                let function =
                    frame.function.and_then(|name| Some(name.demangle().ok()?.into_owned()));
                let (file, line) = frame.location.map_or((None, None), |location| {
                    (location.file.map(String::from), location.line)
                });
                symbols.push(Symbol {
                    function,
                    file,
                    line: line.filter(|&line| line > 0),
                    ..Symbol::default()
                });
            }
        }
        if let Some(mangled) = self.linked_name(address) {
            if symbols.is_empty() {
                symbols.push(Symbol::default());
            }
            if let Some(outermost) = symbols.last_mut() {
                // DWARF may give a local C++ function only its bare name.
                if outermost.function.is_none() || mangled.starts_with("_Z") {
                    outermost.function =
                        Some(addr2line::demangle_auto(mangled.as_str().into(), None).into_owned());
                }
                outermost.operator = self.operator(&mangled);
            }
        }
        if let Some(cpython) = &self.cpython {
            symbols.iter_mut().for_each(|symbol| symbol.is_cpython = cpython.has(symbol));
        }
        symbols
    }

    fn find_cpython(&self) -> Option<BuiltInCpython> {
        let file = parse(&self.with_symbols)?;
        let mut symbols = file.dynamic_symbols().chain(file.symbols());
        let entry =
            symbols.find(|it| it.is_definition() && it.name_bytes() == Ok(b"Py_Initialize"))?;
        let source_root = || {
            let mut frames = self.dwarf.as_ref()?.find_frames(entry.address()).ok()?;
            let outermost = std::iter::from_fn(|| frames.next().ok()?).last()?;
            let root = outermost.location?.file?.strip_suffix("Python/pylifecycle.c")?;
            Some(root.strip_suffix("/./").map_or(root.into(), |root| format!("{root}/")))
        };
        Some(BuiltInCpython { source_root: source_root() })
    }

    /// Only a symbol that covers the address counts: in a stripped file the nearest is some other.
    fn function_at(&self, address: u64) -> Option<&Function> {
        let below = &self.functions[..self.functions.partition_point(|it| it.start <= address)];
        below.last().filter(|function| address - function.start < function.bytes.into())
    }

    fn linked_name(&self, address: u64) -> Option<String> {
        let (function, file) = (self.function_at(address)?, parse(&self.with_symbols)?);
        let table = if is_stripped(&file) {
            file.elf_dynamic_symbol_table()
        } else {
            file.elf_symbol_table()
        };
        let name = table
            .symbol_name(file.endian(), table.symbol(SymbolIndex(function.index as usize)).ok()?)
            .ok()?;
        // The compiler's clones and a symbol's version are the same function to the user.
        Some(text::from_bytes(
            name.split(|byte| b".@".contains(byte))
                .next()
                .filter(|_| !name.contains(&b'$'))
                .unwrap_or(name),
        ))
    }

    /// `at::_ops::add_Tensor::call` is `aten::add`. The struct's name joins the operator's to its
    /// overload's, and only the binary's own list of operators tells where one ends.
    fn operator(&self, mangled: &str) -> Option<String> {
        const NAMESPACE: &[u8] = b"aten::";
        let rest = mangled.strip_prefix("_ZN2at4_ops")?;
        let (length, rest) = rest.split_at(rest.find(|c: char| !c.is_ascii_digit())?);
        let joined = rest.get(..length.parse().ok()?)?;
        let operators = self.operators.get_or_init(|| {
            let binary = self.binary.as_ref().unwrap_or(&self.with_symbols);
            let strings = parse(binary)
                .and_then(|file| file.section_by_name(".rodata")?.data().ok())
                .unwrap_or_default();
            let name_at = |start: usize| {
                let name = strings[start + NAMESPACE.len()..].iter();
                name.take_while(|byte| byte.is_ascii_alphanumeric() || **byte == b'_')
                    .copied()
                    .collect()
            };
            let names = memchr::memmem::find_iter(strings, NAMESPACE).map(name_at).collect();
            files::drop_pages(binary);
            names
        });
        let mut ends =
            std::iter::once(joined.len()).chain(joined.rmatch_indices('_').map(|(end, _)| end));
        let end = ends
            .find(|&end| end > 0 && operators.contains(&joined.as_bytes()[..end]))
            .unwrap_or(joined.len());
        Some(format!("aten::{}", &joined[..end]))
    }
}

fn is_stripped(file: &ElfFile64) -> bool {
    file.symbols().next().is_none()
}

fn list_functions(file: &ElfFile64) -> Vec<Function> {
    let symbols = if is_stripped(file) { file.dynamic_symbols() } else { file.symbols() };
    let mut functions: Vec<_> = symbols
        .filter(|symbol| {
            symbol.kind() == SymbolKind::Text && symbol.is_definition() && symbol.size() > 0
        })
        .map(|symbol| Function {
            start: symbol.address(),
            bytes: symbol.size() as u32,
            index: symbol.index().0 as u32,
        })
        .collect();
    // Of several names for one address the last wins, and global ones come last in the table.
    functions.sort_unstable_by_key(|function| (function.start, function.index));
    functions
}
