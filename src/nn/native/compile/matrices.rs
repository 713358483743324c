//! Values as matrices, and the fusing of activations with the layers beside them.

use std::ops::Range;

use super::super::matrix::{Class, Geometry, Matrix};
use super::super::pixels::Frames;
use super::super::placed::Kernel;
use super::super::step::{Derivative, Destination, Image, Source, Step};
use super::Compiler;
use crate::config::Activation;
use crate::nn::graph::op::{Binary, Id, Node, Op, Unary};

impl Compiler<'_> {
    pub(super) fn matrix(&mut self, id: Id) -> Matrix {
        if let Some(&known) = self.matrices.get(&id) {
            return known;
        }
        let Node { op, inputs, .. } = &self.nodes[id];
        let matrix = match *op {
            _ if self.is_assembled(id) => self.assemble(id),
            Op::Layer(_) => self.forward(id, None),
            Op::LstmCell => {
                let hidden = self.matrix(inputs[0]);
                Matrix { slot: self.recurrences[&inputs[0]].after[1], ..hidden }
            }
            Op::Unary(Unary::Activation(activation)) => self.activation(id, activation),
            Op::InputGradient(layer) => self.input_gradient(layer, inputs[0], None),
            Op::ActivationGradient(activation) => {
                self.activation_gradient(activation, inputs[0], inputs[1])
            }
            Op::Binary(Binary::Add) if self.adds_in_place(id) => {
                self.add(inputs[0], inputs[1], None)
            }
            Op::Pixels(image) => {
                let (x, frames) =
                    (Image::Pixels(self.source(id)), Frames::new(self.frame_stack, image));
                let y = self.new_matrix(Class::Assembled, Geometry::of(self.nodes[id].shape));
                self.steps.push(Step::Pixels { x, frames: frames.into(), y });
                y
            }
            _ => self.as_pass(id),
        };
        self.matrices.insert(id, matrix);
        matrix
    }

    fn is_assembled(&self, id: Id) -> bool {
        let node = &self.nodes[id];
        !self.is_matrix[id]
            || !node.is_image() && matches!(node.op, Op::Numbers | Op::Slice(_) | Op::Concat)
    }

    /// Whether a sum is of two matrices, of which one may be overwritten.
    fn adds_in_place(&self, id: Id) -> bool {
        let Node { inputs, shape, .. } = &self.nodes[id];
        inputs.iter().all(|&input| self.is_matrix[input] && self.nodes[input].shape == *shape)
            && inputs.iter().any(|&input| self.readers[input] <= 1)
    }

    pub(super) fn new_matrix(
        &mut self,
        class: fn(Geometry) -> Class,
        geometry: Geometry,
    ) -> Matrix {
        Matrix { slot: self.slot(class(geometry)), geometry, step: geometry.step() }
    }

    /// A matrix that its caller may overwrite.
    pub(super) fn writable(&mut self, id: Id) -> Matrix {
        let from = self.matrix(id);
        // The way back through time reads the cell state.
        let is_kept = matches!(self.nodes[id].op, Op::LstmCell);
        if self.readers[id] <= 1 && !is_kept {
            return from;
        }
        let copy = self.new_matrix(Class::Computed, from.geometry);
        self.steps.push(Step::Copy { from, columns: 0..from.step, to: destination(copy) });
        copy
    }

    fn assemble(&mut self, id: Id) -> Matrix {
        let node = &self.nodes[id];
        let matrix = self.new_matrix(Class::Assembled, Geometry::of(node.shape));
        if self.is_worth_transposing(id) {
            let from = self.column_buffer(id);
            self.steps.push(Step::FromColumns { from, to: matrix });
            return matrix;
        }
        self.write(id, 0..node.width(), destination(matrix));
        matrix
    }

    /// Writes these columns of a value side by side.
    pub(super) fn write(&mut self, id: Id, columns: Range<usize>, mut to: Destination) {
        let node @ Node { op, inputs, .. } = &self.nodes[id];
        match *op {
            Op::Slice(start) => {
                self.write(inputs[0], start + columns.start..start + columns.end, to)
            }
            Op::Concat => {
                let mut first = 0;
                for &part in inputs {
                    let end = first + self.nodes[part].width();
                    let wanted = columns.start.clamp(first, end) - first
                        ..columns.end.clamp(first, end) - first;
                    if !wanted.is_empty() {
                        self.write(part, wanted.clone(), to);
                    }
                    (first, to.column) = (end, to.column + wanted.len());
                }
            }
            Op::Input(_) | Op::Numbers => {
                let from = self.source(id);
                self.steps.push(Step::Gather { from, columns, to, first_step: false });
            }
            _ if self.is_matrix[id] && !node.is_image() => {
                let from = self.matrix(id);
                self.steps.push(Step::Copy { from, columns, to });
            }
            _ => {
                for (column, index) in (to.column..).zip(columns) {
                    let from = self.register_of(id, index);
                    self.steps.push(Step::Store { from, to: Destination { column, ..to } });
                }
            }
        }
    }

    /// Of an input, or of an observation's numbers or pixels.
    pub(super) fn source(&mut self, id: Id) -> Source {
        let node = &self.nodes[id];
        match node.op {
            Op::Input(field) => Source { field, width: node.width(), count: 1, pick: None },
            Op::Observation { field, count } => {
                let pick = node.inputs.first().map(|&index| self.register_of(index, 0));
                Source { field, width: self.frame_stack.width(), count, pick }
            }
            _ => self.source(node.inputs[0]),
        }
    }

    fn activation(&mut self, id: Id, activation: Activation) -> Matrix {
        let x = self.nodes[id].inputs[0];
        let is_fused = self.readers[x] == 1
            && self.nodes[x].layer().is_some()
            && matches!(
                (self.layer(x).kernel, activation),
                (Kernel::Linear { .. }, Activation::Relu | Activation::LeakyRelu)
                    | (Kernel::Convolution(_), Activation::Relu)
            );
        if is_fused {
            return self.forward(x, Some(activation));
        }
        let keeps_derivative =
            matches!(activation, Activation::Elu | Activation::Silu | Activation::Gelu);
        if self.readers[x] > 1 && !keeps_derivative {
            return self.as_pass(id);
        }
        let values = self.writable(x);
        let derivative = keeps_derivative.then(|| self.slot(Class::Scratch(values.step)));
        self.kept.extend(derivative.map(|slot| (id, slot)));
        self.steps.push(Step::Activation { activation, values, derivative });
        values
    }

    fn activation_gradient(&mut self, activation: Activation, dy: Id, y: Id) -> Matrix {
        let outputs = self.matrix(y).slot;
        let derivative =
            Derivative { activation, values: self.kept.get(&y).copied().unwrap_or(outputs) };
        let Node { op, inputs, .. } = &self.nodes[dy];
        if self.readers[dy] == 1 && self.is_matrix[dy] {
            match *op {
                Op::InputGradient(layer) if self.takes_derivative(layer, y) => {
                    return self.input_gradient(layer, inputs[0], Some(derivative));
                }
                Op::Binary(Binary::Add) if self.adds_in_place(dy) => {
                    return self.add(inputs[0], inputs[1], Some(derivative));
                }
                _ => {}
            }
        }
        let gradient = self.writable(dy);
        self.steps.push(Step::ActivationBackward { derivative, gradient });
        gradient
    }

    /// Whether a layer's backward step can go on through the activation that gave `y`.
    fn takes_derivative(&self, layer: Id, y: Id) -> bool {
        let has_it = matches!(
            self.layer(layer).kernel,
            Kernel::Linear { .. } | Kernel::Head { .. } | Kernel::Norm(_)
        );
        let flattens = self.nodes[y].is_image() && !self.nodes[layer].is_image();
        has_it && !flattens && self.nodes[layer].inputs[0] == y
    }

    /// The sum, times any derivative. The gradients of heads on one trunk are added as they are computed.
    fn add(&mut self, a: Id, b: Id, derivative: Option<Derivative>) -> Matrix {
        let (a, b) = if self.readers[a] > 1 { (b, a) } else { (a, b) };
        let to = self.writable(a);
        if let Op::InputGradient(layer) = self.nodes[b].op
            && matches!(self.layer(layer).kernel, Kernel::Head { .. })
            && self.readers[b] == 1
        {
            let (layer, dy) = (self.layer(layer), self.column_buffer(self.nodes[b].inputs[0]));
            self.steps.push(Step::HeadBackward { layer, dy, dx: to, adds: true, derivative });
            return to;
        }
        match &self.nodes[b].op {
            Op::TakeGradient(picks) if self.readers[b] == 1 => self.fold_into(b, picks, to),
            _ => {
                let from = self.matrix(b);
                self.steps.push(Step::Add { from, to });
            }
        }
        self.steps.extend(
            derivative.map(|derivative| Step::ActivationBackward { derivative, gradient: to }),
        );
        to
    }
}

pub(super) fn destination(Matrix { slot, step, .. }: Matrix) -> Destination {
    Destination { slot: Some(slot), step, column: 0 }
}
