//! Under which name an object holds another. Unlike `Object::attributes`, nothing here makes a
//! `__dict__` for an instance that has done without one.

use super::layout::{self, InlineValues};
use super::{Class, Object};
use crate::raw::memory::read;
use std::ffi::{CStr, c_char};

impl<'g> Object<'g> {
    /// The dict of its attributes, if it has one already.
    pub fn existing_dict(self) -> Option<Self> {
        let class = self.class();
        let is_managed = self.gil.interpreter.layout.inline_values.is_some()
            && class.has_flag(layout::HAS_MANAGED_DICT);
        // SAFETY: the class tells where its instances keep it. In 3.12 an odd word is no dict.
        unsafe {
            let offset = match read::<isize>(class.id() + layout::TYPE_DICT_OFFSET) {
                _ if is_managed => layout::MANAGED_DICT,
                offset @ 1.. => offset,
                _ => return None,
            };
            let address: usize = read(self.address.wrapping_add_signed(offset));
            Self::at(self.gil, if address & 1 == 0 { address } else { 0 })
        }
    }

    /// Where the values of its attributes start, if it keeps them without a dict.
    fn inline_values(self) -> Option<usize> {
        let class = self.class();
        let kind = self.gil.interpreter.layout.inline_values?;
        class.has_flag(layout::HAS_MANAGED_DICT).then_some(())?;
        // SAFETY: such an object has these words before its header, or the values after its fields.
        unsafe {
            let word = |offset| read::<usize>(self.address.wrapping_add_signed(offset));
            match kind {
                InlineValues::Pointer => Some(word(layout::MANAGED_DICT - 8)).filter(|&it| it != 0),
                InlineValues::InPlaceOfDict => {
                    Some(word(layout::MANAGED_DICT)).filter(|it| it & 1 == 1).map(|it| it + 1)
                }
                InlineValues::AfterFields => {
                    let header = self.address + class.basic_size();
                    (class.has_flag(layout::HAS_INLINE_VALUES)
                        && read::<u8>(header + layout::VALUES_ARE_VALID) != 0)
                        .then_some(header + 8)
                }
            }
        }
    }

    /// The names and values of the attributes that it keeps without a dict.
    pub fn inline_attributes(self) -> impl Iterator<Item = (Self, Self)> {
        let (gil, class) = (self.gil, self.class());
        let values = self.inline_values().filter(|_| class.has_flag(layout::IS_HEAP_TYPE));
        // SAFETY: the class keeps the names, and each instance has a slot for every one of them.
        values.into_iter().flat_map(move |values| unsafe {
            let keys: usize = read(class.id() + gil.interpreter.layout.shared_keys);
            let count = if keys == 0 { 0 } else { read(keys + layout::KEYS_COUNT) };
            (0..count).filter_map(move |index: usize| {
                let indices_bytes = 1usize << read::<u8>(keys + layout::KEYS_LOG_INDICES_BYTES);
                let entry = keys + layout::KEYS_INDICES + indices_bytes + 16 * index;
                Self::at(gil, read(entry)).zip(Self::at(gil, read(values + 8 * index)))
            })
        })
    }

    /// An attribute of the instance itself.
    pub fn own_attribute(self, name: &str) -> Option<Self> {
        let inline = self.inline_attributes().find(|it| it.0.is_text(name)).map(|it| it.1);
        inline.or_else(|| self.existing_dict()?.item(name))
    }

    /// The slot, or the field of a built-in type, that holds `value`.
    pub fn member_holding(self, value: Self) -> Option<&'g [u8]> {
        // SAFETY: a type's table of members ends at one without a name, and tells where instances
        // of the type and of its subclasses have each.
        self.class().layout_bases().find_map(|class| unsafe {
            let table =
                Some(read::<usize>(class.id() + layout::TYPE_MEMBERS)).filter(|&it| it != 0)?;
            let members = (table..).step_by(layout::MEMBER_BYTES);
            let member = members.take_while(|&it| read::<usize>(it) != 0).find(|&member| {
                let kind: i32 = read(member + layout::MEMBER_KIND);
                let offset: usize = read(member + layout::MEMBER_OFFSET);
                [layout::OBJECT_MEMBER, layout::OPTIONAL_OBJECT_MEMBER].contains(&kind)
                    && read::<usize>(self.address.wrapping_add(offset)) == value.address
            })?;
            Some(CStr::from_ptr(read::<*const c_char>(member)).to_bytes())
        })
    }

    /// Of a list, a tuple or a dict.
    #[inline(always)]
    pub fn length(self) -> Option<usize> {
        // SAFETY: all three have it in the same place.
        (self.class().has_flag(layout::IS_LIST | layout::IS_TUPLE | layout::IS_DICT))
            .then(|| unsafe { read(self.address + layout::SEQUENCE_LENGTH) })
    }

    pub fn is_exception(self) -> bool {
        self.class().has_flag(layout::IS_EXCEPTION)
    }

    /// Whether its type is the built-in one of this name.
    pub fn is_a(self, name: &str) -> bool {
        self.class().is_built_in() && self.class().name() == name.as_bytes()
    }
}

impl Class<'_> {
    pub fn is_built_in(self) -> bool {
        !self.has_flag(layout::IS_HEAP_TYPE)
    }

    /// The bytes of an instance's fields.
    pub fn basic_size(self) -> usize {
        // SAFETY: a type.
        unsafe { read(self.id() + layout::TYPE_BASIC_SIZE) }
    }
}
