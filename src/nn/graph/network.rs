//! A network: a finished graph with tensors and named outputs, which other graphs can call.

use std::collections::HashMap;

use super::builder::{Graph, TensorInfo, Value};
use super::frame_stack::FrameStack;
use super::op::{Id, Layer, LayerKind, Node, Op, needed_for};

/// Its fields stand for its arguments.
#[derive(Clone, Debug)]
pub(crate) struct Network {
    pub frame_stack: FrameStack,
    pub nodes: Vec<Node>,
    /// In the order of its flat weights.
    pub tensors: Vec<TensorInfo>,
    pub outputs: Vec<(String, Id)>,
}

impl Network {
    pub fn new(graph: &Graph, outputs: &[(&str, Value)]) -> Self {
        Self {
            frame_stack: graph.frame_stack.clone(),
            nodes: graph.nodes.borrow().clone(),
            tensors: graph.tensors.borrow().clone(),
            outputs: outputs.iter().map(|(name, value)| ((*name).into(), value.id)).collect(),
        }
    }

    pub fn parameters(&self) -> usize {
        self.tensors.last().map_or(0, |tensor| tensor.range.end)
    }

    pub fn output(&self, name: &str) -> Option<Id> {
        self.outputs.iter().find(|(known, _)| known == name).map(|&(_, id)| id)
    }

    /// The units of its LSTMs, if it has any. They are all of one size.
    pub fn lstm_units(&self) -> Option<usize> {
        self.nodes.iter().find(|node| node.is_layer(LayerKind::Lstm)).map(Node::width)
    }
}

/// A network with its arguments, in a graph that calls it.
pub(crate) struct Call<'g> {
    network: &'g Network,
    /// Which of an executor's networks has its weights.
    index: usize,
    /// Where its tensors begin among that one's.
    first_tensor: usize,
    arguments: Vec<Value<'g>>,
    graph: &'g Graph,
}

impl Graph {
    pub fn call<'g>(&'g self, network: &'g Network, index: usize, with: &[Value<'g>]) -> Call<'g> {
        Call { network, index, first_tensor: 0, arguments: with.into(), graph: self }
    }

    /// Makes `network` a part of this one, with a `prefix` to the names of its tensors.
    pub fn include<'g>(
        &'g self,
        network: &'g Network,
        prefix: &str,
        with: &[Value<'g>],
    ) -> Call<'g> {
        let first_tensor = self.tensors.borrow().len();
        for TensorInfo { name, shape, init, is_frozen, .. } in &network.tensors {
            self.add_tensor_that(format!("{prefix}{name}"), shape.clone(), *init, *is_frozen);
        }
        Call { first_tensor, ..self.call(network, 0, with) }
    }
}

impl<'g> Call<'g> {
    /// Adds the operations that lead to this output, if the network has it.
    pub fn get(&self, name: &str) -> Option<Value<'g>> {
        let (nodes, output) = (&self.network.nodes, self.network.output(name)?);
        let mut values = HashMap::new();
        for id in needed_for(nodes, [output]) {
            let Node { op, inputs, shape } = &nodes[id];
            let inputs: Vec<Value> = inputs.iter().map(|input| values[input]).collect();
            let push = |op| self.graph.adding(true, || self.graph.push(op, &inputs, *shape));
            let value = match *op {
                Op::Input(field) | Op::Observation { field, .. } => self.arguments[field],
                Op::Layer(Layer { kind, tensor, .. }) => push(Op::Layer(Layer {
                    kind,
                    network: self.index,
                    tensor: self.first_tensor + tensor,
                })),
                _ => push(op.clone()),
            };
            values.insert(id, value);
        }
        Some(values[&output])
    }

    pub fn output(&self, name: &str) -> Value<'g> {
        self.get(name).unwrap_or_else(|| panic!("the network has no output `{name}`"))
    }
}
