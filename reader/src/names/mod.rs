//! From an origin to the name under which the user knows it.

mod digest;
mod elf_file;
mod libraries;
mod ownership;
mod packages;
mod reader;
mod source;
mod stack;
mod symbols;

pub use ownership::OwnCode;

use crate::FastMap;
use crate::replay::{Detail, Interner, Origins, StackNode};
use crate::run::Run;
use memhook_format::note::Note;
use packages::Packages;
use reader::Reader;
use source::Sources;
use stack::{PartKey, Placed};
use symbols::Symbols;

const NO_STACK: &str = "(no stack recorded)";
const CUT: &str = "(outer frames missing)";

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Key {
    Line,
    Function,
    Stack,
    Library,
    Operator,
    Range,
    Thread,
    Api,
    Size,
}

impl Key {
    pub fn detail(self) -> Detail {
        Detail {
            threads: self == Self::Thread,
            ranges: self == Self::Range,
            sizes: self == Self::Size,
            ..Detail::default()
        }
    }
}

/// Named frames, as views show them.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Frame {
    /// Without a symbol, `binary+0xoffset`.
    pub function: String,
    pub file: Option<String>,
    pub line: Option<u32>,
    /// The binary's file name; `None` for Python.
    pub binary: Option<String>,
    pub is_own: bool,
}

impl Frame {
    pub fn location(&self) -> Option<String> {
        Some(format!("{}:{}", self.file.as_ref()?, self.line?))
    }

    fn function_within(&self, place: Option<&String>) -> String {
        match place.or(self
            .binary
            .as_ref()
            .filter(|binary| !self.function.starts_with(&format!("{binary}+0x"))))
        {
            Some(place) => format!("{} ({place})", self.function),
            None => self.function.clone(),
        }
    }

    /// "function (file:line)"
    pub fn describe(&self) -> String {
        self.function_within(self.location().as_ref())
    }

    fn in_stack_label(&self) -> String {
        self.describe().replace(';', ",")
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Label {
    pub name: String,
    /// Placed by where its thread was started.
    pub is_inherited: bool,
    /// The file and line, for `Key::Line`.
    pub source: Option<(String, u32)>,
}

impl From<&str> for Label {
    fn from(name: &str) -> Self {
        Self { name: name.into(), ..Self::default() }
    }
}

/// What the replay knows of one process. `origins` may have grown since the last call.
#[derive(Clone, Copy)]
pub struct Of<'a> {
    pub process: usize,
    pub origins: &'a Origins,
}

#[derive(Default)]
struct Known {
    modules: Vec<Placed>,
    installed_prefix: Option<String>,
    is_own_code: Vec<bool>,
    digests: Vec<digest::Digest>,
    /// By file: each has many functions.
    is_own_file: FastMap<String, bool>,
    own_frames: FastMap<u32, Option<Frame>>,
}

/// The ids in `Origins` differ between replays with different `Detail`, so each needs its own.
pub struct Namer<'a> {
    run: &'a Run,
    own: OwnCode,
    packages: Packages,
    symbols: Symbols<'a>,
    sources: Sources<'a>,
    processes: FastMap<usize, Known>,
    frame_texts: Interner<String>,
    /// By process: the `frame_texts` of each part of a stack.
    text_ids: FastMap<usize, FastMap<PartKey, Vec<u32>>>,
}

impl<'a> Namer<'a> {
    pub fn new(run: &'a Run, own: OwnCode) -> Self {
        Self {
            run,
            own,
            packages: Packages::new(&run.packed),
            symbols: Symbols::new(&run.packed),
            sources: Sources::new(run),
            processes: FastMap::default(),
            frame_texts: Interner::default(),
            text_ids: FastMap::default(),
        }
    }

    fn reader<'b>(&'b mut self, of: Of<'b>) -> Reader<'b> {
        let known = self.processes.entry(of.process).or_default();
        let info = &self.run.processes[of.process].info;
        for binary in &of.origins.binaries.values()[known.modules.len()..] {
            let module = self.symbols.module(binary);
            let (is_interpreter, is_conduit) = (
                libraries::is_interpreter(module.file_name()),
                libraries::is_conduit(module.file_name()),
            );
            if let Some(prefix) = ownership::installed_prefix(&module.path) {
                known.installed_prefix = Some(prefix.into());
            }
            known.modules.push(Placed {
                is_interpreter,
                is_conduit,
                may_be_own: self.own.may_have_binary(&module.path, || {
                    self.packages.contain(&module.path, &info.directory)
                }),
                module,
            });
        }
        for code in &of.origins.codes.values()[known.is_own_code.len()..] {
            let is_run_from_string = info.command.iter().any(|word| word == "-c");
            let is_installed = || self.packages.contain(&code.file, &info.directory);
            let is_own = || self.own.has_python_file(&code.file, is_run_from_string, is_installed);
            known.is_own_code.push(*known.is_own_file.entry_ref(&code.file).or_insert_with(is_own));
        }
        digest::extend(&mut known.digests, of.origins, &known.modules, &known.is_own_code);
        Reader {
            origins: of.origins,
            own: &self.own,
            modules: &known.modules,
            installed_prefix: known.installed_prefix.as_deref(),
            is_own_code: &known.is_own_code,
            digests: &known.digests,
            own_frames: &mut known.own_frames,
        }
    }

    pub fn label(&mut self, of: Of, origin: u32, key: Key) -> Label {
        let (origins, origin) = (of.origins, of.origins.origins.get(origin));
        let name = match key {
            Key::Line | Key::Function => {
                return self.reader(of).place(origin.stack, origin.lineage, key);
            }
            Key::Stack => {
                let frames: Vec<_> =
                    self.frames(of, origin.stack).iter().map(Frame::in_stack_label).collect();
                if frames.is_empty() { NO_STACK.into() } else { frames.join(";") }
            }
            Key::Library => self.reader(of).library(origin.stack),
            Key::Operator => {
                self.reader(of).operator(origin.stack).unwrap_or("(no operator)".into())
            }
            Key::Range if origin.range == 0 => "(no range)".into(),
            Key::Range => {
                return Label {
                    name: origins.range_path(origin.range),
                    is_inherited: origin.is_range_inherited,
                    source: None,
                };
            }
            Key::Thread => {
                let thread = &origins.threads[origin.thread as usize];
                match thread.tid {
                    0 => "(no thread recorded)".into(),
                    tid => format!("{} (tid {tid})", thread.name),
                }
            }
            Key::Api => origins.names.get(origin.api).clone(),
            Key::Size => origin.block_bytes.to_string(),
        };
        Label { name, ..Label::default() }
    }

    /// Outermost first, without the interpreter's own.
    pub fn frames(&mut self, of: Of, stack: u32) -> Vec<Frame> {
        let reader = self.reader(of);
        let parts = reader.raw(stack).shown_parts();
        let mut frames: Vec<_> =
            parts.into_iter().flat_map(|part| reader.frames_of(part)).collect();
        frames.reverse();
        frames
    }

    /// Equal just where the `Key::Stack` labels are. A large heap's take long to spell out.
    pub fn stack_identity(&mut self, of: Of, origin: u32) -> Vec<u32> {
        let mut texts = std::mem::take(&mut self.frame_texts);
        let mut known = self.text_ids.remove(&of.process).unwrap_or_default();
        let (reader, mut identity) = (self.reader(of), Vec::new());
        for part in reader.raw(of.origins.origins.get(origin).stack).shown_parts() {
            identity.extend_from_slice(known.entry(part.key()).or_insert_with(|| {
                reader
                    .frames_of(part)
                    .iter()
                    .map(|frame| texts.id(frame.in_stack_label()))
                    .collect()
            }));
        }
        self.text_ids.insert(of.process, known);
        self.frame_texts = texts;
        identity
    }

    /// Whether the stack, or one that started its thread, has a frame of the user's.
    pub fn is_own_code(&mut self, of: Of, origin: u32) -> bool {
        let origin = of.origins.origins.get(origin);
        self.reader(of).own_or_inherited(origin.stack, origin.lineage).is_some()
    }

    /// Whether Python was importing a module that is not the user's.
    pub fn is_import(&mut self, of: Of, origin: u32) -> bool {
        self.reader(of).digests[of.origins.origins.get(origin).stack as usize].is_import
    }

    pub fn source_text(&mut self, process: usize, label: &Label) -> Option<String> {
        let (file, line) = label.source.as_ref()?;
        self.sources.line(process, file, *line)
    }

    pub fn notices(&self) -> Vec<String> {
        self.symbols.notices()
    }

    /// Resolves every address of a process, and reads every line that a view can show.
    pub fn resolve_all(&mut self, of: Of) {
        let reader = self.reader(of);
        for node in of.origins.stacks.values() {
            if let StackNode::Native { module, offset, .. } = *node {
                reader.modules[module as usize].module.symbols(offset);
            }
        }
        for origin in 0..of.origins.origins.values().len() as u32 {
            let label = self.label(of, origin, Key::Line);
            self.source_text(of.process, &label);
        }
    }

    pub fn to_notes(&self) -> Vec<Note> {
        [
            self.symbols.to_notes(),
            self.sources.to_notes(),
            self.packages.to_note().into_iter().collect(),
        ]
        .concat()
    }
}
