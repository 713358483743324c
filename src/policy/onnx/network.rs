//! A policy's graph, printed node by node as ONNX operators.

use std::collections::HashMap;

use super::builder::{Builder, Value};
use super::observation::Observation;
use super::proto::{Attribute, DataType};
use crate::nn::graph::op::{Id, Layer, LayerKind, Node, Op, Shape, needed_for};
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
    tensors: HashMap<usize, Value>,
}

impl<'a> Printer<'a> {
    pub fn new(
        policy: &'a Policy,
        observation: &'a Observation<'a>,
        builder: &'a mut Builder,
    ) -> Self {
        let (nodes, (values, cells, tensors)) = (&policy.model.network.nodes, Default::default());
        Self { policy, nodes, observation, builder, values, cells, tensors }
    }

    /// Gives its head, and any new state of its LSTM.
    pub fn print(mut self) -> Result<(Value, Option<Value>)> {
        let network = &self.policy.model.network;
        let (head, memory) =
            (network.output("head").expect("every policy has one"), network.output("memory"));
        // In their order, so that no call goes deep. What they read of the model's inputs comes as it is needed.
        for id in needed_for(self.nodes, [head].into_iter().chain(memory)) {
            if !matches!(
                self.nodes[id].op,
                Op::Input(_) | Op::Observation { .. } | Op::Numbers | Op::Constant(_)
            ) {
                self.value(id)?;
            }
        }
        Ok((self.value(head)?, memory.map(|memory| self.value(memory)).transpose()?))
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
            Op::Constant(ref bits) => {
                let row =
                    self.builder.floats(&Vec::from_iter(bits.iter().copied().map(f32::from_bits)));
                self.observation.for_each_sample(self.builder, row)
            }
            Op::Slice(start) => {
                let x = self.value(inputs[0])?;
                self.builder.columns(x, start, node.width())
            }
            Op::Concat => {
                let parts = self.operands(id)?;
                self.builder.apply_with("Concat", &parts, [Attribute::of_int("axis", 1)])
            }
            Op::Detach => self.value(inputs[0])?,
            Op::Unary(_) | Op::Binary(_) | Op::Select => {
                let x = self.operands(id)?;
                match *op {
                    Op::Unary(unary) => self.builder.unary(unary, x[0]),
                    Op::Binary(binary) => self.builder.binary(binary, &x),
                    _ => self.builder.select(&x),
                }
            }
            Op::Take(_) | Op::Reduce(..) | Op::Pool(..) | Op::Softmax | Op::Product { .. } => {
                let with_shape = |&input: &Id| Ok((self.value(input)?, self.nodes[input].shape));
                let inputs = inputs.iter().map(with_shape).collect::<Result<Vec<_>>>()?;
                self.builder.over_places(node, &inputs)
            }
            Op::Layer(layer) => self.layer(id, layer)?,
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

    /// A node's inputs, each with as many axes as it has.
    fn operands(&mut self, id: Id) -> Result<Vec<Value>> {
        let nodes = self.nodes;
        let operand = |&input: &Id| match &nodes[input].op {
            Op::Constant(bits) if nodes[id].op != Op::Concat && nodes[id].width() > bits.len() => {
                Ok(self.builder.floats(&[f32::from_bits(bits[0])]))
            }
            _ if nodes[id].is_image() && !nodes[input].is_image() => {
                self.value(input).map(|x| self.builder.reshape(x, &[1; 3]))
            }
            _ => self.value(input),
        };
        nodes[id].inputs.iter().map(operand).collect()
    }

    fn tensor(&mut self, index: usize) -> Value {
        let (tensor, weights) = (&self.policy.model.network.tensors[index], &self.policy.weights);
        let new =
            || self.builder.tensor(&tensor.name, &tensor.shape, &weights[tensor.range.clone()]);
        *self.tensors.entry(index).or_insert_with(new)
    }

    fn layer(&mut self, id: Id, Layer { kind, tensor, .. }: Layer) -> Result<Value> {
        let (node, weight) = (&self.nodes[id], self.tensor(tensor));
        let Some(&input) = node.inputs.first() else {
            return Ok(self.observation.for_each_sample(self.builder, weight));
        };
        let (x, shapes) = (self.value(input)?, [self.nodes[input].shape, node.shape]);
        match kind {
            LayerKind::Lstm => self.lstm(id, x, weight),
            LayerKind::Embedding => {
                let indices = self.builder.cast(x, DataType::Int64);
                let rows = self.builder.apply("Gather", &[weight, indices]);
                Ok(self.builder.by_channel(rows, node.shape))
            }
            _ => {
                let operands = [x, weight, self.tensor(tensor + 1)];
                Ok(weighted(self.builder, kind, operands, shapes))
            }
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

/// A layer with a weight and a bias. The `shapes` are its input's and its own.
fn weighted(
    builder: &mut Builder,
    kind: LayerKind,
    [x, weight, bias]: [Value; 3],
    shapes: [Shape; 2],
) -> Value {
    let ([input, output], [from_vector, to_vector]) =
        (shapes, shapes.map(|shape| shape[1..] == [1, 1]));
    match kind {
        LayerKind::Convolution(window) => {
            return builder.windowed(("Conv", None), window, &[x, weight, bias], shapes);
        }
        LayerKind::Linear if to_vector => {
            let x = if from_vector { x } else { builder.apply("Flatten", &[x]) };
            return builder.apply("Gemm", &[x, weight, bias]);
        }
        _ => {}
    }
    let x = builder.by_place(x, input);
    let y = match kind {
        LayerKind::Norm { epsilon, is_centred: true } => {
            let epsilon = Attribute::of_float("epsilon", f32::from_bits(epsilon));
            builder.apply_with("LayerNormalization", &[x, weight, bias], [epsilon])
        }
        LayerKind::Norm { epsilon, .. } => {
            let squares = builder.apply("Mul", &[x, x]);
            let mean =
                builder.apply_with("ReduceMean", &[squares], [Attribute::of_ints("axes", &[-1])]);
            let variance = builder.combine("Add", mean, &[f32::from_bits(epsilon)]);
            let root = builder.apply("Sqrt", &[variance]);
            [("Div", root), ("Mul", weight), ("Add", bias)]
                .into_iter()
                .fold(x, |x, (operator, by)| builder.apply(operator, &[x, by]))
        }
        _ => {
            let products = builder.apply("MatMul", &[x, weight]);
            builder.apply("Add", &[products, bias])
        }
    };
    if to_vector { y } else { builder.by_channel(y, output) }
}
