//! cuDNN's recurrent networks. The weights' size follows from the network; other sizes are assumed.

use super::cudnn::{BAD_PARAMETER, Cudnn, Setting, element_bytes};
use crate::handles::Handle;
use crate::raw::exports::{Export, exports};
use crate::raw::pointer::Ptr;
use crate::status::Result;

const LSTM: u32 = 2;
const GRU: u32 = 3;
const TRAINING: u32 = 1;

#[derive(Clone, Copy)]
pub struct Network {
    data_type: u32,
    gates: usize,
    directions: usize,
    layers: usize,
    input_size: usize,
    hidden_size: usize,
    /// Less than the hidden size if there is a projection.
    output_size: usize,
}

/// A matrix or a bias. A layer here is one direction of one of the network's.
struct Weight {
    layer: usize,
    number: usize,
    is_bias: bool,
    rows: usize,
    columns: usize,
}

impl Network {
    /// In the order in which they lie in memory.
    fn weights(self) -> impl Iterator<Item = Weight> {
        let Self { gates, directions, hidden_size, output_size, .. } = self;
        (0..self.layers * directions).flat_map(move |layer| {
            let weight = move |number, is_bias, rows, columns| Weight {
                layer,
                number,
                is_bias,
                rows,
                columns,
            };
            let input_size =
                if layer < directions { self.input_size } else { output_size * directions };
            let columns = move |number| if number < gates { input_size } else { output_size };
            let matrices = (0..2 * gates)
                .map(move |number| weight(number, false, hidden_size, columns(number)));
            let projection = (output_size < hidden_size)
                .then(|| weight(2 * gates, false, output_size, hidden_size));
            let biases = (0..2 * gates).map(move |number| weight(number, true, hidden_size, 1));
            matrices.chain(projection).chain(biases)
        })
    }

    fn bytes_of(self, weight: &Weight) -> usize {
        weight.rows * weight.columns * element_bytes(self.data_type)
    }
}

impl Cudnn {
    fn network(&self, handle: Handle) -> Result<Network> {
        if let Some(Setting::Network(network)) = self.settings.get(handle) {
            Ok(*network)
        } else {
            Err(BAD_PARAMETER)
        }
    }

    /// The gates of one layer as workspace. For the backward pass, those of all layers and two states.
    fn scratch_bytes(
        &mut self,
        _: Handle,
        network: Handle,
        mode: u32,
        input: Handle,
        workspace: Ptr<usize>,
        reserve: Ptr<usize>,
    ) -> Result {
        let Network { data_type, gates, directions, layers, hidden_size, .. } =
            self.network(network)?;
        let Some(&Setting::Sequences { element_count }) = self.settings.get(input) else {
            return Err(BAD_PARAMETER);
        };
        let state_bytes = element_count * directions * hidden_size * element_bytes(data_type);
        workspace.offer(gates * state_bytes);
        reserve.offer(if mode == TRAINING { layers * (gates + 2) * state_bytes } else { 0 });
        Ok(())
    }

    /// `key` is the layer, the number, and whether the bias is meant.
    fn locate(
        &mut self,
        network: Handle,
        start: usize,
        key: (usize, usize, bool),
        tensor: Handle,
        out: Ptr<usize>,
    ) -> Result {
        let network = self.network(network)?;
        let (mut address, mut extents) = (start, Vec::new());
        out.offer(0);
        for weight in network.weights() {
            if (weight.layer, weight.number, weight.is_bias) == key {
                out.offer(address);
                extents = vec![1, weight.rows as i32, weight.columns as i32];
            }
            address += network.bytes_of(&weight);
        }
        if tensor == 0 {
            Ok(())
        } else {
            self.set(tensor, Setting::Tensor { data_type: network.data_type, extents })
        }
    }
}

pub fn exports() -> Vec<Export> {
    exports! {
        "cudnnSetRNNDescriptor_v8" => |cudnn: &mut Cudnn, handle: Handle, _: u32, cell: u32, _: u32, is_two_way: u32,
            _: u32, data_type: u32, _: u32, _: u32, input: u32, hidden: u32, projected: u32, layers: u32| {
            cudnn.set(handle, Setting::Network(Network {
                data_type,
                gates: match cell { LSTM => 4, GRU => 3, _ => 1 },
                directions: 1 + is_two_way as usize,
                layers: layers as usize,
                input_size: input as usize,
                hidden_size: hidden as usize,
                output_size: if projected == 0 { hidden } else { projected } as usize,
            }))
        },
        "cudnnSetRNNDataDescriptor" => |cudnn: &mut Cudnn, handle: Handle, _: u32, _: u32, length: u32, batch: u32| {
            cudnn.set(handle, Setting::Sequences { element_count: length as usize * batch as usize })
        },
        "cudnnGetRNNWeightSpaceSize" => |cudnn: &mut Cudnn, _: Handle, network: Handle, out: Ptr<usize>| {
            let network = cudnn.network(network)?;
            out.set(network.weights().map(|weight| network.bytes_of(&weight)).sum())
        },
        "cudnnGetRNNWeightParams" => |cudnn: &mut Cudnn, _: Handle, network: Handle, layer: u32, _: usize, start: usize,
            number: u32, matrix: Handle, matrix_address: Ptr<usize>, bias: Handle, bias_address: Ptr<usize>| {
            cudnn.locate(network, start, (layer as usize, number as usize, false), matrix, matrix_address)?;
            cudnn.locate(network, start, (layer as usize, number as usize, true), bias, bias_address)
        },
        "cudnnGetRNNTempSpaceSizes" => Cudnn::scratch_bytes,
    }
}
