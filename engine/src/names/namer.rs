//! Gives each kind of label, for the origins of any process.

use super::allocators::Allocator;
use super::frames::{Frames, Known};
use super::label::{Frame, Key, Label, NO_MODULE, NO_STACK};
use super::picking::Placed;
use super::source::Sources;
use super::stack::python_frames;
use super::symbols::Symbols;
use crate::ownership::Ownership;
use crate::replay::{Interner, Origins};
use crate::run::Run;
use foldhash::quality::FixedState;
use memhook_common::{FastMap, limited};
use memhook_format::note::Note;
use memhook_format::record::Layer;
use std::hash::BuildHasher;
use std::sync::Arc;

/// What the replay knows of one process. `origins` may have grown since the last call.
#[derive(Clone, Copy)]
pub struct ProcessOrigins<'a> {
    pub run: &'a Run,
    pub process: usize,
    pub origins: &'a Origins,
}

pub type LineIdentity = (Option<Placed>, Option<Allocator>);

pub struct Namer {
    ownership: Arc<Ownership>,
    symbols: Symbols,
    sources: Sources,
    processes: FastMap<usize, Known>,
    named: Interner<Frame>,
    /// By named frame: equal where the frames read the same in a stack's label.
    text_ids: Vec<u32>,
    texts: Interner<String>,
}

impl Namer {
    pub fn new(run: &Run, ownership: Arc<Ownership>) -> Self {
        let (sources, processes, named, text_ids, texts) = Default::default();
        let symbols = Symbols::new(run.packed.clone());
        Self { ownership, symbols, sources, processes, named, text_ids, texts }
    }

    /// They have got new ids.
    pub fn forget_processes(&mut self) {
        self.processes.clear();
    }

    fn frames<'a>(
        &'a mut self,
        ProcessOrigins { run, process, origins }: ProcessOrigins<'a>,
    ) -> Frames<'a> {
        let new = || {
            Known::new(origins.generation, self.ownership.in_process(&run.processes[process].info))
        };
        let known = self.processes.entry(process).or_insert_with(new);
        if known.generation != origins.generation {
            *known = new();
        }
        known.catch_up(origins, &mut self.symbols);
        Frames { origins, known, named: &mut self.named }
    }

    pub fn label(&mut self, of: ProcessOrigins, origin_id: u32, key: Key) -> Label {
        let (origins, origin) = (of.origins, of.origins.origins.get(origin_id));
        let name = match key {
            Key::Line | Key::Function => {
                let opener =
                    |namer: &mut Self| namer.frames(of).place(origin.stack, origin.lineage, key);
                return self
                    .allocator(of, origin_id)
                    .map_or_else(|| opener(self), Allocator::label);
            }
            Key::Stack => {
                let frames = self.stack(of, origin_id).into_iter().rev();
                frames.map(|id| self.named.get(id).in_stack_label()).collect::<Vec<_>>().join(";")
            }
            Key::Library => self.frames(of).library(origin.stack),
            Key::Operator => {
                self.frames(of).operator(origin.stack).unwrap_or("(no operator)".into())
            }
            Key::Range if origin.range == 0 => "(no range)".into(),
            Key::Range => {
                return Label {
                    name: origins.range_path(origin.range),
                    is_inherited: origin.is_range_inherited,
                    ..Label::default()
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
            Key::Role => origins.traits_of(origin_id).role.name().into(),
            Key::Phase => origins.traits_of(origin_id).phase.name().into(),
            Key::Module { depth } => match origins.traits_of(origin_id).module {
                0 => NO_MODULE.into(),
                module => limited(&origins.modules.path(module), depth).join("."),
            },
            Key::Shape => match origins.traits_of(origin_id).shape {
                0 => "(no shape)".into(),
                shape => origins.names.get(shape).clone(),
            },
            Key::Holder => "(no census)".into(),
        };
        Label { name, ..Label::default() }
    }

    fn allocator(&mut self, of: ProcessOrigins, origin: u32) -> Option<Allocator> {
        let origin = of.origins.origins.get(origin);
        (origin.account.layer() == Some(Layer::Mmap)).then_some(())?;
        self.frames(of).allocator(origin.stack, origin.block_bytes)
    }

    /// The line that was running, even if it only opened an allocator's arena.
    pub fn running_line(&mut self, of: ProcessOrigins, origin: u32) -> Label {
        let origin = of.origins.origins.get(origin);
        self.frames(of).place(origin.stack, origin.lineage, Key::Line)
    }

    /// The own line that called the function which has the origin's line.
    pub fn caller(&mut self, of: ProcessOrigins, origin: u32) -> Option<Label> {
        self.frames(of).caller(of.origins.origins.get(origin).stack)
    }

    /// Positions in `named_frames`, innermost first. A missing stack gets one that says so.
    pub fn stack(&mut self, of: ProcessOrigins, origin: u32) -> Vec<u32> {
        let mut frames = self.frames(of).shown(of.origins.origins.get(origin).stack);
        if frames.is_empty() {
            frames.push(self.named.id(Frame { function: NO_STACK.into(), ..Frame::default() }));
        }
        frames
    }

    pub fn named_frames(&self) -> &[Frame] {
        self.named.values()
    }

    /// A hash of the `Key::Stack` label, which for a large heap would take long to spell out.
    pub fn stack_identity(&mut self, of: ProcessOrigins, origin: u32) -> [u64; 2] {
        let mut frames = self.stack(of, origin);
        let new_frames = &self.named.values()[self.text_ids.len()..];
        self.text_ids.extend(new_frames.iter().map(|frame| self.texts.id(frame.in_stack_label())));
        frames.iter_mut().for_each(|frame| *frame = self.text_ids[*frame as usize]);
        [1, 2].map(|seed| FixedState::with_seed(seed).hash_one(&frames))
    }

    /// Origins for which this is equal have the same `Key::Line` label.
    pub fn line_identity(&mut self, of: ProcessOrigins, origin: u32) -> LineIdentity {
        let (allocator, origin) = (self.allocator(of, origin), of.origins.origins.get(origin));
        (self.frames(of).line_frame(origin.stack, origin.lineage), allocator)
    }

    /// Whether the stack, or one that started its thread, has a frame of the user's.
    pub fn is_own_code(&mut self, of: ProcessOrigins, origin: u32) -> bool {
        let origin = of.origins.origins.get(origin);
        self.frames(of).own_or_inherited(origin.stack, origin.lineage).is_some()
    }

    pub fn is_in_python(&self, of: ProcessOrigins, origin: u32) -> bool {
        python_frames(of.origins, of.origins.origins.get(origin).stack).next().is_some()
    }

    /// Whether Python was importing a module that is not the user's.
    pub fn is_import(&mut self, of: ProcessOrigins, origin: u32) -> bool {
        self.frames(of).is_import(of.origins.origins.get(origin).stack)
    }

    pub fn source_text(&mut self, run: &Run, process: usize, label: &Label) -> Option<String> {
        let (file, line) = label.source.as_ref()?;
        self.sources.line(run, process, file, *line)
    }

    pub fn notices(&self) -> Vec<String> {
        self.symbols.notices()
    }

    /// Resolves every address of a process, and reads every line that a view can show.
    pub fn resolve_all(&mut self, of: ProcessOrigins) {
        let frames = self.frames(of);
        for frame in 0..of.origins.frames.values().len() as u32 {
            frames.binary(frame).inspect(|(binary, offset)| _ = binary.module.symbols(*offset));
        }
        for origin in 0..of.origins.origins.values().len() as u32 {
            for label in
                [self.label(of, origin, Key::Line)].into_iter().chain(self.caller(of, origin))
            {
                self.source_text(of.run, of.process, &label);
            }
        }
    }

    /// All that has been looked up so far, for a pack.
    pub fn to_notes(&self) -> Vec<Note> {
        let installed = self.ownership.to_note().into_iter().collect();
        [self.symbols.to_notes(), self.sources.to_notes(), installed].concat()
    }
}
