//! The layers that the `model` keys stand for.

use std::f32::consts::SQRT_2;

use super::visible::Visible;
use crate::config::{Activation, CnnConfig, Config, ModelConfig, PLAIN_PIXELS};
use crate::env::Spec;
use crate::nn::graph::{FrameStack, Graph, Network, Value};

/// The fields of a policy's network. The last two are the LSTMs' states in its policy's trunk and in
/// its value's; a run has both in the field `MEMORY`.
pub(crate) const OBSERVATION: usize = 0;
pub(crate) const STARTS: usize = 1;
pub(crate) const MEMORY: usize = 2;
pub(crate) const VALUE_MEMORY: usize = 3;

/// What follows a trunk's name in those of its module's tensors.
pub(crate) const MODULE: &str = "module";
/// The one output of a traced module or loss.
pub(crate) const RESULT: &str = "result";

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
    /// In place of the CNNs.
    pub module: Option<&'a Network>,
    /// That of the hidden layers' initial weights.
    pub gain: f32,
}

/// What a trunk gives.
pub(crate) struct Built<'g> {
    /// For its heads.
    pub top: Value<'g>,
    /// Its module's output, or else its last hidden layer's.
    pub features: Value<'g>,
    /// Its LSTM's new state.
    pub memory: Option<Value<'g>>,
}

impl<'g> Trunk<'g> {
    /// Its module, or else a CNN for each visible image beside the visible numbers; then any `action`
    /// joins those, and the hidden layers follow.
    pub fn build(&self, graph: &'g Graph, action: Option<Value<'g>>) -> Built<'g> {
        let (Self { name, model, visible, module, gain }, observation) =
            (self, graph.observation(OBSERVATION));
        let extracted = module.map(|module| {
            graph
                .include(module, &format!("{name}.{MODULE}."), &visible.arguments(graph))
                .output(RESULT)
        });
        let images = visible.images.iter().map(|&image| match graph.frame_stack.images.len() {
            1 => cnn(observation.pixels(image), name, &model.cnn),
            _ => cnn(observation.pixels(image), &format!("{name}.image{image}"), &model.cnn),
        });
        let mut parts = extracted
            .map_or_else(|| images.chain(visible.slices(graph)).collect(), |all| vec![all]);
        parts.extend(action);
        let mut x = Value::concat(&parts);
        for (index, &width) in model.hidden.iter().enumerate() {
            x = x
                .linear(&format!("{name}.hidden{index}"), width, *gain)
                .activation(model.activation);
            if model.layer_norm {
                x = x.layer_norm(&format!("{name}.norm{index}"));
            }
        }
        Built { top: x, features: extracted.unwrap_or(x), memory: None }
    }

    /// The same and then any LSTM, whose state is in the field `memory`.
    pub fn build_recurrent(&self, graph: &'g Graph, memory: usize) -> Built<'g> {
        let built = self.build(graph, None);
        if self.model.lstm == 0 {
            return built;
        }
        let (state, starts) = (graph.input(memory, 2 * self.model.lstm), graph.input(STARTS, 1));
        let (top, state) = built.top.lstm(&format!("{}.lstm", self.name), state, starts);
        Built { top, memory: Some(state), ..built }
    }
}

impl Visible {
    fn slices<'g>(&self, graph: &'g Graph) -> impl Iterator<Item = Value<'g>> {
        self.numbers
            .iter()
            .map(|range| graph.observation(OBSERVATION).numbers().slice(range.clone()))
    }

    /// As a module takes them: each image, and then any numbers together.
    pub fn arguments<'g>(&self, graph: &'g Graph) -> Vec<Value<'g>> {
        let images = self.images.iter().map(|&image| graph.observation(OBSERVATION).pixels(image));
        let numbers =
            (!self.numbers.is_empty()).then(|| Value::concat(&Vec::from_iter(self.slices(graph))));
        images.chain(numbers).collect()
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
