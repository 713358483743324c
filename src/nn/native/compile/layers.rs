//! The steps of each kind of layer: forward, backward, and for the gradient of its weights.

use super::super::matrix::{Class, Geometry, Matrix, Slot};
use super::super::pass::Kind;
use super::super::placed::{Kernel, PlacedLayer};
use super::super::step::{Derivative, Image, Recurrence, Step};
use super::Compiler;
use super::matrices::destination;
use crate::config::Activation;
use crate::nn::graph::LayerGradient;
use crate::nn::graph::op::{Id, LayerKind, Node, Op};

impl Compiler<'_> {
    /// With an activation that its kernel can apply.
    pub(super) fn forward(&mut self, id: Id, activation: Option<Activation>) -> Matrix {
        let (node, layer) = (&self.nodes[id], self.layer(id));
        if node.is_layer(LayerKind::Lstm) {
            return self.lstm(id);
        }
        if let Kernel::Embedding(rows) = layer.kernel {
            let operands = [self.matrices_of(&node.inputs), vec![self.weights(id)]].concat();
            return self.pass(id, Kind::Embedding { rows }, operands);
        }
        let geometry = match layer.kernel {
            Kernel::Linear { gates: true, .. } => Geometry::Gates(node.width() / 4),
            _ => Geometry::of(node.shape),
        };
        let y = self.new_matrix(Class::Computed, geometry);
        let step = match layer.kernel {
            Kernel::Convolution(_) => {
                Step::Convolution { layer, x: self.image(id), y, relu: activation.is_some() }
            }
            Kernel::Norm(_) => {
                let statistics = self.slot(Class::Scratch(2 * layer.places));
                self.kept.insert(id, statistics);
                Step::Norm { layer, x: self.matrix(node.inputs[0]), y, statistics }
            }
            _ => Step::Linear {
                layer,
                x: rows_for(layer, self.matrix(node.inputs[0])),
                y,
                activation,
            },
        };
        self.steps.push(step);
        y
    }

    /// What a convolution reads.
    fn image(&mut self, id: Id) -> Image {
        let (input, convolutions) = (self.nodes[id].inputs[0], &self.placed.kernels.convolutions);
        match self.layer(id).kernel {
            Kernel::Convolution(index) if convolutions[index].frames.is_some() => {
                Image::Pixels(self.source(input))
            }
            _ => Image::Matrix(self.matrix(input)),
        }
    }

    fn lstm(&mut self, id: Id) -> Matrix {
        let (inputs, units) = (&self.nodes[id].inputs, self.nodes[id].width());
        let (gates, starts) = (self.writable(inputs[0]).slot, self.register_of(inputs[3], 0));
        let initial = [inputs[1], inputs[2]].map(|state| self.initial_state(state));
        let before =
            [(); 2].map(|()| self.new_matrix(Class::Computed, Geometry::Vector(units)).slot);
        let after = [(); 2].map(|()| self.new_matrix(Class::Computed, Geometry::Vector(units)));
        let buffers =
            Recurrence { gates, before, after: after.map(|state| state.slot), starts, units };
        self.recurrences.insert(id, buffers);
        self.steps.push(Step::Lstm { layer: self.layer(id), buffers, initial });
        after[0]
    }

    /// Of a field, only the rows that begin a sequence are fetched.
    fn initial_state(&mut self, id: Id) -> Slot {
        let (mut whole, mut start, width) = (id, 0, self.nodes[id].width());
        while let Op::Slice(first) = self.nodes[whole].op {
            (whole, start) = (self.nodes[whole].inputs[0], start + first);
        }
        if !matches!(self.nodes[whole].op, Op::Input(_)) {
            return self.matrix(id).slot;
        }
        let (from, state) =
            (self.source(whole), self.new_matrix(Class::Assembled, Geometry::Vector(width)));
        self.steps.push(Step::Gather {
            from,
            columns: start..start + width,
            to: destination(state),
            first_step: true,
        });
        state.slot
    }

    fn learns(&self, id: Id) -> bool {
        self.program.gradients.iter().any(|gradient| gradient.layer == id)
    }

    /// From the gradient `dy` at the output of layer `id`, times any derivative.
    pub(super) fn input_gradient(
        &mut self,
        id: Id,
        dy: Id,
        derivative: Option<Derivative>,
    ) -> Matrix {
        let (node, layer) = (&self.nodes[id], self.layer(id));
        let geometry = Geometry::of(self.nodes[node.inputs[0]].shape);
        let (dx, step) = match layer.kernel {
            Kernel::Convolution(_) => {
                return self.convolution_backward(id, dy, true).expect("it was asked for");
            }
            Kernel::Norm(_) => {
                self.matrix(id);
                let (x, dy, statistics) =
                    (self.matrix(node.inputs[0]), self.writable(dy), self.kept[&id]);
                self.backward.insert(id, Some(dy));
                (
                    dy,
                    Step::NormBackward {
                        layer,
                        x,
                        statistics,
                        dy,
                        derivative,
                        learns: self.learns(id),
                    },
                )
            }
            Kernel::Head { .. } => {
                let (dy, dx) = (self.column_buffer(dy), self.new_matrix(Class::Computed, geometry));
                (dx, Step::HeadBackward { layer, dy, dx, adds: false, derivative })
            }
            _ if node.is_layer(LayerKind::Lstm) => {
                let hidden = self.matrix(id);
                let (dy, buffers) = (self.matrix(dy).slot, self.recurrences[&id]);
                let dx = self.new_matrix(Class::Computed, Geometry::Gates(buffers.units));
                let carried = [(); 2].map(|()| self.slot(Class::Scratch(hidden.step)));
                (dx, Step::LstmBackward { layer, buffers, dy, dx: dx.slot, carried })
            }
            _ => {
                let (dy, dx) = (self.matrix(dy), self.new_matrix(Class::Computed, geometry));
                (dx, Step::LinearBackward { layer, dy, dx: rows_for(layer, dx), derivative })
            }
        };
        self.steps.push(step);
        dx
    }

    /// One step does all, a few samples at a time while they are in cache.
    fn convolution_backward(&mut self, id: Id, dy: Id, passes_down: bool) -> Option<Matrix> {
        if let Some(&known) = self.backward.get(&id) {
            return known;
        }
        let (input, Node { op, inputs, .. }) = (self.nodes[id].inputs[0], &self.nodes[dy]);
        let (dy, relu) = match op {
            Op::ActivationGradient(Activation::Relu) if self.readers[dy] == 1 => {
                (self.writable(inputs[0]), Some(self.matrix(inputs[1]).slot))
            }
            _ => (self.matrix(dy), None),
        };
        let dx = passes_down
            .then(|| self.new_matrix(Class::Computed, Geometry::of(self.nodes[input].shape)));
        let (layer, x, learns) = (self.layer(id), self.image(id), self.learns(id));
        self.steps.push(Step::ConvolutionBackward {
            layer,
            x,
            dy,
            relu,
            dx: dx.map(|dx| dx.slot),
            learns,
        });
        self.backward.insert(id, dx);
        dx
    }

    pub(super) fn weight_gradient(
        &mut self,
        &LayerGradient { layer: id, at_output, at_input }: &LayerGradient,
    ) {
        let (node, layer) = (&self.nodes[id], self.layer(id));
        let (network, offset) = (layer.network, layer.weight);
        let Some(at_input) = at_input else {
            if self.is_matrix[at_output] {
                let operands = self.matrices_of(&[at_output]);
                return self.push_pass(Kind::ParameterGradient { network, offset }, operands, None);
            }
            for index in 0..node.width() {
                let from = self.register_of(at_output, index);
                self.steps.push(Step::ParameterGradient { from, network, offset: offset + index });
            }
            return;
        };
        let step = match layer.kernel {
            Kernel::Convolution(_) => {
                self.convolution_backward(id, at_output, self.readers[at_input] > 0);
                return;
            }
            Kernel::Norm(_) => {
                if !self.backward.contains_key(&id) {
                    self.matrix(at_input);
                }
                return;
            }
            Kernel::Embedding(rows) => {
                let operands = self.matrices_of(&[node.inputs[0], at_output]);
                return self.push_pass(
                    Kind::EmbeddingGradient { rows, network, offset },
                    operands,
                    None,
                );
            }
            Kernel::Head { .. } => {
                let dy = self.column_buffer(at_output);
                Step::HeadGradient { layer, x: self.matrix(node.inputs[0]), dy }
            }
            _ if node.is_layer(LayerKind::Lstm) => {
                let (dy, hidden) = (self.matrix(at_input), self.matrix(id));
                Step::LinearGradient {
                    layer,
                    x: Matrix { slot: self.recurrences[&id].before[0], ..hidden },
                    dy,
                    is_first: false,
                }
            }
            _ => {
                let dy = self.matrix(at_output);
                Step::LinearGradient {
                    layer,
                    x: rows_for(layer, self.matrix(node.inputs[0])),
                    dy,
                    is_first: false,
                }
            }
        };
        self.steps.push(step);
    }
}

/// A linear layer's input, as its kernel takes it.
fn rows_for(layer: PlacedLayer, x: Matrix) -> Matrix {
    if layer.places > 1 { x.as_vectors() } else { x }
}
