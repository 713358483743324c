//! A policy's graph, printed node by node as ONNX operators.

use std::collections::HashMap;

use super::builder::{Builder, Value};
use super::observation::Observation;
use super::proto::{Attribute, DataType};
use crate::config::Activation;
use crate::nn::graph::op::{
    Id, LAYER_NORM_EPSILON, LEAKY_SLOPE, Layer, LayerKind, Node, Op, Unary,
};
use crate::policy::{MEMORY, Policy};
use crate::{Error, Result};

pub(super) struct Printer<'a> {
    policy: &'a Policy,
    nodes: &'a [Node],
    observation: &'a Observation<'a>,
    builder: &'a mut Builder,
    values: HashMap<Id, Value>,
    /// Each LSTM's new cell state.
    cells: HashMap<Id, Value>,
}

impl<'a> Printer<'a> {
    pub fn new(
        policy: &'a Policy,
        observation: &'a Observation<'a>,
        builder: &'a mut Builder,
    ) -> Self {
        let (nodes, (values, cells)) = (&policy.model.network.nodes, Default::default());
        Self { policy, nodes, observation, builder, values, cells }
    }

    /// Gives its head, and any new state of its LSTM.
    pub fn print(mut self) -> Result<(Value, Option<Value>)> {
        let network = &self.policy.model.network;
        let head = self.value(network.output("head").expect("every policy has one"))?;
        Ok((head, network.output("memory").map(|memory| self.value(memory)).transpose()?))
    }

    fn value(&mut self, id: Id) -> Result<Value> {
        if let Some(&known) = self.values.get(&id) {
            return Ok(known);
        }
        let node @ Node { op, inputs, .. } = &self.nodes[id];
        let value = match *op {
            Op::Numbers => self.observation.numbers(self.builder, 0..node.width()),
            // The model's input has only what the policy sees.
            Op::Slice(start) if self.nodes[inputs[0]].op == Op::Numbers => {
                self.observation.numbers(self.builder, start..start + node.width())
            }
            Op::Pixels(image) => self.observation.pixels(self.builder, image),
            Op::Input(MEMORY) => {
                let halves = ["hidden", "cell"]
                    .map(|name| self.builder.input(name, DataType::Float, &[node.width() / 2]));
                self.builder.apply_with("Concat", &halves, [Attribute::of_int("axis", 1)])
            }
            Op::Slice(start) => {
                let x = self.value(inputs[0])?;
                self.builder.columns(x, start, node.width())
            }
            Op::Concat => {
                let parts =
                    inputs.iter().map(|&part| self.value(part)).collect::<Result<Vec<_>>>()?;
                self.builder.apply_with("Concat", &parts, [Attribute::of_int("axis", 1)])
            }
            Op::Unary(Unary::Activation(activation)) => {
                let x = self.value(inputs[0])?;
                self.activation(activation, x)
            }
            Op::Layer(layer) if !inputs.is_empty() => self.layer(id, layer)?,
            Op::LstmCell => self.value(inputs[0]).map(|_| self.cells[&inputs[0]])?,
            _ => {
                return Err(Error::input(format!(
                    "this policy has an operation that rlkit cannot export: {op:?}"
                )));
            }
        };
        self.values.insert(id, value);
        Ok(value)
    }

    fn activation(&mut self, activation: Activation, x: Value) -> Value {
        match activation {
            Activation::Tanh => self.builder.apply("Tanh", &[x]),
            Activation::Relu => self.builder.apply("Relu", &[x]),
            Activation::Elu => self.builder.apply("Elu", &[x]),
            Activation::LeakyRelu => self.builder.apply_with(
                "LeakyRelu",
                &[x],
                [Attribute::of_float("alpha", LEAKY_SLOPE)],
            ),
            Activation::Silu => {
                let share = self.builder.apply("Sigmoid", &[x]);
                self.builder.apply("Mul", &[x, share])
            }
        }
    }

    fn tensor(&mut self, index: usize) -> Value {
        let tensor = &self.policy.model.network.tensors[index];
        self.builder.tensor(&tensor.name, &tensor.shape, &self.policy.weights[tensor.range.clone()])
    }

    fn layer(&mut self, id: Id, Layer { kind, tensor, .. }: Layer) -> Result<Value> {
        let input = self.nodes[id].inputs[0];
        let (mut x, weight) = (self.value(input)?, self.tensor(tensor));
        if kind == LayerKind::Lstm {
            return self.lstm(id, x, weight);
        }
        // A convolution's outputs have four axes, also where they have shrunk to one pixel.
        if kind == LayerKind::Linear && self.has_four_axes(input) {
            x = self.builder.apply("Flatten", &[x]);
        }
        let operands = [x, weight, self.tensor(tensor + 1)];
        Ok(match kind {
            LayerKind::Convolution { kernel, stride } => {
                let square =
                    |(name, side): (&str, usize)| Attribute::of_ints(name, &[side as i64; 2]);
                self.builder.apply_with(
                    "Conv",
                    &operands,
                    [("kernel_shape", kernel), ("strides", stride)].map(square),
                )
            }
            LayerKind::LayerNorm => {
                let epsilon = Attribute::of_float("epsilon", LAYER_NORM_EPSILON);
                self.builder.apply_with("LayerNormalization", &operands, [epsilon])
            }
            _ => self.builder.apply("Gemm", &operands),
        })
    }

    fn has_four_axes(&self, id: Id) -> bool {
        match self.nodes[id].op {
            Op::Unary(_) => self.has_four_axes(self.nodes[id].inputs[0]),
            Op::Layer(Layer { kind, .. }) => matches!(kind, LayerKind::Convolution { .. }),
            _ => false,
        }
    }

    /// One step, in plain operators. Its caller clears the state when an episode starts.
    fn lstm(&mut self, id: Id, gates: Value, recurrent: Value) -> Result<Value> {
        let (inputs, units) = (&self.nodes[id].inputs, self.nodes[id].width());
        let (hidden, cell) = (self.value(inputs[1])?, self.value(inputs[2])?);
        let builder = &mut *self.builder;
        let remembered = builder.apply("MatMul", &[hidden, recurrent]);
        let gates = builder.apply("Add", &[gates, remembered]);
        let [input, forget, candidate, output] = std::array::from_fn(|gate| {
            let part = builder.columns(gates, gate * units, units);
            builder.apply(if gate == 2 { "Tanh" } else { "Sigmoid" }, &[part])
        });
        let terms =
            [[forget, cell], [input, candidate]].map(|factors| builder.apply("Mul", &factors));
        let cell = builder.apply("Add", &terms);
        self.cells.insert(id, cell);
        let shown = builder.apply("Tanh", &[cell]);
        Ok(builder.apply("Mul", &[output, shown]))
    }
}
