//! The layers that the `model` keys stand for.

use std::f32::consts::SQRT_2;

use super::visible::Visible;
use crate::config::{Activation, CnnConfig, Config, ModelConfig, PLAIN_PIXELS};
use crate::env::Spec;
use crate::nn::graph::{FrameStack, Graph, Value};

/// The fields of a policy's network. The last two are the LSTMs' states in its policy's trunk and in
/// its value's; a run has both in the field `MEMORY`.
pub(crate) const OBSERVATION: usize = 0;
pub(crate) const STARTS: usize = 1;
pub(crate) const MEMORY: usize = 2;
pub(crate) const VALUE_MEMORY: usize = 3;

/// For networks that see this task's observations.
pub(crate) fn new_graph(Config { env, model, .. }: &Config, spec: &Spec) -> Graph {
    let pixels = model.cnn.fixed_pixels().unwrap_or(PLAIN_PIXELS);
    Graph::new(FrameStack { pixels, ..FrameStack::new(spec, env.context) })
}

pub(crate) struct Trunk<'a> {
    /// What its tensors' names start with.
    pub name: &'a str,
    pub model: &'a ModelConfig,
    pub visible: Visible,
    /// That of the hidden layers' initial weights.
    pub gain: f32,
}

impl Trunk<'_> {
    /// A CNN for each visible image, beside the visible numbers and any `action`; then the hidden layers.
    pub fn build<'g>(&self, graph: &'g Graph, action: Option<Value<'g>>) -> Value<'g> {
        let (Self { name, model, visible, gain }, observation) =
            (self, graph.observation(OBSERVATION));
        let images = visible.images.iter().map(|&image| match graph.frame_stack.images.len() {
            1 => cnn(observation.pixels(image), name, &model.cnn),
            _ => cnn(observation.pixels(image), &format!("{name}.image{image}"), &model.cnn),
        });
        let numbers =
            visible.numbers.iter().map(|range| observation.numbers().slice(range.clone()));
        let mut x = Value::concat(&Vec::from_iter(images.chain(numbers).chain(action)));
        for (index, &width) in model.hidden.iter().enumerate() {
            x = x
                .linear(&format!("{name}.hidden{index}"), width, *gain)
                .activation(model.activation);
            if model.layer_norm {
                x = x.layer_norm(&format!("{name}.norm{index}"));
            }
        }
        x
    }

    /// The same and then any LSTM, whose state is in the field `memory`. Also gives its new state.
    pub fn build_recurrent<'g>(
        &self,
        graph: &'g Graph,
        memory: usize,
    ) -> (Value<'g>, Option<Value<'g>>) {
        let x = self.build(graph, None);
        if self.model.lstm == 0 {
            return (x, None);
        }
        let (state, starts) = (graph.input(memory, 2 * self.model.lstm), graph.input(STARTS, 1));
        let (hidden, state) = x.lstm(&format!("{}.lstm", self.name), state, starts);
        (hidden, Some(state))
    }
}

fn cnn<'g>(mut x: Value<'g>, name: &str, cnn: &CnnConfig) -> Value<'g> {
    for (index, shape) in cnn.convolutions().enumerate() {
        x = x
            .convolution(&format!("{name}.conv{index}"), shape, SQRT_2)
            .activation(Activation::Relu);
    }
    x.linear(&format!("{name}.features"), cnn.features, SQRT_2).activation(Activation::Relu)
}
