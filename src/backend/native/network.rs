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
use crate::backend::Architecture;
use crate::backend::architecture::LEAKY_SLOPE;
use crate::config::Activation;

struct Layer {
    inputs: usize,
    width: usize,
    /// Offsets into the parameters.
    weight: usize,
    bias: usize,
    /// For the backward pass. The first layer needs none.
    transposed: Buffer,
    activations: Buffer,
    /// With the offset of its parameters.
    norm: Option<(Norm, usize)>,
}

impl Layer {
    fn outputs(&self) -> &[f32] {
        self.norm.as_ref().map_or(&self.activations, |(norm, _)| &norm.outputs)
    }
}

pub(super) struct Network {
    layers: Vec<Layer>,
    activation: Activation,
    /// The trunk's output width.
    features: usize,
    /// Which rows of the outputs are this network's. Its heads form one matrix, a row to an output.
    outputs: Range<usize>,
    head_weight: usize,
    head_bias: usize,
}

/// Room for the gradient at one layer's outputs and at the layer's below.
pub(super) type Deltas = [Buffer; 2];

impl Network {
    /// `heads` are tensor prefixes, whose outputs follow each other from row `first_output` on.
    pub fn new(
        architecture: &Architecture,
        trunk: &str,
        heads: &[&str],
        first_output: usize,
        layout: &mut Layout,
    ) -> Self {
        let mut features = architecture.inputs();
        let mut layers = vec![];
        for (index, &width) in architecture.model.hidden.iter().enumerate() {
            let weight = layout.add(architecture, &format!("{trunk}.hidden{index}.weight"));
            let mut transposed = 0;
            if index > 0 {
                // Rows of zeros, which become the padding of the transpose.
                layout.reserve((padded(features) - features) * stride(width));
                transposed = padded(width) * stride(features);
            }
            let mut add = |part: &str, name: &str| {
                layout.add(architecture, &format!("{trunk}.{part}{index}.{name}"))
            };
            layers.push(Layer {
                inputs: features,
                width,
                weight,
                bias: add("hidden", "bias"),
                transposed: Buffer::zeros(transposed),
                activations: Buffer::zeros(TILE * stride(width)),
                norm: architecture.model.layer_norm.then(|| {
                    let gain = add("norm", "weight");
                    add("norm", "bias");
                    (Norm::new(width), gain)
                }),
            });
            features = width;
        }

        let size = |head: &&str| architecture.tensor(&format!("{head}.bias")).range.len();
        let count: usize = heads.iter().map(size).sum();
        let (head_weight, head_bias) =
            (layout.reserve(count * stride(features)), layout.reserve(count));
        let mut row = 0;
        for head in heads {
            let weight = head_weight + row * stride(features);
            layout.place(architecture, &format!("{head}.weight"), weight, (1, stride(features)));
            layout.place(architecture, &format!("{head}.bias"), head_bias + row, (0, 1));
            row += size(head);
        }
        let (activation, outputs) =
            (architecture.model.activation, first_output..first_output + count);
        Self { layers, activation, features, outputs, head_weight, head_bias }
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

    /// Writes this network's rows of `outputs`, `TILE` apart, for `rows` samples.
    pub fn forward<I: Isa>(
        &mut self,
        isa: I,
        parameters: &[f32],
        input: Strided,
        rows: usize,
        outputs: &mut [f32],
    ) {
        let finish = match self.activation {
            Activation::Tanh => Finish::Nothing,
            Activation::Relu => Finish::Relu,
            Activation::LeakyRelu => Finish::Leaky(LEAKY_SLOPE),
        };
        let mut a = input;
        for layer in &mut self.layers {
            let shape = Shape { rows, width: layer.width };
            let (b, start) = (&parameters[layer.weight..], Start::Bias(&parameters[layer.bias..]));
            multiply(
                isa,
                &Product { a, b, depth: layer.inputs, shape, start, finish },
                &mut layer.activations,
            );
            if self.activation == Activation::Tanh {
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

    /// Adds the last forward pass's gradient to `gradient`. `output_deltas` lies as the outputs do,
    /// with zeros from `rows` to the end of that vector.
    pub fn backward<I: Isa>(
        &self,
        isa: I,
        (parameters, gradient): (&[f32], &mut [f32]),
        (input, rows): (Strided, usize),
        output_deltas: &[f32],
        [deltas, below]: &mut Deltas,
    ) {
        let count = self.outputs.len();
        let by_output = Strided::rows(&output_deltas[self.outputs.start * TILE..], TILE);
        let features = self.layers.last().map_or(input.values, Layer::outputs);
        let shape = Shape { rows: count, width: self.features };
        accumulate(isa, by_output, features, rows, shape, &mut gradient[self.head_weight..]);
        let length = rows.next_multiple_of(I::LANES);
        add_row_sums(isa, by_output.values, length, &mut gradient[self.head_bias..][..count]);

        // What the layer above passes down: its deltas, its weights by output, and its width.
        let (mut steps, mut b, mut depth) =
            (by_output.transposed(), &parameters[self.head_weight..], count);
        let (mut deltas, mut below) = (deltas, below);
        for (index, layer) in self.layers.iter().enumerate().rev() {
            let shape = Shape { rows, width: layer.width };
            let finish = match self.activation {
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
                let own = (&parameters[*offset..], &mut gradient[*offset..]);
                norm.backward(isa, (&layer.activations, self.activation), shape, own, deltas);
            }

            let x = match index {
                0 => input,
                _ => Strided::rows(self.layers[index - 1].outputs(), stride(layer.inputs)),
            };
            let weight = Shape { rows: layer.inputs, width: layer.width };
            accumulate(isa, x.transposed(), deltas, rows, weight, &mut gradient[layer.weight..]);
            let ones = Strided { values: &[1.0], row_step: 0, depth_step: 0 };
            let bias = &mut gradient[layer.bias..][..padded(layer.width)];
            accumulate(isa, ones, deltas, rows, Shape { rows: 1, ..weight }, bias);
            (steps, b, depth) =
                (Strided::rows(&[], shape.stride()), &layer.transposed, layer.width);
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
