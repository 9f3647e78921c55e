//! Names for native addresses: from a pack if the run is one, else from the binaries on disk.
//! A binary is opened only when one of its addresses is asked for.

use super::elf_file::{ElfFile, hex};
use crate::replay::Binary;
use memhook_common::FastMap;
use memhook_format::note::{ModuleSymbols, Note, Symbol};
use memhook_format::text;
use std::cell::{OnceCell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;

/// Keeps each note well inside a frame.
const ADDRESSES_PER_NOTE: usize = 500;

pub struct Module {
    pub path: String,
    binary: Binary,
    file: OnceCell<Result<ElfFile, Option<String>>>,
    resolved: RefCell<FastMap<u64, Rc<[Symbol]>>>,
}

impl Module {
    pub fn file_name(&self) -> &str {
        self.path.rsplit('/').next().unwrap_or_default()
    }

    /// Inlined functions first; empty if nothing is known.
    pub fn symbols(&self, return_offset: u64) -> Rc<[Symbol]> {
        let resolve = || {
            let file = self.file.get_or_init(|| {
                ElfFile::open(&self.binary).map_err(|problem| Some(problem.into()))
            });
            file.as_ref().map(|file| file.symbols(return_offset)).unwrap_or_default()
        };
        self.resolved.borrow_mut().entry(return_offset).or_insert_with(resolve).clone()
    }

    fn problem(&self) -> Option<&String> {
        self.file.get()?.as_ref().err()?.as_ref()
    }
}

pub struct Symbols {
    packed: Arc<[Note]>,
    modules: BTreeMap<(String, String), Rc<Module>>,
}

impl Symbols {
    pub fn new(packed: Arc<[Note]>) -> Self {
        Self { packed, modules: BTreeMap::new() }
    }

    pub fn module(&mut self, binary: &Binary) -> Rc<Module> {
        let key = (text::from_bytes(&binary.path), hex(&binary.build_id));
        let new_module = |(path, build_id): &(String, String)| {
            let module = Module {
                path: path.clone(),
                binary: binary.clone(),
                file: OnceCell::new(),
                resolved: RefCell::default(),
            };
            if path.is_empty() {
                _ = module.file.set(Err(None));
            }
            for note in self.packed.iter() {
                if let Note::Symbols(packed) = note
                    && (&packed.path, &packed.build_id) == (path, build_id)
                {
                    _ = module.file.set(Err(packed.problem.clone()));
                    module.resolved.borrow_mut().extend(
                        packed
                            .addresses
                            .iter()
                            .map(|(offset, symbols)| (*offset, symbols[..].into())),
                    );
                }
            }
            Rc::new(module)
        };
        self.modules.entry(key).or_insert_with_key(new_module).clone()
    }

    /// One for each binary that was needed and could not be read.
    pub fn notices(&self) -> Vec<String> {
        let notice = |module: &Rc<Module>| {
            let problem = module.problem().filter(|_| !module.resolved.borrow().is_empty())?;
            Some(format!(
                "{} {problem}, so its frames show as offsets; `memhook pack` where it ran keeps the names",
                module.path
            ))
        };
        self.modules.values().filter_map(notice).collect()
    }

    /// All that has been resolved so far, for a pack.
    pub fn to_notes(&self) -> Vec<Note> {
        let notes = self.modules.iter().flat_map(|((path, build_id), module)| {
            let mut addresses: Vec<_> = module
                .resolved
                .borrow()
                .iter()
                .map(|(&offset, symbols)| (offset, symbols.to_vec()))
                .collect();
            addresses.sort_by_key(|(offset, _)| *offset);
            let note = |part: &[_]| {
                let (path, build_id, problem) =
                    (path.clone(), build_id.clone(), module.problem().cloned());
                Note::Symbols(ModuleSymbols { path, build_id, problem, addresses: part.to_vec() })
            };
            addresses.chunks(ADDRESSES_PER_NOTE).map(note).collect::<Vec<_>>()
        });
        notes.collect()
    }
}
