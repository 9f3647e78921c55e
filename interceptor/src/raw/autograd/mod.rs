//! What PyTorch's C++ objects own: tensors, their storages, and autograd's nodes.
//!
//! PyTorch has no call that lists a node's saved tensors without unpacking them, which would run the
//! program's hooks. So this reads the objects' memory. Every pointer is checked against the C++ type
//! information before it counts, so an unknown layout hides references and does not invent any.

mod nodes;
mod sizes;
mod wrappers;

pub use sizes::find_size_function;
pub use wrappers::{Wrapper, WrapperClass};

use super::probe::Probe;
use foldhash::fast::FixedState;
use hashbrown::HashMap;
use std::cell::RefCell;

/// Past the virtual table's address and the reference counts.
const FIRST_FIELD: usize = 16;
/// How far past its `grad_fn` a view's `AutogradMeta` may name its base.
const MAX_WORDS_TO_BASE: usize = 28;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Tensor,
    Storage,
    Node,
}

/// The C++ classes that we know, each with those derived from it.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Type {
    Of(Kind),
    ViewMeta,
    PythonHooks,
}

/// A `TensorImpl`, a `StorageImpl` or a `Node`.
#[derive(Clone, Copy)]
pub struct Native {
    pub kind: Kind,
    pub address: usize,
}

/// A reference that a native object owns.
#[derive(Clone, Copy)]
pub enum Owned {
    Plain(Native),
    Gradient(Native),
    /// The tensor that a view was made from.
    Base(Native),
    /// A tensor's `grad_fn`.
    Graph(Native),
    /// Maybe a Python object, which a saved tensor's hook has made in its place.
    Packed(usize),
}

/// Reads native objects during one census.
pub struct Natives {
    probe: Probe,
    /// By the address of the virtual table.
    types: RefCell<HashMap<usize, Option<Type>, FixedState>>,
    node_classes: RefCell<HashMap<usize, nodes::NodeClass, FixedState>>,
}

impl Natives {
    pub fn new(probe: Probe) -> Self {
        Self { probe, types: RefCell::default(), node_classes: RefCell::default() }
    }

    fn type_of(&self, table: usize) -> Option<Type> {
        let mut types = self.types.borrow_mut();
        types.try_reserve(1).ok()?;
        *types.entry(table).or_insert_with(|| {
            self.probe.class_names(table).find_map(|name| match &name[..] {
                b"N3c1010TensorImplE" => Some(Type::Of(Kind::Tensor)),
                b"N3c1011StorageImplE" => Some(Type::Of(Kind::Storage)),
                b"N5torch8autograd4NodeE" => Some(Type::Of(Kind::Node)),
                b"N5torch8autograd22DifferentiableViewMetaE" => Some(Type::ViewMeta),
                b"N5torch8autograd20PySavedVariableHooksE" => Some(Type::PythonHooks),
                _ => None,
            })
        })
    }

    /// The live object of that kind at `address`, if there is one.
    fn checked(&self, kind: Kind, address: usize) -> Option<Native> {
        let native = Native { kind, address };
        (self.type_of(self.probe.word(address)?)? == Type::Of(kind)).then_some(())?;
        (self.reference_count(native)? > 0).then_some(native)
    }

    fn pointed_to(&self, kind: Kind, field: usize) -> Option<Native> {
        self.checked(kind, self.probe.word(field)?)
    }

    pub fn reference_count(&self, native: Native) -> Option<u32> {
        let counted = self.control_block(native).unwrap_or(native.address);
        Some(self.probe.word(counted.wrapping_add(8))? as u32)
    }

    /// Older releases share nodes through `std::shared_ptr`. Such a node starts with a weak pointer
    /// to itself, whose control block has the count.
    fn control_block(&self, native: Native) -> Option<usize> {
        (native.kind == Kind::Node).then_some(())?;
        let [itself, control_block] = self.probe.words(native.address + 8)?;
        (itself == native.address).then_some(control_block)
    }

    /// Where a storage's memory starts, and whether it frees that itself: one that came from NumPy
    /// or DLPack only borrows.
    pub fn block(&self, storage: usize) -> Option<(usize, bool)> {
        let [address, deleter_and_context @ ..] = self.probe.words::<3>(storage + FIRST_FIELD)?;
        (address != 0).then_some((address, deleter_and_context.contains(&address)))
    }

    /// Shows each reference that it owns, but for the one to its Python object.
    pub fn referents(&self, native: Native, look: &mut impl FnMut(Owned)) {
        match native.kind {
            Kind::Tensor => self.tensor_referents(native.address, look),
            Kind::Node => self.node_referents(native, look),
            Kind::Storage => None,
        };
    }

    fn tensor_referents(&self, tensor: usize, look: &mut impl FnMut(Owned)) -> Option<()> {
        let storage = self.pointed_to(Kind::Storage, tensor + FIRST_FIELD);
        storage.map(Owned::Plain).map(&mut *look);
        let gradient = self.gradient_field(tensor)?;
        self.pointed_to(Kind::Tensor, gradient).map(Owned::Gradient).map(&mut *look);
        self.pointed_to(Kind::Node, gradient + 8).map(Owned::Graph).map(&mut *look);

        let table = self.probe.word(self.probe.word(tensor + FIRST_FIELD + 8)?)?;
        (self.type_of(table)? == Type::ViewMeta).then_some(())?;
        let mut tensors = (self.probe.words::<MAX_WORDS_TO_BASE>(gradient + 16)?.into_iter())
            .filter_map(|word| self.checked(Kind::Tensor, word));
        let storage = Some(storage?.address);
        let base = tensors.find(|it| {
            it.address != tensor && self.probe.word(it.address + FIRST_FIELD) == storage
        });
        base.map(Owned::Base).map(look)
    }

    /// Where the tensor's `AutogradMeta` has its gradient, which its `grad_fn` follows.
    fn gradient_field(&self, tensor: usize) -> Option<usize> {
        let meta = self.probe.word(tensor + FIRST_FIELD + 8)?;
        // An empty name comes first. In libstdc++'s newer layout it points at its own buffer.
        let [_, name] = self.probe.words(meta)?;
        Some(meta + if name == meta + 24 { 40 } else { 16 })
    }
}
