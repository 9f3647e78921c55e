//! Writes what a live block is for.

use crate::raw::cpython::Object;
use crate::raw::torch::{self, Tensor};
use crate::recorder::Notice;
use crate::recorder::lane::{Lane, Timing};
use memhook_format::record::{Record, Role};

static UNKNOWN_LAYOUT: Notice = Notice::new(
    "this release of PyTorch keeps its tensors in a way that memhook does not know, so their roles are missing",
);

#[derive(Clone, Copy)]
pub enum Owner {
    /// The block keeps the module that it has.
    Unchanged,
    Module(u32),
    /// The module of the parameter whose block is at this address.
    Parameter(usize),
}

impl Owner {
    pub fn parameter(tensor: Tensor) -> Self {
        tensor.block_address().map_or(Self::Unchanged, Self::Parameter)
    }
}

#[inline(always)]
pub fn label_block(lane: &mut Lane, address: usize, role: Role, owner: Owner) {
    let (module, owner) = match owner {
        Owner::Unchanged => (0, 0),
        Owner::Module(module) => (module.into(), 0),
        Owner::Parameter(address) => (0, address as u64),
    };
    let (address, role) = (address as u64, role as u64);
    lane.write(Timing::Rough, &Record::TensorRole { address, role, module, owner });
}

#[inline(always)]
pub fn label(lane: &mut Lane, tensor: Tensor, role: Role, owner: Owner) {
    match tensor.block_address() {
        Some(address) => label_block(lane, address, role, owner),
        None if torch::has_unknown_layout() => UNKNOWN_LAYOUT.give(),
        None => {}
    }
}

/// The reader takes this only if the variable is a parameter.
pub fn label_gradient_of(lane: &mut Lane, variable: Tensor) {
    if let Some((gradient, address)) = variable.gradient().zip(variable.block_address()) {
        label(lane, gradient, Role::Gradients, Owner::Parameter(address));
    }
}

/// The tensors that hold the data of a Python tensor: itself, or for a wrapper such as `DTensor`
/// those among its attributes.
pub fn holders_of_data(object: Object<'_>) -> impl Iterator<Item = Tensor<'_>> {
    let tensor = Tensor::of(object);
    let is_wrapper = tensor.is_some_and(|tensor| tensor.block_address().is_none())
        && !matches!(object.class().name(), b"Tensor" | b"Parameter");
    let inner = is_wrapper.then_some(object).into_iter().flat_map(|wrapper| {
        let in_dict = wrapper.attributes().into_iter().flat_map(Object::items).map(|it| it.1);
        in_dict.chain(wrapper.slot_values())
    });
    tensor.into_iter().chain(inner.filter_map(Tensor::of))
}
