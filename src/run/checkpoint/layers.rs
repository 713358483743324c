//! Format 1 describes a policy as a list of layers. This makes a graph of them, with the same tensors
//! in the same order.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::stored::stored;
use crate::config::Activation;
use crate::nn::graph::{Graph, Network, Value};
use crate::policy::{MEMORY, OBSERVATION, STARTS, VALUE_MEMORY};

stored! {
    pub struct Layer {
        name: String,
        /// The earlier layer that it reads, or else it reads the observation.
        source: Option<usize>,
        #[serde(flatten)]
        operation: Operation,
    }

    #[serde(tag = "kind", rename_all = "snake_case")]
    enum Operation {
        /// With ReLU.
        Convolution { filters: usize, kernel: usize, stride: usize, #[serde(default)] image: usize },
        /// The outputs of the layers `tops`, and then these of the observation's numbers.
        Join { tops: Vec<usize>, numbers: Vec<Range<usize>> },
        Dense { width: usize, activation: Activation },
        Norm,
        Lstm { units: usize },
        /// The first is the policy's, and any second gives a value.
        Head { width: usize },
        /// The log deviations.
        Constant { width: usize },
    }
}

pub(super) fn network(layers: &[Layer], graph: &Graph) -> Network {
    let (observation, mut values, mut outputs) =
        (graph.observation(OBSERVATION), Vec::<Value>::new(), vec![]);
    for Layer { name, source, operation } in layers {
        let x = |otherwise| source.map_or(otherwise, |source| values[source]);
        let has = |output: &str| outputs.iter().any(|&(known, _)| known == output);
        let value = match *operation {
            Operation::Convolution { filters, kernel, stride, image } => {
                let x = source.map_or_else(|| observation.pixels(image), |source| values[source]);
                x.convolution(name, [filters, kernel, stride], 1.0).activation(Activation::Relu)
            }
            Operation::Join { ref tops, ref numbers } => {
                let numbers =
                    numbers.iter().map(|range| observation.numbers().slice(range.clone()));
                Value::concat(&Vec::from_iter(tops.iter().map(|&top| values[top]).chain(numbers)))
            }
            Operation::Dense { width, activation } => {
                x(observation.numbers()).linear(name, width, 1.0).activation(activation)
            }
            Operation::Norm => x(observation.numbers()).layer_norm(name),
            Operation::Lstm { units } => {
                let (output, field) =
                    if has("memory") { ("value_memory", VALUE_MEMORY) } else { ("memory", MEMORY) };
                let (hidden, state) = x(observation.numbers()).lstm(
                    name,
                    graph.input(field, 2 * units),
                    graph.input(STARTS, 1),
                );
                outputs.push((output, state));
                hidden
            }
            Operation::Head { width } => {
                let head = x(observation.numbers()).linear(name, width, 1.0);
                outputs.push((if has("head") { "value" } else { "head" }, head));
                head
            }
            Operation::Constant { width } => {
                let log_std = graph.parameter(name, width, 0.0);
                outputs.push(("log_std", log_std));
                log_std
            }
        };
        values.push(value);
    }
    Network::new(graph, &outputs)
}
