//! The Python objects that stand for native ones, and which of the two owns the other.

use super::{Kind, Native, Natives};
use crate::raw::cpython::{Class, Object};
use crate::raw::memory::read;

/// In the counts of a `c10::intrusive_ptr_target`, in the releases that have this flag.
const HAS_PYTHON_OBJECT: usize = 1 << 63;

/// A Python object and the native one that it stands for.
#[derive(Clone, Copy)]
pub struct Wrapper {
    pub object: usize,
    pub native: Native,
    /// The native object's count includes the Python object.
    pub owns_native: bool,
    /// The Python object's count includes the native object.
    pub is_owned: bool,
    /// For a custom function's `ctx`, the bytes of its fields.
    pub(super) context_bytes: Option<usize>,
}

impl Wrapper {
    pub fn is_node(&self) -> bool {
        self.native.kind == Kind::Node
    }

    pub fn is_context(&self) -> bool {
        self.context_bytes.is_some()
    }
}

/// A Python class whose instances stand for native objects.
#[derive(Clone, Copy)]
pub struct WrapperClass {
    kind: Kind,
    fields_bytes: usize,
    is_context: bool,
}

impl WrapperClass {
    pub fn of(class: Class) -> Option<Self> {
        class.layout_bases().filter(|base| base.is_built_in()).find_map(|base| {
            let (kind, is_context) = match base.name() {
                b"torch._C.TensorBase" => (Kind::Tensor, false),
                b"torch._C.StorageBase" => (Kind::Storage, false),
                b"torch._C._FunctionBase" => (Kind::Node, true),
                name if name.windows(8).any(|part| part == b"Backward") => (Kind::Node, false),
                _ => return None,
            };
            Some(Self { kind, fields_bytes: base.basic_size(), is_context })
        })
    }
}

impl Natives {
    pub fn wrapper(&self, object: Object, class: WrapperClass) -> Option<Wrapper> {
        let (start, end) = (object.id(), object.id() + class.fields_bytes);
        // A context has its node last. Older releases put a flag before a tensor or a storage.
        let fields = if class.is_context { [end - 8, end - 16] } else { [start + 24, start + 16] };
        let mut fields = fields.into_iter().filter(|field| (start..end).contains(field));
        // SAFETY: only used inside the fields of this live object.
        let word = |field| unsafe { read::<usize>(field) };
        let (field, native) =
            fields.find_map(|it| Some((it, self.checked(class.kind, word(it))?)))?;
        let (owns_native, is_owned) = if let Some(control_block) = self.control_block(native) {
            // A context's pointer is weak, and a later node may have the address of a dead one.
            (self.probe.word(field + 8)? == control_block).then_some(())?;
            (!class.is_context, class.is_context)
        } else if field == start + 24 {
            // Once Python has let go of it, the flag is set and the native object is the owner.
            let is_borrowed = word(start + 16) as u8 != 0;
            (!is_borrowed, is_borrowed)
        } else {
            // Each owns the other, for as long as the native object has a further owner.
            let counts = self.probe.word(native.address + 8)?;
            (true, counts & HAS_PYTHON_OBJECT != 0 && counts as u32 > 1)
        };
        let context_bytes = class.is_context.then_some(class.fields_bytes);
        Some(Wrapper { object: start, native, owns_native, is_owned, context_bytes })
    }
}
