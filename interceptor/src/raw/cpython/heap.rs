//! The objects that Python's collector tracks, and what each refers to. This reads what a
//! collection reads, and writes nothing: no reference count and no mark changes.

use super::{Gil, Object, layout};
use crate::raw::address_set::AddressSet;
use crate::raw::arch;
use crate::raw::call::invoke;
use crate::raw::memory::read;
use crate::raw::probe::Probe;
use std::cell::RefCell;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// Two links come before each tracked object. Their lowest bits are flags.
const LINKS_BYTES: usize = 16;
const LINK_FLAGS: usize = 3;
/// A generation is the head of a circular list, and two counters.
const GENERATION_BYTES: usize = 24;
const GENERATION_COUNT: usize = 3;
/// From the generation of `gc.freeze` to the flag of a running collection.
const FROZEN_TO_FLAG_BYTES: usize = 96;
/// Objects that follow each other in a list mostly do so in memory.
const PREFETCH_BYTES: usize = 512;
const MAX_GENERATIONS_OFFSET: usize = 16 << 10;

/// The collector's state, in the main interpreter.
#[derive(Clone, Copy)]
pub struct Collector<'g> {
    gil: &'g Gil,
    generations: usize,
    frozen: usize,
}

impl<'g> Collector<'g> {
    /// Its offset changes even between patch releases, so it is known by its row of lists.
    pub fn find(gil: &'g Gil, probe: &Probe) -> Option<Self> {
        static OFFSET: AtomicUsize = AtomicUsize::new(0);
        let state = gil.main_interpreter_state()?;
        let is_list = |head: usize| {
            let link = |of: usize, offset| probe.word((of & !LINK_FLAGS).wrapping_add(offset));
            let is_head = |link: Option<usize>| link.is_some_and(|it| it & !LINK_FLAGS == head);
            (probe.words(head)).is_some_and(|[next, previous]| {
                is_head(link(next, 8)) && is_head(link(previous, 0))
            })
        };
        (OFFSET.load(Relaxed)..MAX_GENERATIONS_OFFSET).step_by(8).find_map(|offset| {
            let generations = state + offset;
            let end = generations + GENERATION_COUNT * GENERATION_BYTES;
            (generations..end).step_by(GENERATION_BYTES).all(is_list).then_some(())?;
            // Until 3.13 a pointer lies between them.
            let frozen = [end + 8, end].into_iter().find(|&head| is_list(head))?;
            OFFSET.store(offset, Relaxed);
            Some(Self { gil, generations, frozen })
        })
    }

    /// A finalizer is running, and the objects that are about to go are in no list.
    pub fn is_collecting(self) -> bool {
        // SAFETY: inside the interpreter's state.
        unsafe { read::<i32>(self.frozen + FROZEN_TO_FLAG_BYTES) != 0 }
    }

    /// All that it tracks.
    #[inline(always)]
    fn objects(self) -> impl Iterator<Item = Object<'g>> {
        // SAFETY: the GIL guards the lists, whose members are whole objects.
        let next = |links: &usize| Some(unsafe { read::<usize>(*links) } & !LINK_FLAGS);
        let members = move |head| {
            std::iter::successors(next(&head), next).take_while(move |&links| links != head)
        };
        let heads =
            (0..GENERATION_COUNT).map(move |index| self.generations + index * GENERATION_BYTES);
        (heads.chain([self.frozen]).flat_map(members))
            .map(move |links| Object { gil: self.gil, address: links + LINKS_BYTES })
            .inspect(|object| arch::prefetch(object.address + PREFETCH_BYTES))
            // A destructor may have let go of the GIL.
            .filter(|object| object.reference_count() > 0)
    }

    /// Shows each of them to `look`, which may give up.
    pub fn read_heap(self, mut look: impl FnMut(Object<'g>) -> Option<()>) -> Option<Heap<'g>> {
        let heap = Heap { gil: self.gil, objects: RefCell::default() };
        let mut objects = self.objects().filter(|object| object.address.is_multiple_of(16));
        objects.try_for_each(|object| heap.admit(object).and_then(|()| look(object)))?;
        Some(heap)
    }
}

/// Addresses that are known to be live objects.
pub struct Heap<'g> {
    gil: &'g Gil,
    objects: RefCell<AddressSet>,
}

impl<'g> Heap<'g> {
    #[inline(always)]
    pub fn get(&self, address: usize) -> Option<Object<'g>> {
        let is_known = address.is_multiple_of(16) && self.objects.borrow().contains(address);
        is_known.then_some(Object { gil: self.gil, address })
    }

    #[inline(always)]
    fn admit(&self, object: Object<'g>) -> Option<()> {
        self.objects.borrow_mut().insert(object.address).map(drop)
    }

    pub fn addresses_except(&self, others: &AddressSet) -> Option<Vec<usize>> {
        self.objects.borrow().difference(others)
    }

    /// Adds an object that the collector passes over, if it may lead to a tensor: a NumPy view, or
    /// a plain tuple or dict, which is not tracked while it holds only such things.
    #[inline(always)]
    pub fn admit_untracked(&self, object: Object<'g>) -> Option<()> {
        let may_lead = |it: Object| it.is_plain_container() || it.array_base().is_some();
        let mut is_worth_it = object.array_base().is_some();
        if object.is_plain_container() {
            object.referents(|inner| {
                is_worth_it |= may_lead(inner);
                !is_worth_it
            });
        }
        (is_worth_it && object.address.is_multiple_of(16)).then(|| self.admit(object))?
    }

    /// Shows what the object at `address` owns references to, once for each reference, for as long
    /// as `look` asks for more.
    #[inline(always)]
    pub fn referents(&self, address: usize, look: impl FnMut(Object<'g>) -> bool) {
        if let Some(object) = self.get(address) {
            object.referents(look);
        }
    }
}

impl<'g> Object<'g> {
    /// Only for one that the collector tracks, a plain container or an array.
    #[inline(always)]
    fn referents<F: FnMut(Self) -> bool>(self, look: F) {
        extern "C" fn visit<'g, F: FnMut(Object<'g>) -> bool>(
            address: usize,
            context: usize,
        ) -> i32 {
            // SAFETY: the context below, and an object that the traversed one owns.
            unsafe {
                let (gil, look) = &mut *(context as *mut (&'g Gil, F));
                (!Object::at(gil, address).is_none_or(look)).into()
            }
        }
        let mut context = (self.gil, look);
        // SAFETY: a whole object, which `gc.get_referents` could traverse in the same way just now.
        unsafe {
            match read::<usize>(self.class().id() + layout::TYPE_TRAVERSE) {
                0 => _ = self.array_base().map(context.1),
                traverse => {
                    let visit = visit::<F> as *const () as usize;
                    invoke(traverse, [self.address, visit, &raw mut context as usize]);
                }
            }
        }
    }

    #[inline(always)]
    fn is_plain_container(self) -> bool {
        self.class().has_flag(layout::IS_TUPLE | layout::IS_DICT) && self.class().is_built_in()
    }

    #[inline(always)]
    pub fn reference_count(self) -> u32 {
        // SAFETY: a live object. From 3.12 the upper half holds other things.
        unsafe { read(self.address) }
    }

    /// What owns a NumPy array's memory. After `tensor.numpy()` that is a tensor.
    #[inline(always)]
    fn array_base(self) -> Option<Self> {
        let class = self.class();
        let is_array = !class.has_flag(layout::IS_STRING | layout::IS_HEAP_TYPE)
            && class.basic_size() > layout::ARRAY_BASE
            && class.name() == b"numpy.ndarray";
        // SAFETY: part of NumPy's binary interface.
        is_array.then(|| unsafe { self.field(layout::ARRAY_BASE) })?
    }
}
