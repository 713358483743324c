//! Layers: functions that add an operation and its weights to a graph that is to become a network.

use super::builder::{Graph, Init, Value};
use super::op::{Layer, LayerKind, Op, Shape};
use super::places::Window;

impl Graph {
    /// Each tensor is given as the end of its name, its shape and its initial values.
    fn layer<const N: usize>(
        &self,
        name: &str,
        kind: LayerKind,
        tensors: [(&str, Vec<usize>, Init); N],
        inputs: &[Value],
        shape: Shape,
    ) -> Value<'_> {
        let tensor = tensors
            .map(|(ending, shape, init)| self.add_tensor(format!("{name}{ending}"), shape, init))
            [0];
        self.push(Op::Layer(Layer { kind, network: 0, tensor }), inputs, shape)
    }

    pub fn parameter(&self, name: &str, width: usize, initial: f32) -> Value<'_> {
        let tensors = [("", vec![width], Init::Constant(initial))];
        self.layer(name, LayerKind::Parameter, tensors, &[], [width, 1, 1])
    }
}

fn weight_and_bias(
    shape: Vec<usize>,
    init: Init,
    width: usize,
) -> [(&'static str, Vec<usize>, Init); 2] {
    [(".weight", shape, init), (".bias", vec![width], Init::Constant(0.0))]
}

impl Value<'_> {
    /// Of an observation.
    pub fn numbers(self) -> Self {
        self.graph.push(Op::Numbers, &[self], [self.graph.frame_stack.numbers(), 1, 1])
    }

    /// Of an observation.
    pub fn pixels(self, image: usize) -> Self {
        self.graph.push(Op::Pixels(image), &[self], self.graph.frame_stack.image_shape(image))
    }

    /// `gain` is that of its orthogonal initial weights.
    pub fn linear(self, name: &str, width: usize, gain: f32) -> Self {
        let tensors = weight_and_bias(vec![self.width(), width], Init::Orthogonal(gain), width);
        self.graph.layer(name, LayerKind::Linear, tensors, &[self], [width, 1, 1])
    }

    pub fn convolution(self, name: &str, [filters, kernel, stride]: [usize; 3], gain: f32) -> Self {
        let (window, weight) =
            (Window::square(kernel, stride), vec![filters, self.shape()[0], kernel, kernel]);
        let tensors = weight_and_bias(weight, Init::Orthogonal(gain), filters);
        let shape = window.output(filters, self.shape());
        self.graph.layer(name, LayerKind::Convolution(window), tensors, &[self], shape)
    }

    pub fn layer_norm(self, name: &str) -> Self {
        let tensors = weight_and_bias(vec![self.width()], Init::Constant(1.0), self.width());
        self.graph.layer(name, LayerKind::LAYER_NORM, tensors, &[self], self.shape())
    }

    /// A `state` is the hidden and the cell state, side by side. It gives the new hidden state, and
    /// the new state.
    pub fn lstm(self, name: &str, state: Self, starts: Self) -> (Self, Self) {
        let (units, graph) = (state.width() / 2, self.graph);
        let gates = self.linear(name, 4 * units, 1.0);
        let inputs = [gates, state.slice(0..units), state.slice(units..2 * units), starts];
        let tensors = [(".recurrent", vec![units, 4 * units], Init::Orthogonal(1.0))];
        let hidden = graph.layer(name, LayerKind::Lstm, tensors, &inputs, [units, 1, 1]);
        (hidden, Self::concat(&[hidden, graph.push(Op::LstmCell, &[hidden], [units, 1, 1])]))
    }
}
