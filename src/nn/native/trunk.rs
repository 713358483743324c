//! A chain of layers with its heads.

use std::ops::Range;

use super::buffer::{Parameters, Shape, stride};
use super::chain::{Builder, Chain, Deltas, InputSlopes, Samples};
use super::linear::accumulate;
use super::narrow::{add_row_sums, project};
use super::product::{Product, Start, Strided, multiply};
use super::simd::Isa;
use crate::nn::{Columns, architecture};

pub(super) struct Trunk {
    pub chain: Chain,
    /// The chain's output width.
    features: usize,
    /// Which of the network's outputs it gives. Its heads form one matrix, a row to an output.
    outputs: Range<usize>,
    head_weight: usize,
    head_bias: usize,
}

impl Trunk {
    pub fn new(trunk: &architecture::Trunk, builder: &mut Builder) -> Self {
        let (chain, layout) = (Chain::new(&trunk.layers, builder), &mut builder.layout);
        let (heads, features) = (&trunk.heads, trunk.heads[0].input[0]);
        let outputs = heads[0].columns.start..heads[heads.len() - 1].columns.end;
        let (head_weight, head_bias) =
            (layout.reserve(outputs.len() * stride(features)), layout.reserve(outputs.len()));
        for head in heads {
            let (row, width) = (head.columns.start - outputs.start, head.columns.len());
            let weight = head_weight + row * stride(features);
            layout.place(&head.tensors[0], weight, &[(features, 1), (width, stride(features))]);
            layout.place(&head.tensors[1], head_bias + row, &[(width, 1)]);
        }
        Self { chain, features, outputs, head_weight, head_bias }
    }

    /// Writes this trunk's columns of `outputs`.
    #[inline(always)]
    pub fn forward<I: Isa>(
        &mut self,
        on @ (isa, parameters): (I, &Parameters),
        samples: &Samples,
        outputs: &mut Columns,
    ) {
        self.chain.forward(on, samples);
        let (weights, bias) =
            (&parameters[self.head_weight..], &parameters[self.head_bias..][..self.outputs.len()]);
        let (shape, step) = (Shape { rows: samples.rows, width: self.features }, outputs.stride());
        let out = (&mut outputs[self.outputs.start * step..], step);
        project(isa, self.chain.outputs(samples).values, shape, weights, bias, out);
    }

    /// Adds the last forward pass's gradient to `gradient`, if there is one, and its slopes at the
    /// wanted inputs to theirs.
    pub fn backward<I: Isa>(
        &mut self,
        on @ (isa, parameters): (I, &Parameters),
        (samples, slopes): (&Samples, &Columns),
        deltas: &mut Deltas,
        mut gradient: Option<&mut [f32]>,
        (wanted, input_slopes): InputSlopes,
    ) {
        let (count, rows, step) = (self.outputs.len(), samples.rows, slopes.stride());
        let by_output = Strided::rows(&slopes[self.outputs.start * step..], step);
        if let Some(gradient) = &mut gradient {
            let features = self.chain.outputs(samples).values;
            let shape = Shape { rows: count, width: self.features };
            accumulate(isa, by_output, features, rows, shape, &mut gradient[self.head_weight..]);
            add_row_sums(isa, by_output, rows, &mut gradient[self.head_bias..][..count]);
        }
        if self.chain.is_empty() && wanted.is_empty() {
            return;
        }

        let (a, b) = (by_output.transposed(), &parameters[self.head_weight..]);
        let (shape, finish) = (Shape { rows, width: self.features }, self.chain.finish());
        let own = deltas[0].grow(rows * shape.stride());
        multiply(isa, &Product { a, b, depth: count, shape, start: Start::Zero, finish }, own);
        if !self.chain.is_empty() {
            return self.chain.backward(on, samples, deltas, gradient, (wanted, input_slopes));
        }
        for (column, index) in wanted.enumerate() {
            let sums = input_slopes.column_mut(column).iter_mut();
            sums.zip(own.chunks(shape.stride())).for_each(|(sum, row)| *sum += row[index]);
        }
    }
}
