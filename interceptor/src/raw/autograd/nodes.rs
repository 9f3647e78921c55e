//! What an autograd node owns. Each of its hundreds of classes keeps its saved tensors at different
//! offsets. So we scan the fields that the class adds to `Node`, for words that have the layout of
//! a `SavedVariable`.

use super::{Kind, Native, Natives, Owned, Type, Wrapper, sizes};
use crate::raw::cpython::Object;
use std::ops::Range;

/// From a node's edges to the end of `Node`, at least. That part has room that is never written,
/// where the saved tensors of a dead node could still show.
const EDGES_TO_OWN_FIELDS_BYTES: usize = 376;
const MAX_NODE_BYTES: usize = 4096;
const MAX_VECTOR_LENGTH: usize = 1 << 20;

/// What differs between nodes behind `std::shared_ptr` and behind `c10::intrusive_ptr`.
#[derive(Clone, Copy)]
struct Layout {
    edges: usize,
    edge_bytes: usize,
    /// In a `SavedVariable`, whose tensor comes first. Its hooks follow these.
    saved_flags: usize,
    saved_bytes: usize,
}

const MUTEX_BYTES: usize = size_of::<libc::pthread_mutex_t>();
const SHARED: Layout =
    Layout { edges: 56 + MUTEX_BYTES, edge_bytes: 24, saved_flags: 48, saved_bytes: 104 };
const INTRUSIVE: Layout =
    Layout { edges: 48 + MUTEX_BYTES, edge_bytes: 16, saved_flags: 40, saved_bytes: 80 };

#[derive(Clone, Copy)]
pub(super) struct NodeClass {
    bytes: usize,
    /// What it owns besides edges and saved tensors: `AccumulateGrad` its variable, and `CopySlices`
    /// the node of the operation on the view.
    also_owns: Option<Kind>,
}

impl Natives {
    fn layout_of(&self, node: Native) -> Layout {
        if self.control_block(node).is_some() { SHARED } else { INTRUSIVE }
    }

    fn class_of(&self, node: Native) -> Option<NodeClass> {
        let (table, mut classes) = (self.probe.word(node.address)?, self.node_classes.borrow_mut());
        classes.try_reserve(1).ok()?;
        Some(*classes.entry(table).or_insert_with(|| {
            // `std::make_shared` puts the counts first in the node's own block.
            let header = if self.control_block(node) == Some(node.address - 16) { 16 } else { 0 };
            // SAFETY: nodes are made by `new`, and a backward pass leaves the edges that own them.
            let bytes = unsafe { sizes::usable_bytes(node.address - header) }.unwrap_or(0);
            let also_owns = match self.probe.class_names(table).next().as_deref() {
                Some(b"N5torch8autograd14AccumulateGradE") => Some(Kind::Tensor),
                Some(b"N5torch8autograd10CopySlicesE") => Some(Kind::Node),
                _ => None,
            };
            NodeClass { bytes: bytes.saturating_sub(header).min(MAX_NODE_BYTES), also_owns }
        }))
    }

    pub(super) fn node_referents(&self, node: Native, look: &mut impl FnMut(Owned)) -> Option<()> {
        let layout = self.layout_of(node);
        let edges =
            self.vector(node.address + layout.edges, layout.edge_bytes).into_iter().flatten();
        edges
            .filter_map(|edge| self.pointed_to(Kind::Node, edge))
            .map(Owned::Plain)
            .for_each(&mut *look);

        let class = self.class_of(node)?;
        let fields =
            node.address + layout.edges + EDGES_TO_OWN_FIELDS_BYTES..node.address + class.bytes;
        let Some(kind) = class.also_owns else {
            self.find_saved(fields, layout, look);
            return Some(());
        };
        let is_its_own = |other: &Native| match kind {
            Kind::Tensor => self.is_accumulator_of(other.address, node),
            _ => self.reference_count(*other) == Some(1),
        };
        let mut others = fields.step_by(8).filter_map(|field| self.pointed_to(kind, field));
        others.find(is_its_own).map(Owned::Plain).map(look)
    }

    /// A variable has a weak pointer to its accumulator, after its `grad_fn`.
    fn is_accumulator_of(&self, tensor: usize, node: Native) -> bool {
        let fields = self.gradient_field(tensor).and_then(|field| self.probe.words::<4>(field));
        fields.is_some_and(|fields| fields[2..].contains(&node.address))
    }

    /// Shows what `ctx.save_for_backward` has saved.
    pub fn saved_in_context(&self, wrapper: Wrapper, look: &mut impl FnMut(Owned)) {
        if let Some(bytes) = wrapper.context_bytes {
            let layout = self.layout_of(wrapper.native);
            self.find_saved(wrapper.object + 16..wrapper.object + bytes, layout, look);
        }
    }

    /// Shows what `object` has saved, if it is the `SavedTensor` in which newer releases keep a
    /// checkpoint's inputs. The collector knows nothing of those.
    #[inline(always)]
    pub fn saved_in_handle(&self, object: Object, look: &mut impl FnMut(Owned)) -> Option<()> {
        let class = object.class();
        (!class.is_built_in() && class.name() == b"torch._C._autograd.SavedTensor").then_some(())?;
        // pybind11 has the C++ object's address first.
        let address = self.probe.word(object.id() + 16)?;
        [INTRUSIVE, SHARED].into_iter().find_map(|layout| self.saved(address, layout, look))
    }

    /// The addresses of the elements, if there is a `std::vector` of such at `address`.
    fn vector(&self, address: usize, element_bytes: usize) -> Option<impl Iterator<Item = usize>> {
        let [start, end, limit] = self.probe.words(address)?;
        let fits = |end: usize| {
            let bytes = end.wrapping_sub(start);
            bytes.is_multiple_of(element_bytes) && bytes / element_bytes <= MAX_VECTOR_LENGTH
        };
        (start < end && end <= limit && fits(end) && fits(limit))
            .then(|| (start..end).step_by(element_bytes))
    }

    fn find_saved(&self, fields: Range<usize>, layout: Layout, look: &mut impl FnMut(Owned)) {
        let mut field = fields.start;
        while field + 24 <= fields.end {
            if field + layout.saved_bytes <= fields.end && self.saved(field, layout, look).is_some()
            {
                field += layout.saved_bytes;
                continue;
            }
            let elements = self.vector(field, layout.saved_bytes).into_iter().flatten();
            let elements = elements.take_while(|&it| self.has_saved_flags(it, layout));
            elements.for_each(|element| _ = self.saved(element, layout, look));
            field += 8;
        }
    }

    /// Whether the five flags of a `SavedVariable` are there, in a way that its constructor sets them.
    fn has_saved_flags(&self, address: usize, layout: Layout) -> bool {
        let words = self.probe.words(address.wrapping_add(layout.saved_flags));
        words.is_some_and(|[flags, hooks]| {
            let [is_empty, in_place, is_original, is_leaf, is_output, ..] = flags.to_ne_bytes();
            let are_flags = is_empty | in_place | is_original | is_leaf | is_output <= 1;
            let is_any_set = is_empty | is_original | is_leaf | is_output == 1;
            are_flags && (is_any_set || self.are_python_hooks(hooks))
        })
    }

    fn are_python_hooks(&self, address: usize) -> bool {
        self.probe.word(address).and_then(|table| self.type_of(table)) == Some(Type::PythonHooks)
    }

    /// Shows what the `SavedVariable` at `address` holds. `None` if there is none, or an empty one.
    fn saved(&self, address: usize, layout: Layout, look: &mut impl FnMut(Owned)) -> Option<()> {
        self.has_saved_flags(address, layout).then_some(())?;
        let [flags, hooks] = self.probe.words(address + layout.saved_flags)?;
        (flags as u8 == 0).then_some(())?;
        if hooks == 0 {
            return self.pointed_to(Kind::Tensor, address).map(Owned::Plain).map(look);
        }
        // Python's hooks keep their two functions, and what the first has made of the tensor.
        self.are_python_hooks(hooks).then_some(())?;
        let [_, pack, second, third] = self.probe.words(hooks)?;
        // In newer releases each is an optional of three words, whose last is a flag.
        let objects = match third as u8 {
            1 => self.probe.words::<8>(hooks).map(|words| [pack, words[4], words[7]])?,
            _ => [pack, second, third],
        };
        objects.into_iter().map(Owned::Packed).for_each(look);
        Some(())
    }
}
