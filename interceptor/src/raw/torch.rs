//! Reads PyTorch's tensors and autograd's nodes.
//!
//! Its own accessor for a tensor's address copies a copy-on-write tensor, and prints an error for a
//! sparse or a fake one. So we follow two pointers instead, which have been the first fields of
//! `TensorImpl` and `StorageImpl` all along. That is checked against the C++ type information before
//! it is trusted.

use super::call::invoke;
use super::cpython::Object;
use super::memory::{self, read};
use super::{elf, thread};
use once_cell::race::OnceBox;
use std::ffi::CStr;
use std::marker::PhantomData;
use std::sync::atomic::{AtomicU32, AtomicUsize, Ordering::Relaxed};

/// Past the virtual table's address and the reference counts.
const FIRST_FIELD: usize = 16;
/// Each check takes system calls, so a layout that keeps failing it is given up.
const MAX_FAILED_CHECKS: u32 = 256;

struct Functions {
    gradient: Option<usize>,
    dtype: Option<usize>,
    storage_bytes: Option<usize>,
    thread_id: Option<usize>,
}

fn functions() -> &'static Functions {
    static FUNCTIONS: OnceBox<Functions> = OnceBox::new();
    FUNCTIONS.get_or_init(|| {
        let find = |name| elf::find_map(|module| module.symbol(name));
        Box::new(Functions {
            gradient: find(c"_ZNK3c1010TensorImpl4gradEv"),
            dtype: find(c"aoti_torch_get_dtype"),
            storage_bytes: find(c"aoti_torch_get_storage_size"),
            thread_id: find(c"_ZN2at14RecordFunction15currentThreadIdEv"),
        })
    })
}

/// Whether a C++ object with virtual functions is at `address`, and has just this type.
fn is_object_of(address: usize, mangled_type: &CStr) -> bool {
    // SAFETY: each word is checked to be readable.
    let word =
        |at: usize| (at != 0 && memory::is_readable(at)).then(|| unsafe { read::<usize>(at) });
    let type_info = word(address).and_then(|table| word(table.wrapping_sub(8)));
    let name = type_info.and_then(|info| word(info.wrapping_add(8)));
    let mut wanted = mangled_type.to_bytes_with_nul().iter().enumerate();
    name.is_some_and(|name| {
        wanted.all(|(at, &byte)| word(name.wrapping_add(at)).is_some_and(|it| it as u8 == byte))
    })
}

/// A field that points to an object of a known type, at one of a few offsets.
struct CheckedField {
    /// 0 until it has been seen to hold one.
    offset: AtomicUsize,
    failed_count: AtomicU32,
}

impl CheckedField {
    const fn new() -> Self {
        Self { offset: AtomicUsize::new(0), failed_count: AtomicU32::new(0) }
    }

    /// # Safety
    /// `holder` must be a live object that reaches past all of `offsets`.
    #[inline(always)]
    unsafe fn read(&self, holder: usize, offsets: &[usize], mangled_type: &CStr) -> Option<usize> {
        // SAFETY: the caller's promise.
        let word = |offset: usize| unsafe { read::<usize>(holder + offset) };
        let mut offset = self.offset.load(Relaxed);
        if offset == 0 {
            (!self.is_given_up() && offsets.iter().any(|&it| word(it) != 0)).then_some(())?;
            self.failed_count.fetch_add(1, Relaxed);
            offset = *offsets.iter().find(|&&it| is_object_of(word(it), mangled_type))?;
            self.offset.store(offset, Relaxed);
        }
        Some(word(offset)).filter(|&address| address != 0)
    }

    fn is_given_up(&self) -> bool {
        self.offset.load(Relaxed) == 0 && self.failed_count.load(Relaxed) >= MAX_FAILED_CHECKS
    }
}

static STORAGE_OF_TENSOR: CheckedField = CheckedField::new();
static TENSOR_OF_OBJECT: CheckedField = CheckedField::new();

/// Whether this release has turned out to keep its tensors in another way.
pub fn has_unknown_layout() -> bool {
    STORAGE_OF_TENSOR.is_given_up() || TENSOR_OF_OBJECT.is_given_up()
}

/// A live `TensorImpl`.
#[derive(Clone, Copy)]
pub struct Tensor<'a>(usize, PhantomData<&'a ()>);

impl<'a> Tensor<'a> {
    /// # Safety
    /// `address` must be a `TensorImpl` that outlives the result.
    pub unsafe fn at(address: usize) -> Self {
        Self(address, PhantomData)
    }

    /// # Safety
    /// `reference` must be an `at::Tensor`, which is one pointer, and outlive the result.
    pub unsafe fn behind(reference: usize) -> Self {
        // SAFETY: the caller's promise.
        unsafe { Self::at(read(reference)) }
    }

    /// What a Python object stands for, if it is a tensor.
    #[inline(always)]
    pub fn of(object: Object<'a>) -> Option<Self> {
        static BASE_CLASS: AtomicUsize = AtomicUsize::new(0);
        let mut bases = object.class().layout_bases();
        let base = match BASE_CLASS.load(Relaxed) {
            0 => bases.find(|base| base.name() == b"torch._C.TensorBase"),
            known => bases.find(|base| base.id() == known),
        };
        BASE_CLASS.store(base?.id(), Relaxed);
        // SAFETY: the object holds its tensor after its header. Older releases put a flag first.
        unsafe {
            let address =
                TENSOR_OF_OBJECT.read(object.address, &[16, 24], c"N3c1010TensorImplE")?;
            Some(Self::at(address))
        }
    }

    pub fn id(self) -> usize {
        self.0
    }

    /// Where its storage starts. Sparse, meta and wrapper tensors have no memory of their own.
    #[inline(always)]
    pub fn block_address(self) -> Option<usize> {
        // SAFETY: a live tensor, and the storage that it owns.
        unsafe {
            let storage = STORAGE_OF_TENSOR.read(self.0, &[FIRST_FIELD], c"N3c1011StorageImplE")?;
            Some(read(storage + FIRST_FIELD)).filter(|&address| address != 0)
        }
    }

    /// The address of its `StorageImpl`, and the size of that one's memory. Only for one with a block.
    pub fn storage(self) -> Option<(usize, u64)> {
        self.block_address()?;
        let (tensor, mut bytes) = (self.0, -1i64);
        // SAFETY: a function of the stable C API, which takes the address of an `at::Tensor`. It
        // fails only where there is no storage. The field is the one that gave the block.
        let storage = unsafe {
            let arguments = [&raw const tensor as usize, &raw mut bytes as usize];
            invoke(functions().storage_bytes?, arguments);
            read(self.0 + FIRST_FIELD)
        };
        Some((storage, u64::try_from(bytes).ok()?))
    }

    /// Its `.grad`. If it has none, that is a tensor with no block.
    pub fn gradient(self) -> Option<Self> {
        // SAFETY: a method that gives a reference to a field, and never throws.
        Some(unsafe { Self::behind(invoke(functions().gradient?, [self.0])) })
    }

    /// PyTorch's code for its type of element.
    pub fn dtype(self) -> Option<u8> {
        let (tensor, mut dtype) = (self.0, -1i32);
        // SAFETY: a function of the stable C API, which takes the address of an `at::Tensor`.
        unsafe {
            invoke(functions().dtype?, [&raw const tensor as usize, &raw mut dtype as usize])
        };
        u8::try_from(dtype).ok()
    }
}

/// Autograd counts each thread's nodes, and each node keeps its number and its thread's.
#[derive(Clone, Copy, Hash)]
pub struct NodeId {
    pub thread: u64,
    pub number: u64,
}

impl NodeId {
    /// Of a node that this thread is making.
    #[inline(always)]
    pub fn on_this_thread(number: u64) -> Option<Self> {
        let thread = &thread::state().torch.id;
        if thread.get() == 0 {
            // SAFETY: it takes nothing. The node's constructor is about to ask the same.
            thread.set(unsafe { invoke(functions().thread_id?, []) } as u64);
        }
        Some(Self { thread: thread.get(), number })
    }

    /// What a node's id may be. Its fields start later in the releases that share nodes through
    /// `std::shared_ptr`, and the wrong reading matches no node that was made.
    ///
    /// # Safety
    /// `node` must be a live `torch::autograd::Node`.
    #[inline(always)]
    pub unsafe fn readings_of(node: usize) -> [Self; 2] {
        // SAFETY: the caller's promise. A node is far larger than this.
        [16, 24].map(|at| unsafe { Self { number: read(node + at), thread: read(node + at + 24) } })
    }
}
