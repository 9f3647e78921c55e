//! A value whose type only its user knows. `Box<dyn Any>` would cost an indirect call at each use.

use std::any::{Any, TypeId};

#[derive(Default)]
pub struct AnyBox(Option<(TypeId, Box<dyn Any + Send>)>);

impl AnyBox {
    pub fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    /// A value of another type is replaced.
    #[inline(always)]
    pub fn get_or_make<T: Any + Send>(&mut self, make: impl FnOnce() -> Box<T>) -> &mut T {
        let value = match &mut self.0 {
            Some((type_id, value)) if *type_id == TypeId::of::<T>() => value,
            other => &mut other.insert((TypeId::of::<T>(), make())).1,
        };
        // SAFETY: the id beside the value is that of its type, which is `T`.
        unsafe { &mut *(&raw mut **value).cast::<T>() }
    }
}
