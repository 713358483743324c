//! A program's forward nodes as calls into libtorch, whose autograd then gives the gradient.

use std::collections::HashMap;

use tch::{Device, Kind, Tensor};

use super::library::Result;
use super::places::{self, by_place, from_places, pair};
use super::transfer::Uploaded;
use super::value::Value;
use super::weights::Weights;
use crate::env::Image;
use crate::nn::graph::op::{Id, Layer, LayerKind, Node, Op};
use crate::nn::graph::{FrameStack, Program};

/// For one image: each channel's mean and scale, and the clip.
pub(super) type PixelScale = (Tensor, Tensor, f64);

/// Which rows of the fields a pass takes.
pub(super) enum Selection {
    Range { first: i64, rows: i64 },
    Indices(Tensor),
}

pub(super) struct Forward<'a> {
    pub program: &'a Program,
    /// Those of its constants that are more than one number, and the indices that are taken from a list.
    pub constants: &'a HashMap<Id, Tensor>,
    pub weights: &'a [Weights],
    pub frame_stack: &'a FrameStack,
    pub pixel_scales: &'a [PixelScale],
    pub device: Device,
    pub fields: &'a [Uploaded],
    pub scalars: &'a [f32],
    pub selection: Selection,
    /// How many sequences are still going at each step.
    pub widths: Vec<i64>,
    pub values: HashMap<Id, Value>,
    /// Each LSTM's cell state after each step.
    pub cells: HashMap<Id, Vec<Tensor>>,
}

impl Forward<'_> {
    /// As floats, with a row for each sample.
    pub fn rows_of(&self, id: Id) -> Result<Tensor> {
        let (tensor, rows) = (self.values[&id].floats(self.device)?, self.widths.iter().sum());
        let mut shape = tensor.size();
        if std::mem::replace(&mut shape[0], rows) == rows {
            Ok(tensor)
        } else {
            tensor.f_expand(&shape[..], false)
        }
    }

    pub fn compute(&mut self, id: Id) -> Result<()> {
        let (node @ Node { op, inputs, .. }, device) = (&self.program.nodes[id], self.device);
        let x = |index: usize| self.values[&inputs[index]].operand(node.is_image());
        let value = match *op {
            Op::Constant(ref bits) if bits.len() == 1 => {
                Value::Number(f32::from_bits(bits[0]).into())
            }
            Op::Scalar(index) => Value::Number(self.scalars[index].into()),
            Op::Unary(unary) => x(0)?.unary(unary, device)?,
            Op::Binary(binary) => x(0)?.binary(binary, &x(1)?, device)?,
            Op::Select => x(0)?.select(&x(1)?, &x(2)?, device)?,
            Op::Layer(layer) => Value::Tensor(self.layer(id, layer)?),
            _ => Value::Tensor(self.tensor(id)?),
        };
        self.values.insert(id, value);
        Ok(())
    }

    fn tensor(&self, id: Id) -> Result<Tensor> {
        let node @ Node { op, inputs, .. } = &self.program.nodes[id];
        let (x, width) = (|| self.values[&inputs[0]].floats(self.device), node.width() as i64);
        let runs = |run: usize| x()?.f_unflatten(1, [-1, run as i64]);
        match *op {
            Op::Input(field) => self.select(field, node.width()),
            Op::Observation { field, count: 1 } => self.select(field, self.frame_stack.width()),
            Op::Observation { field, count } => {
                let size = self.frame_stack.width() as i64;
                let all = self.select(field, count * size as usize)?.f_unflatten(1, [-1, size])?;
                match self.values[&inputs[0]] {
                    Value::Number(pick) => all.f_select(1, pick as i64),
                    Value::Tensor(_) => {
                        let picks = self
                            .rows_of(inputs[0])?
                            .f_to_kind(Kind::Int64)?
                            .f_clamp(0, count as i64 - 1)?;
                        all.f_gather(
                            1,
                            &picks.f_unsqueeze(2)?.f_expand([-1, 1, size], false)?,
                            false,
                        )?
                        .f_select(1, 0)
                    }
                }
            }
            Op::Numbers => self.numbers(self.values[&inputs[0]].tensor(self.device)?),
            Op::Pixels(image) => self.pixels(&self.values[&inputs[0]].tensor(self.device)?, image),
            Op::Constant(_) => Ok(self.constants[&id].shallow_clone()),
            Op::LstmCell => Tensor::f_cat(&self.cells[&inputs[0]], 0)?.f_detach(),
            Op::Slice(start) => x()?.f_narrow(1, start as i64, width),
            Op::Concat => Tensor::f_cat(
                &inputs.iter().map(|&part| self.rows_of(part)).collect::<Result<Vec<_>>>()?,
                1,
            ),
            Op::Repeat(times) => {
                x()?.f_unsqueeze(2)?.f_expand([-1, -1, times as i64], false)?.f_flatten(1, 2)
            }
            Op::Sum(_) if width == 1 => x()?.f_sum_dim_intlist(1, true, None),
            Op::Sum(run) => runs(run)?.f_sum_dim_intlist(2, false, None),
            Op::LogSoftmax(run) if run as i64 == width => x()?.f_log_softmax(1, None),
            Op::LogSoftmax(run) => runs(run)?.f_log_softmax(2, None)?.f_flatten(1, 2),
            Op::ArgMax => x()?.f_argmax(1, true)?.f_to_kind(Kind::Float),
            Op::Sort => Ok(x()?.f_detach()?.f_sort(1, false)?.0),
            Op::Detach => x()?.f_detach(),
            Op::Product { .. } => {
                places::compute(node, &[self.rows_of(inputs[0])?, self.rows_of(inputs[1])?], None)
            }
            _ => places::compute(node, &[x()?], self.constants.get(&id)),
        }
    }

    fn select(&self, field: usize, width: usize) -> Result<Tensor> {
        let rows = self.fields[field].rows(width)?;
        match self.selection {
            Selection::Range { rows: count, .. } if count == rows.size()[0] => Ok(rows),
            Selection::Range { first, rows: count } => rows.f_narrow(0, first, count),
            Selection::Indices(ref indices) => rows.f_index_select(0, indices),
        }
    }

    fn frames(&self, rows: &Tensor) -> Result<Tensor> {
        rows.f_unflatten(1, [self.frame_stack.frames as i64, -1])
    }

    fn numbers(&self, rows: Tensor) -> Result<Tensor> {
        if !self.frame_stack.space.has_pixels() {
            return Ok(rows);
        }
        let bytes =
            self.frames(&rows)?.f_narrow(2, 0, 4 * self.frame_stack.space.numbers() as i64)?;
        // A copy, since floats have to be aligned.
        let mut aligned = Tensor::f_empty(&bytes.size()[..], (Kind::Uint8, self.device))?;
        aligned.f_copy_(&bytes)?;
        aligned.f_flatten(1, 2)?.f_view_dtype(Kind::Float)
    }

    fn pixels(&self, rows: &Tensor, index: usize) -> Result<Tensor> {
        let (image @ Image { start, channels_first, .. }, (mean, scale, clip)) =
            (self.frame_stack.images[index], &self.pixel_scales[index]);
        let bytes = self.frames(rows)?.f_narrow(2, start as i64, image.size() as i64)?;
        let [stacked, height, width, channels] =
            [image.frames, image.height, image.width, image.channels].map(|n| n as i64);
        // Convolutions are quickest with the channels last in memory.
        let (shape, order) = match channels_first {
            true => ([stacked, channels, height, width], [0, 4, 5, 1, 2, 3]),
            false => ([stacked, height, width, channels], [0, 3, 4, 1, 2, 5]),
        };
        let bytes = bytes.f_unflatten(2, shape)?.f_permute(order)?.f_contiguous()?;
        let mut floats = bytes.f_to_kind(Kind::Float)?.f_sub_(mean)?.f_mul_(scale)?;
        let all = [-1, height, width, self.frame_stack.image_shape(index)[0] as i64];
        floats.f_clamp_(-clip, *clip)?.f_view(all)?.f_permute([0, 3, 1, 2])
    }

    fn layer(&mut self, id: Id, layer: Layer) -> Result<Tensor> {
        let (node, weights) = (&self.program.nodes[id], &self.weights[layer.network]);
        let learns = self.program.gradients.iter().any(|gradient| gradient.layer == id);
        let tensors = &(if learns { &weights.leaves } else { &weights.constants })[layer.tensor..];
        let x = || self.rows_of(node.inputs[0]);
        match layer.kind {
            LayerKind::Parameter => tensors[0].f_unsqueeze(0),
            LayerKind::Linear if node.is_image() => {
                let x = by_place(&x()?)?.f_flatten(0, 2)?;
                from_places(&tensors[1].f_addmm(&x, &tensors[0])?, node.shape)
            }
            LayerKind::Linear => tensors[1].f_addmm(&x()?.f_flatten(1, -1)?, &tensors[0]),
            LayerKind::Convolution(window) => {
                let (stride, padding) = (pair(window.stride), pair(window.padding));
                let x = places::as_image(&x()?)?;
                let y = x.f_conv2d(&tensors[0], Some(&tensors[1]), stride, padding, [1; 2], 1)?;
                if node.is_image() { Ok(y) } else { y.f_flatten(1, -1) }
            }
            LayerKind::Norm { epsilon, is_centred } => {
                let (sides, epsilon) = ([node.shape[0] as i64], f64::from(f32::from_bits(epsilon)));
                let (x, gain) = (by_place(&x()?)?, Some(&tensors[0]));
                let y = match is_centred {
                    true => x.f_layer_norm(sides, gain, Some(&tensors[1]), epsilon, false)?,
                    false => x.f_rms_norm(sides, gain, epsilon)?.f_add(&tensors[1])?,
                };
                from_places(&y, node.shape)
            }
            LayerKind::Embedding => {
                // An index that is no row's must not reach a GPU's kernel, which would end the process.
                let (wanted, last) = (x()?.f_detach()?, tensors[0].size()[0] - 1);
                let indices = wanted.f_to_kind(Kind::Int64)?.f_clamp(0, last)?;
                let is_missing = indices.f_ne_tensor(&wanted)?.f_unsqueeze(2)?;
                let rows = Tensor::f_embedding(&tensors[0], &indices, -1, false, false)?;
                from_places(&rows.f_masked_fill(&is_missing, f64::NAN)?, node.shape)
            }
            LayerKind::Lstm => self.lstm(id, &tensors[0]),
        }
    }

    fn lstm(&mut self, id: Id, recurrent: &Tensor) -> Result<Tensor> {
        let inputs = &self.program.nodes[id].inputs;
        let steps = |tensor: Tensor| tensor.f_split_with_sizes(&self.widths[..], 0);
        let (gates, keeps) =
            (steps(self.rows_of(inputs[0])?)?, steps(self.rows_of(inputs[3])?.f_eq(0)?)?);
        let mut state =
            [self.rows_of(inputs[1])?.f_detach()?, self.rows_of(inputs[2])?.f_detach()?];
        let (mut outputs, mut cells) = (vec![], vec![]);
        for ((gates, keep), &width) in gates.iter().zip(&keeps).zip(&self.widths) {
            for half in &mut state {
                *half = half.f_narrow(0, 0, width)?.f_mul(keep)?;
            }
            let gates = gates.f_addmm(&state[0], recurrent)?.f_chunk(4, 1)?;
            let kept = gates[1].f_sigmoid()?.f_mul(&state[1])?;
            let cell = kept.f_addcmul(&gates[0].f_sigmoid()?, &gates[2].f_tanh()?)?;
            let hidden = gates[3].f_sigmoid()?.f_mul(&cell.f_tanh()?)?;
            outputs.push(hidden.shallow_clone());
            cells.push(cell.shallow_clone());
            state = [hidden, cell];
        }
        self.cells.insert(id, cells);
        Tensor::f_cat(&outputs, 0)
    }
}
