//! One trunk with its heads, forward and backward over a tile of samples.

use std::ops::Range;

use super::TILE;
use super::buffer::{Buffer, Shape, padded, stride};
use super::layout::Layout;
use super::math::tanh_in_place;
use super::narrow::{add_row_sums, project, transpose};
use super::norm::Norm;
use super::product::{Finish, Product, Start, Strided, multiply};
use super::simd::Isa;
use crate::config::Activation;
use crate::nn::architecture::{self, LEAKY_SLOPE, Operation};

/// A dense layer, and the norm after it.
struct Dense {
    inputs: usize,
    width: usize,
    activation: Activation,
    /// Offsets into the parameters.
    weight: usize,
    bias: usize,
    /// For the backward pass. The first layer needs none.
    transposed: Buffer,
    activations: Buffer,
    /// With the offset of its parameters.
    norm: Option<(Norm, usize)>,
}

impl Dense {
    fn outputs(&self) -> &[f32] {
        self.norm.as_ref().map_or(&self.activations, |(norm, _)| &norm.outputs)
    }
}

pub(super) struct Trunk {
    layers: Vec<Dense>,
    /// The trunk's output width.
    features: usize,
    /// Which of the network's outputs it gives. Its heads form one matrix, a row to an output.
    outputs: Range<usize>,
    head_weight: usize,
    head_bias: usize,
}

/// Room for the gradient at one layer's outputs and at the layer's below.
pub(super) type Deltas = [Buffer; 2];

impl Trunk {
    pub fn new(trunk: &architecture::Trunk, layout: &mut Layout) -> Self {
        let mut layers: Vec<Dense> = vec![];
        for layer in &trunk.layers {
            let (inputs, width, first) =
                (layer.input[0], layer.output[0], layout.add(&layer.tensors[0]));
            match (layer.operation, layers.last_mut()) {
                (Operation::Dense { activation, .. }, below) => {
                    let mut transposed = 0;
                    if below.is_some() {
                        // Rows of zeros, which become the padding of the transpose.
                        layout.reserve((padded(inputs) - inputs) * stride(width));
                        transposed = padded(width) * stride(inputs);
                    }
                    layers.push(Dense {
                        inputs,
                        width,
                        activation,
                        weight: first,
                        bias: layout.add(&layer.tensors[1]),
                        transposed: Buffer::zeros(transposed),
                        activations: Buffer::zeros(TILE * stride(width)),
                        norm: None,
                    });
                }
                (Operation::Norm, Some(dense)) => {
                    layout.add(&layer.tensors[1]);
                    dense.norm = Some((Norm::new(width), first));
                }
                (other, _) => unreachable!("`can_run` refuses {other:?}"),
            }
        }

        let (heads, features) = (&trunk.heads, trunk.heads[0].input[0]);
        let outputs = heads[0].columns.start..heads[heads.len() - 1].columns.end;
        let (head_weight, head_bias) =
            (layout.reserve(outputs.len() * stride(features)), layout.reserve(outputs.len()));
        for head in heads {
            let row = head.columns.start - outputs.start;
            let weight = head_weight + row * stride(features);
            layout.place(&head.tensors[0], weight, (1, stride(features)));
            layout.place(&head.tensors[1], head_bias + row, (0, 1));
        }
        Self { layers, features, outputs, head_weight, head_bias }
    }

    /// Must follow every change of the parameters, before the next backward pass.
    pub fn transpose_weights<I: Isa>(&mut self, isa: I, parameters: &[f32]) {
        for layer in self.layers.iter_mut().skip(1) {
            let shape = Shape { rows: layer.inputs, width: layer.width };
            transpose(isa, &parameters[layer.weight..], shape, &mut layer.transposed);
        }
    }

    /// Whether `input` must have padded rows, which only a head that reads it directly needs.
    pub fn needs_padded_input(&self) -> bool {
        self.layers.is_empty()
    }

    /// Writes this trunk's columns of `outputs`, `TILE` apart.
    pub fn forward<I: Isa>(
        &mut self,
        isa: I,
        parameters: &[f32],
        input: Strided,
        rows: usize,
        outputs: &mut [f32],
    ) {
        let mut a = input;
        for layer in &mut self.layers {
            let finish = match layer.activation {
                Activation::Tanh => Finish::Nothing,
                Activation::Relu => Finish::Relu,
                Activation::LeakyRelu => Finish::Leaky(LEAKY_SLOPE),
            };
            let shape = Shape { rows, width: layer.width };
            let (b, start) = (&parameters[layer.weight..], Start::Bias(&parameters[layer.bias..]));
            multiply(
                isa,
                &Product { a, b, depth: layer.inputs, shape, start, finish },
                &mut layer.activations,
            );
            if layer.activation == Activation::Tanh {
                tanh_in_place(isa, &mut layer.activations[..rows * shape.stride()]);
            }
            if let Some((norm, offset)) = &mut layer.norm {
                norm.forward(isa, &layer.activations, shape, &parameters[*offset..]);
            }
            a = Strided::rows(layer.outputs(), shape.stride());
        }
        let (weights, bias) =
            (&parameters[self.head_weight..], &parameters[self.head_bias..][..self.outputs.len()]);
        let shape = Shape { rows, width: self.features };
        project(isa, a.values, shape, weights, bias, &mut outputs[self.outputs.start * TILE..]);
    }

    /// Adds the last forward pass's gradient to `gradient`, if there is one, and its slopes at
    /// `wanted` inputs to `input_slopes`. Both kinds of slopes lie as the outputs do.
    pub fn backward<I: Isa>(
        &self,
        isa: I,
        (parameters, mut gradient): (&[f32], Option<&mut [f32]>),
        (wanted, input_slopes): (Range<usize>, &mut [f32]),
        (input, rows): (Strided, usize),
        slopes: &[f32],
        [deltas, below]: &mut Deltas,
    ) {
        let count = self.outputs.len();
        let by_output = Strided::rows(&slopes[self.outputs.start * TILE..], TILE);
        if let Some(gradient) = &mut gradient {
            let features = self.layers.last().map_or(input.values, Dense::outputs);
            let shape = Shape { rows: count, width: self.features };
            accumulate(isa, by_output, features, rows, shape, &mut gradient[self.head_weight..]);
            add_row_sums(isa, by_output.values, rows, &mut gradient[self.head_bias..][..count]);
        }

        // What the layer above passes down: its deltas, its weights by output, and its width.
        let (mut steps, mut b, mut depth) =
            (by_output.transposed(), &parameters[self.head_weight..], count);
        let (mut deltas, mut below) = (deltas, below);
        for (index, layer) in self.layers.iter().enumerate().rev() {
            let shape = Shape { rows, width: layer.width };
            let finish = match layer.activation {
                _ if layer.norm.is_some() => Finish::Nothing,
                Activation::Tanh => Finish::TanhSlope(&layer.activations),
                Activation::Relu => Finish::ReluSlope(&layer.activations),
                Activation::LeakyRelu => Finish::LeakySlope(&layer.activations, LEAKY_SLOPE),
            };
            let a = if index + 1 == self.layers.len() {
                steps
            } else {
                Strided { values: deltas, ..steps }
            };
            multiply(isa, &Product { a, b, depth, shape, start: Start::Zero, finish }, below);
            std::mem::swap(&mut deltas, &mut below);
            if let Some((norm, offset)) = &layer.norm {
                let own =
                    (&parameters[*offset..], gradient.as_mut().map(|all| &mut all[*offset..]));
                norm.backward(isa, (&layer.activations, layer.activation), shape, own, deltas);
            }

            (steps, b, depth) =
                (Strided::rows(&[], shape.stride()), &layer.transposed, layer.width);

            let Some(gradient) = &mut gradient else { continue };
            let x = match index {
                0 => input,
                _ => Strided::rows(self.layers[index - 1].outputs(), stride(layer.inputs)),
            };
            let weight = Shape { rows: layer.inputs, width: layer.width };
            accumulate(isa, x.transposed(), deltas, rows, weight, &mut gradient[layer.weight..]);
            let ones = Strided { values: &[1.0], row_step: 0, depth_step: 0 };
            let bias = &mut gradient[layer.bias..][..padded(layer.width)];
            accumulate(isa, ones, deltas, rows, Shape { rows: 1, ..weight }, bias);
        }

        let mut own = [0.0; TILE];
        for (index, slopes) in wanted.zip(input_slopes.chunks_exact_mut(TILE)) {
            if let Some(Dense { width, weight, .. }) = self.layers.first() {
                // An input's weights are a row, as a head's are for an output.
                let weights = &parameters[weight + index * stride(*width)..];
                project(isa, deltas, Shape { rows, width: *width }, weights, &[0.0], &mut own);
            } else {
                let weight =
                    |output| parameters[self.head_weight + output * stride(self.features) + index];
                let slope =
                    |row| (0..count).map(|o| by_output.values[o * TILE + row] * weight(o)).sum();
                own = std::array::from_fn(slope);
            }
            slopes.iter_mut().zip(own).for_each(|(sum, slope)| *sum += slope);
        }
    }
}

/// `c += a b`.
fn accumulate<I: Isa>(isa: I, a: Strided, b: &[f32], depth: usize, shape: Shape, c: &mut [f32]) {
    let (start, finish) = (Start::Accumulate, Finish::Nothing);
    // With 16 lanes, a whole tile's strip of `b` and the lines of `a` do not fit in L1 together.
    // That matters once there are enough rows to read them again.
    let part = if I::LANES == 16 && shape.rows >= 12 { TILE / 2 } else { TILE };
    for first in (0..depth).step_by(part) {
        let a = Strided { values: &a.values[first * a.depth_step..], ..a };
        let (b, depth) = (&b[first * shape.stride()..], part.min(depth - first));
        multiply(isa, &Product { a, b, depth, shape, start, finish }, c);
    }
}
