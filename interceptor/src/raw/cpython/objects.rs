//! Reads Python objects without running their code: no attribute lookup, no hash, no comparison.

use super::{Gil, layout};
use crate::raw::call::invoke;
use crate::raw::memory::read;
use std::borrow::Cow;
use std::ffi::{CStr, c_char};

/// A live object, borrowed for as long as the GIL is.
#[derive(Clone, Copy)]
pub struct Object<'g> {
    pub(super) gil: &'g Gil,
    pub(in crate::raw) address: usize,
}

impl<'g> Object<'g> {
    /// # Safety
    /// `address` must be 0, or an object that something keeps alive.
    #[inline(always)]
    pub(super) unsafe fn at(gil: &'g Gil, address: usize) -> Option<Self> {
        (address != 0).then_some(Self { gil, address })
    }

    /// # Safety
    /// The object must have a field there that is null or owns an object.
    #[inline(always)]
    pub(super) unsafe fn field(self, offset: usize) -> Option<Self> {
        // SAFETY: the caller's promise.
        unsafe { Self::at(self.gil, read(self.address + offset)) }
    }

    /// As Python's `id`.
    pub fn id(self) -> usize {
        self.address
    }

    #[inline(always)]
    pub fn class(self) -> Class<'g> {
        // SAFETY: every object has a type.
        Class(Self { address: unsafe { read(self.address + layout::TYPE) }, ..self })
    }

    pub fn as_class(self) -> Option<Class<'g>> {
        self.class().has_flag(layout::IS_TYPE).then_some(Class(self))
    }

    /// A variable that an inner function uses is kept in a cell.
    pub(super) fn out_of_cell(self) -> Option<Self> {
        let class = self.class();
        if class.has_flag(layout::IS_HEAP_TYPE) || class.name() != b"cell" {
            return Some(self);
        }
        // SAFETY: a cell.
        unsafe { self.field(layout::REFERENT) }
    }

    /// Of a string.
    #[inline(always)]
    pub fn text(self) -> Option<Cow<'g, [u8]>> {
        const IS_PLAIN: u32 = layout::STRING_IS_COMPACT | layout::STRING_IS_ASCII;
        self.class().has_flag(layout::IS_STRING).then_some(())?;
        let interpreter = self.gil.interpreter;
        // SAFETY: a live string. The characters of a plain one follow its header.
        Some(unsafe {
            if read::<u32>(self.address + layout::STRING_STATE) & IS_PLAIN != IS_PLAIN {
                return Some(interpreter.text(self.address).into());
            }
            let start = (self.address + interpreter.layout.string_data.0) as *const u8;
            std::slice::from_raw_parts(start, read(self.address + layout::STRING_LENGTH)).into()
        })
    }

    #[inline(always)]
    pub fn is_text(self, text: &str) -> bool {
        self.text().is_some_and(|own| *own == *text.as_bytes())
    }

    /// Of a list or a tuple. Anything else has none.
    pub fn elements(self) -> impl Iterator<Item = Self> {
        let class = self.class();
        // SAFETY: the layouts of those two, whose elements are null or owned.
        let addresses: &[usize] = unsafe {
            let start = if class.has_flag(layout::IS_LIST) {
                read(self.address + layout::LIST_ITEMS)
            } else if class.has_flag(layout::IS_TUPLE) {
                self.address + self.gil.interpreter.layout.tuple_items
            } else {
                0
            };
            match start {
                0 => &[],
                _ => std::slice::from_raw_parts(
                    start as *const usize,
                    read(self.address + layout::SEQUENCE_LENGTH),
                ),
            }
        };
        // SAFETY: see above.
        addresses.iter().filter_map(move |&address| unsafe { Self::at(self.gil, address) })
    }

    /// The keys and values of a dict. Anything else has none.
    #[inline(always)]
    pub fn items(self) -> impl Iterator<Item = (Self, Self)> {
        let (is_dict, mut position) = (self.class().has_flag(layout::IS_DICT), 0usize);
        std::iter::from_fn(move || {
            let (mut key, mut value) = (0usize, 0usize);
            let [at, key_at, value_at] =
                [&raw mut position, &raw mut key, &raw mut value].map(|it| it as usize);
            // SAFETY: a dict, which owns what it hands out.
            unsafe {
                let next = self.gil.functions.next_in_dict;
                (is_dict && invoke(next, [self.address, at, key_at, value_at]) as i32 != 0)
                    .then_some(())?;
                Self::at(self.gil, key).zip(Self::at(self.gil, value))
            }
        })
    }

    /// The value under a key of a dict.
    pub fn item(self, key: &str) -> Option<Self> {
        self.items().find(|item| item.0.is_text(key)).map(|item| item.1)
    }

    /// What it holds in the `__slots__` of its own class.
    pub fn slot_values(self) -> impl Iterator<Item = Self> {
        let class = self.class();
        let is_member = |it: &Self| {
            !it.class().has_flag(layout::IS_HEAP_TYPE) && it.class().name() == b"member_descriptor"
        };
        let members = class
            .own_attributes()
            .into_iter()
            .flat_map(Self::items)
            .map(|it| it.1)
            .filter(is_member);
        // SAFETY: a descriptor that was made for this class tells where its instances own an object.
        members.filter_map(move |descriptor| unsafe {
            let member: usize = read(descriptor.address + layout::DESCRIPTOR_MEMBER);
            let is_object = read::<usize>(descriptor.address + layout::DESCRIPTOR_CLASS)
                == class.id()
                && read::<i32>(member + layout::MEMBER_KIND) == layout::OBJECT_MEMBER;
            is_object.then(|| self.field(read(member + layout::MEMBER_OFFSET))).flatten()
        })
    }

    /// Its `__dict__`.
    pub fn attributes(self) -> Option<Self> {
        let gil = self.gil;
        // SAFETY: a live object. The result is null, or where its dict is kept.
        unsafe {
            match gil.without_collection(|| invoke(gil.functions.dict_slot, [self.address])) {
                0 => None,
                slot => Self::at(gil, read(slot)),
            }
        }
    }
}

#[derive(Clone, Copy)]
pub struct Class<'g>(Object<'g>);

impl<'g> Class<'g> {
    pub fn id(self) -> usize {
        self.0.address
    }

    #[inline(always)]
    pub(super) fn has_flag(self, flag: u64) -> bool {
        // SAFETY: a type.
        unsafe { read::<u64>(self.0.address + layout::TYPE_FLAGS) & flag != 0 }
    }

    pub fn name(self) -> &'g [u8] {
        // SAFETY: every type has a name.
        unsafe { CStr::from_ptr(read::<*const c_char>(self.0.address + layout::TYPE_NAME)) }
            .to_bytes()
    }

    /// What its own body defines, if it was written in Python.
    pub fn attribute(self, name: &str) -> Option<Object<'g>> {
        self.own_attributes()?.item(name)
    }

    fn own_attributes(self) -> Option<Object<'g>> {
        self.has_flag(layout::IS_HEAP_TYPE).then_some(())?;
        // SAFETY: such a type owns its dict.
        unsafe { self.0.field(layout::TYPE_DICT) }
    }

    /// Itself and the bases whose fields its instances have.
    #[inline(always)]
    pub fn layout_bases(self) -> impl Iterator<Item = Self> {
        // SAFETY: a type owns its base.
        std::iter::successors(Some(self), |it| unsafe { it.0.field(layout::TYPE_BASE) }.map(Self))
    }

    /// Itself and all its bases.
    pub fn lineage(self) -> impl Iterator<Item = Self> {
        // SAFETY: a type owns this tuple.
        let order = unsafe { self.0.field(layout::TYPE_MRO) };
        order.into_iter().flat_map(Object::elements).filter_map(Object::as_class)
    }

    /// The direct ones, of a class that was written in Python.
    pub fn subclasses(self) -> impl Iterator<Item = Self> {
        // SAFETY: such a type has no dict here, or one whose values are weak references.
        unsafe {
            let is_listed = self.has_flag(layout::IS_HEAP_TYPE);
            let listed = is_listed.then(|| self.0.field(layout::TYPE_SUBCLASSES)).flatten();
            let references = listed.into_iter().flat_map(Object::items);
            references.filter_map(|(_, reference)| reference.field(layout::REFERENT)?.as_class())
        }
    }
}
