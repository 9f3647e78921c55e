//! The calls inside PyTorch that tell what its tensors are for. `roles` makes sense of them.
//!
//! A release that lacks one of these loses only what that one tells.

use super::{framework_hooks, is_defined};
use crate::holders;
use crate::hooks::routes::Routes;
use crate::raw::arch::RESULT_ARGUMENTS;
use crate::raw::call::Call;
use crate::raw::cpython::Gil;
use crate::raw::memory;
use crate::raw::thread::{self, Raised};
use crate::raw::torch::{NodeId, Tensor};
use crate::recorder::Recorder;
use crate::roles::{Request, allocations, autograd, forward, optimizers, setup};
use std::ffi::{CStr, c_char};

/// The lowest bits of a `DispatchKeySet`.
const CPU_BACKEND: usize = 1;
const CUDA_BACKEND: usize = 2;

/// One function, in each form that releases have had, and what is missing without it.
pub(super) struct Signal {
    tells: &'static str,
    pub hooks: &'static [&'static Routes],
}

const FORWARD_CALLS: &str = "modules, forward passes and buffers";

pub(super) static SIGNALS: [Signal; 16] = [
    Signal {
        tells: FORWARD_CALLS,
        hooks: framework_hooks! { before "_ZN5torch3jit6tracer15getTracingStateEv" => ask_if_tracing, },
    },
    Signal {
        tells: "the weights of a model that has not run",
        hooks: framework_hooks! { before "_ZN3c1010TensorImpl17set_requires_gradEb" => set_requires_grad, },
    },
    Signal {
        tells: "the weights of a model that has not run",
        hooks: framework_hooks! { before
            "_Z16THPVariable_WrapN2at10TensorBaseE" => wrap_for_python,
            "_Z16THPVariable_WrapRKN2at10TensorBaseE" => wrap_for_python,
            "_Z16THPVariable_WrapON2at10TensorBaseE" => wrap_for_python,
        },
    },
    Signal {
        tells: "activations",
        hooks: framework_hooks! {
            "_ZN5torch8autograd13SavedVariableC1ERKN2at6TensorEbb" => save_for_backward,
        },
    },
    Signal {
        tells: "saved Python numbers from activations",
        hooks: framework_hooks! { before
            "_ZN2at6detail20scalar_tensor_staticERKN3c106ScalarESt8optionalINS1_10ScalarTypeEES5_INS1_6DeviceEE" => wrap_number,
        },
    },
    Signal {
        tells: "the effect of checkpointing on activations",
        hooks: framework_hooks! { before
            "_ZN5torch8autograd13SavedVariable23set_hooks_and_pack_dataEOSt10unique_ptrINS0_18SavedVariableHooksESt14default_deleteIS3_EERKN2at6TensorE" => offer_to_hooks,
        },
    },
    Signal {
        tells: "modules in the backward pass",
        hooks: framework_hooks! { "_ZN2at15sequence_number17get_and_incrementEv" => number_node, },
    },
    Signal {
        tells: "the backward pass's temporaries",
        hooks: framework_hooks! { before
            "_ZN5torch8autograd6Engine7executeERKSt6vectorINS0_4EdgeESaIS3_EERKS2_IN2at6TensorESaIS9_EEbbbS7_" => run_backward,
            "_ZN5torch8autograd6Engine7executeERKSt6vectorINS0_4EdgeESaIS3_EERKS2_IN2at6TensorESaIS9_EEbbbS7_b" => run_backward,
        },
    },
    Signal {
        tells: "backward passes",
        hooks: framework_hooks! {
            "_ZN5torch8autograd6Engine17evaluate_functionERSt10shared_ptrINS0_9GraphTaskEEPNS0_4NodeERNS0_11InputBufferERKS2_INS0_10ReadyQueueEE" => run_node,
        },
    },
    Signal {
        tells: "new gradients",
        hooks: framework_hooks! { before
            "_ZN5torch8autograd14AccumulateGrad5applyEOSt6vectorIN2at6TensorESaIS4_EE" => accumulate,
        },
    },
    Signal {
        tells: "new gradients",
        hooks: framework_hooks! { before "_ZN3c1010TensorImpl12mutable_gradEv" => change_gradient, },
    },
    Signal {
        tells: "optimizer steps and state",
        hooks: framework_hooks! { before
            "_ZN5torch8autograd8profiler25record_function_enter_newERKSsRKSt8optionalISsE" => open_range,
            "_ZN5torch8autograd8profiler25record_function_enter_newERKNSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEERKSt8optionalIS7_E" => open_range,
        },
    },
    Signal {
        tells: "optimizer steps and state",
        hooks: framework_hooks! { before "_ZN2at14RecordFunctionD1Ev" => destroy_range, },
    },
    Signal {
        tells: "shapes and the KV cache",
        hooks: framework_hooks! { before
            "_ZN2at6detail13empty_genericEN3c108ArrayRefIlEEPNS1_9AllocatorENS1_14DispatchKeySetENS1_10ScalarTypeESt8optionalINS1_12MemoryFormatEE" => make_dense,
        },
    },
    Signal {
        tells: "some shapes",
        hooks: framework_hooks! { before
            "_ZN2at6detail21empty_strided_genericEN3c108ArrayRefIlEES3_PNS1_9AllocatorENS1_14DispatchKeySetENS1_10ScalarTypeE" => make_strided,
        },
    },
    Signal {
        tells: "some shapes",
        hooks: framework_hooks! {
            "_ZN2at6native7resize_ERKNS_6TensorEN3c108ArrayRefIlEESt8optionalINS4_12MemoryFormatEE" => resize::<false>,
            "_ZN2at6native12resize_cuda_ERKNS_6TensorEN3c108ArrayRefIlEESt8optionalINS4_12MemoryFormatEE" => resize::<true>,
        },
    },
];

/// For when PyTorch has been loaded into Python: says what this release does not let us see.
pub(super) fn check_signals(recorder: &Recorder) {
    let lacking = SIGNALS.iter().filter(|signal| !signal.hooks.iter().any(is_defined));
    let mut missing: Vec<_> = lacking.map(|signal| signal.tells).collect();
    missing.dedup();
    if !missing.contains(&FORWARD_CALLS) {
        forward::start_watching();
    }
    if !missing.is_empty() {
        let missing = missing.join("; ");
        recorder.notice(format!("this release of PyTorch does not let memhook tell: {missing}"));
    }
}

// SAFETY, for the hooks below: each mangled name spells the arguments, which outlive the call. All
// are functions that Python's objects may be used around.

fn ask_if_tracing(call: Call) {
    if forward::may_be_call(call.return_address())
        // SAFETY: see above.
        && let Some(gil) = unsafe { Gil::if_held() }
    {
        forward::enter_module(&gil, call.return_address());
    }
}

/// `(this, requires_grad)`
fn set_requires_grad(call: Call) {
    // SAFETY: see above.
    if let (Some(gil), tensor) = unsafe { (Gil::if_held(), Tensor::at(call.argument(0))) } {
        setup::set_requires_grad(&gil, tensor);
    }
}

/// `(tensor)`
fn wrap_for_python(call: Call) {
    // SAFETY: see above.
    super::pinned::note_tensor(unsafe { Tensor::behind(call.argument(0)) });
    if setup::wants_results()
        // SAFETY: see above.
        && let (Some(gil), tensor) = unsafe { (Gil::if_held(), Tensor::behind(call.argument(0))) }
    {
        setup::take_result(&gil, tensor);
    }
    if holders::is_due()
        // SAFETY: see above.
        && let Some(gil) = unsafe { Gil::if_held() }
    {
        holders::after_operator(&gil);
    }
}

/// `(this, tensor, ..)`
fn save_for_backward(call: Call, real: impl FnOnce() -> usize) -> usize {
    let has_offered = &thread::state().torch.has_offered;
    // A hook may itself save tensors.
    let _outer = Raised::new(has_offered);
    has_offered.set(false);
    let result = real();
    if !has_offered.get() {
        // SAFETY: see above.
        autograd::save(unsafe { Tensor::behind(call.argument(1)) });
    }
    result
}

/// `(this, hooks, tensor)`
fn offer_to_hooks(call: Call) {
    thread::state().torch.has_offered.set(true);
    // SAFETY: see above.
    autograd::offer(unsafe { Tensor::behind(call.argument(2)) });
}

fn wrap_number(_: Call) {
    thread::state().torch.is_wrapping_number.set(true);
}

fn number_node(_: Call, real: impl FnOnce() -> usize) -> usize {
    let number = real();
    NodeId::on_this_thread(number as u64).inspect(|&node| autograd::make_node(node));
    number
}

fn run_backward(_: Call) {
    autograd::begin_backward();
}

/// `(this, task, node, ..)`
fn run_node(call: Call, real: impl FnOnce() -> usize) -> usize {
    // SAFETY: see above.
    let _inside = autograd::InNode::new(unsafe { NodeId::readings_of(call.argument(2)) });
    let accumulated = Accumulated(thread::state().torch.accumulated.take());
    let result = real();
    if let variable @ 1.. = thread::state().torch.accumulated.get() {
        // SAFETY: the node owns its variable, and our caller the node.
        autograd::note_gradient_of(unsafe { Tensor::at(variable) });
    }
    drop(accumulated);
    result
}

/// An outer node's variable. An exception must not leave the inner one's behind.
struct Accumulated(usize);

impl Drop for Accumulated {
    fn drop(&mut self) {
        thread::state().torch.accumulated.set(self.0);
        thread::state().torch.is_accumulating.set(false);
    }
}

fn accumulate(_: Call) {
    let state = &thread::state().torch;
    state.is_accumulating.set(state.backward.get().0 > 0);
    optimizers::note_accumulation();
}

/// `(this)`
fn change_gradient(call: Call) {
    let state = &thread::state().torch;
    if state.is_accumulating.take() {
        state.accumulated.set(call.argument(0));
    } else {
        // This is the last chance to see a gradient that the program has put there itself.
        // SAFETY: see above.
        autograd::note_gradient_of(unsafe { Tensor::at(call.argument(0)) });
    }
}

/// `(name, ..)`
fn open_range(call: Call) {
    // SAFETY: both of libstdc++'s strings start with the address of their characters.
    let name =
        unsafe { CStr::from_ptr(memory::read::<*const c_char>(call.argument(RESULT_ARGUMENTS))) };
    optimizers::open_range(name.to_bytes());
}

fn destroy_range(_: Call) {
    if thread::state().torch.is_in_optimizer.get()
        // SAFETY: see above.
        && let Some(gil) = unsafe { Gil::if_held() }
    {
        optimizers::destroy_range(&gil);
    }
}

/// # Safety
/// The arguments from `index` must be an `ArrayRef<int64_t>`.
unsafe fn numbers<'a>(call: Call, index: usize) -> &'a [i64] {
    match call.argument(index + 1) {
        0 => &[],
        // SAFETY: the caller's promise.
        count => unsafe { std::slice::from_raw_parts(call.argument(index) as *const i64, count) },
    }
}

/// # Safety
/// The arguments from `index` must be an allocator, a `DispatchKeySet` and a `ScalarType`.
unsafe fn expect(call: Call, sizes: &[i64], strides: Option<&[i64]>, index: usize) {
    // SAFETY: the caller's promise.
    let [keys, dtype] = [1, 2].map(|offset| unsafe { call.variadic_argument(index + offset) });
    let request =
        Request { sizes, strides, dtype: dtype as u8, is_on_gpu: keys & CUDA_BACKEND != 0 };
    allocations::expect((keys & (CPU_BACKEND | CUDA_BACKEND) != 0).then_some(request));
}

/// `(sizes, allocator, keys, dtype, ..)`
fn make_dense(call: Call) {
    // SAFETY: see above.
    unsafe { expect(call, numbers(call, RESULT_ARGUMENTS), None, RESULT_ARGUMENTS + 2) }
}

/// `(sizes, strides, allocator, keys, dtype)`
fn make_strided(call: Call) {
    // SAFETY: see above.
    unsafe {
        let [sizes, strides] = [0, 2].map(|offset| numbers(call, RESULT_ARGUMENTS + offset));
        expect(call, sizes, Some(strides), RESULT_ARGUMENTS + 4)
    }
}

/// `(tensor, sizes, ..)`. Many operators make their result empty, and give it its size later. That
/// may need no new block.
fn resize<const IS_ON_GPU: bool>(call: Call, real: impl FnOnce() -> usize) -> usize {
    // SAFETY: see above.
    let (tensor, sizes) = unsafe { (Tensor::behind(call.argument(0)), numbers(call, 1)) };
    let request = |dtype| Request { sizes, strides: None, dtype, is_on_gpu: IS_ON_GPU };
    allocations::expect(tensor.dtype().map(request));
    let result = real();
    allocations::expect(None);
    result
}
