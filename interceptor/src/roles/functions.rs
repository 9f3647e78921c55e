//! The few Python functions whose frames tell what a tensor is for.

use crate::raw::cpython::{self, LiveFrame};
use crate::stacks::cache::Recent;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Function {
    /// Runs a module and its hooks.
    CallModule,
    /// Any `forward`, which a program may call directly.
    Forward,
    /// Any `__init__`.
    Construct,
    /// What `.cuda()` and `.to()` come to.
    MoveModule,
    /// Makes the copy of an object for `deepcopy`.
    Copy,
    NewParameter,
    /// Wraps the `step` of every subclass of `Optimizer`.
    StepOptimizer,
    /// Brings one tensor of a checkpoint to its parameter's device.
    LoadOptimizerState,
    /// Runs a function whose activations are dropped, to be computed again.
    Checkpoint,
    /// The rest of that file, which saves the function's inputs.
    InCheckpointing,
    /// Runs a `torch.autograd.Function`.
    ApplyCustom,
    SaveOnCpu,
    /// FSDP gives a parameter its memory back, to gather its shards there.
    Unshard,
    InKvCache,
    Other,
}

/// The end of a file's path, a function's name or nothing for any, and what that is. The first
/// match holds.
const KNOWN: [(&str, &str, Function); 16] = [
    ("torch/nn/modules/module.py", "_call_impl", Function::CallModule),
    ("torch/nn/modules/module.py", "_apply", Function::MoveModule),
    ("torch/nn/parameter.py", "__new__", Function::NewParameter),
    ("torch/optim/optimizer.py", "wrapper", Function::StepOptimizer),
    (
        "torch/optim/optimizer.py",
        "_process_value_according_to_param_policy",
        Function::LoadOptimizerState,
    ),
    ("torch/utils/checkpoint.py", "checkpoint", Function::Checkpoint),
    ("torch/utils/checkpoint.py", "_checkpoint_impl", Function::Checkpoint),
    ("torch/utils/checkpoint.py", "", Function::InCheckpointing),
    ("torch/autograd/function.py", "apply", Function::ApplyCustom),
    ("torch/autograd/graph.py", "pack_to_cpu", Function::SaveOnCpu),
    ("torch/distributed/utils.py", "_alloc_storage", Function::Unshard),
    ("/_fsdp_param.py", "alloc_storage", Function::Unshard),
    ("/copy.py", "_reconstruct", Function::Copy),
    ("transformers/cache_utils.py", "", Function::InKvCache),
    ("", "forward", Function::Forward),
    ("", "__init__", Function::Construct),
];

#[derive(Clone, Copy)]
struct Known {
    function: Function,
    /// Another code object may take this one's address. See `RawFrame::code_identity`.
    deaths_at_address: u32,
    /// How many had been freed in all when that was last checked, which is quicker to compare.
    deaths_in_all: u32,
}

/// By the address of their code.
#[derive(Default)]
pub struct Functions(Recent<Known, 2048>);

impl Functions {
    #[inline(always)]
    pub fn of(&mut self, frame: &LiveFrame) -> Function {
        match self.0.get(frame.raw.code_address()) {
            Some(known) if known.deaths_in_all == cpython::death_count() as u32 => known.function,
            known => self.learn(frame, known),
        }
    }

    #[cold]
    fn learn(&mut self, frame: &LiveFrame, known: Option<Known>) -> Function {
        let deaths_in_all = cpython::death_count() as u32;
        let Some((code, deaths_at_address)) = frame.raw.code_identity() else {
            return Function::Other;
        };
        let known = known.filter(|known| known.deaths_at_address == deaths_at_address);
        let function =
            known.map(|it| it.function).or_else(|| recognise(frame)).unwrap_or(Function::Other);
        self.0.put(code, Known { function, deaths_at_address, deaths_in_all });
        function
    }
}

#[cold]
fn recognise(frame: &LiveFrame) -> Option<Function> {
    let [file, qualified_name] = frame.names()?;
    let name = qualified_name.rsplit(|&byte| byte == b'.').next()?;
    let known = KNOWN.into_iter().find(|(path_end, known_name, _)| {
        file.ends_with(path_end.as_bytes())
            && (known_name.is_empty() || known_name.as_bytes() == name)
    });
    Some(known?.2)
}
