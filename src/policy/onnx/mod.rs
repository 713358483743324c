//! A whole policy as an ONNX model: raw observations in, actions for `env.step` out.

mod builder;
mod observation;
mod proto;

use prost::Message;

use super::{Model, Policy};
use crate::config::Activation;
use crate::env::ActionSpace;
use crate::math::distribution::{Distribution, MASKED_LOGIT};
use crate::nn::architecture::{LAYER_NORM_EPSILON, LEAKY_SLOPE};
use crate::nn::{Layer, Operation};
use crate::{Error, Result};
use builder::{Builder, Value};
use observation::Observation;
use proto::{Attribute, DataType, OperatorSet, Property};

/// The first operator set with layer normalisation, and the file version that came with it.
const OPSET: i64 = 17;
const IR_VERSION: i64 = 8;

/// The bytes of the model, with `metadata` as its properties.
pub(crate) fn export(policy: &Policy, metadata: &[(&str, String)]) -> Result<Vec<u8>> {
    let mut builder = Builder::default();
    let observation = Observation::new(policy, &mut builder);
    let entries = observation.describe().map(|text| ("observation_entries", text));
    let mut export = Export { policy, observation, memory: None, builder };
    export.build();
    let property =
        |(key, value): &(&str, String)| Property { key: (*key).into(), value: value.clone() };
    let model = proto::Model {
        ir_version: IR_VERSION,
        producer_name: "rlkit".into(),
        producer_version: env!("CARGO_PKG_VERSION").into(),
        graph: Some(proto::Graph { name: "policy".into(), ..export.builder.graph }),
        opset_import: vec![OperatorSet { version: OPSET }],
        metadata_props: metadata.iter().chain(&entries).map(property).collect(),
    };
    if i32::try_from(model.encoded_len()).is_err() {
        return Err(Error::input(
            "this policy is larger than the 2 GiB that an ONNX file can hold",
        ));
    }
    Ok(model.encode_to_vec())
}

struct Export<'a> {
    policy: &'a Policy,
    observation: Observation<'a>,
    /// The LSTM's new hidden and cell state, and their size.
    memory: Option<([Value; 2], usize)>,
    builder: Builder,
}

impl Export<'_> {
    fn build(&mut self) {
        let Model { architecture, spec, .. } = &*self.policy.model;
        let trunk = &architecture.trunks()[0];
        let head = self.chain(&[&trunk.layers[..], &trunk.heads[..1]].concat());
        let (action, element) = match spec.action.distribution() {
            Distribution::Gaussian(size) => self.continuous(head, size),
            Distribution::Categorical(counts) => (self.choices(head, &counts), DataType::Int64),
        };
        let action = self.builder.reshape(action, &spec.action_shape);
        self.builder.output("action", action, element, &spec.action_shape);
        if let Some(([hidden, cell], units)) = self.memory {
            self.builder.output("next_hidden", hidden, DataType::Float, &[units]);
            self.builder.output("next_cell", cell, DataType::Float, &[units]);
        }
    }

    /// What these layers, of which the first has no source, make of the input.
    fn chain(&mut self, layers: &[&Layer]) -> Value {
        let architecture = &self.policy.model.architecture;
        let input = match &layers[0].operation {
            Operation::Convolution { image, .. } => {
                self.observation.pixels(&mut self.builder, *image)
            }
            Operation::Join { tops, numbers } => {
                let mut parts = Vec::from_iter(
                    tops.iter().map(|&top| self.chain(&architecture.chain(Some(top)))),
                );
                if !numbers.is_empty() {
                    parts.push(
                        self.observation
                            .numbers(&mut self.builder, numbers.iter().cloned().flatten()),
                    );
                }
                self.builder.apply_with("Concat", &parts, [Attribute::of_int("axis", 1)])
            }
            _ => self.observation.numbers(&mut self.builder, 0..architecture.numbers()),
        };
        layers.iter().fold(input, |x, layer| self.layer(layer, x))
    }

    fn layer(&mut self, layer: &Layer, mut x: Value) -> Value {
        let (weights, builder) = (&self.policy.weights, &mut self.builder);
        let is_convolution = matches!(layer.operation, Operation::Convolution { .. });
        let below = layer
            .source
            .map(|source| self.policy.model.architecture.layers[source].operation.clone());
        if matches!(below, Some(Operation::Convolution { .. })) && !is_convolution {
            x = builder.apply("Flatten", &[x]);
        }
        let tensors = layer
            .tensors
            .iter()
            .map(|t| builder.tensor(&t.name, &t.shape, &weights[t.range.clone()]));
        let operands: Vec<Value> = [x].into_iter().chain(tensors).collect();
        match layer.operation {
            Operation::Convolution { kernel, stride, .. } => {
                let square =
                    |(name, side): (&str, usize)| Attribute::of_ints(name, &[side as i64; 2]);
                let shape = [("kernel_shape", kernel), ("strides", stride)].map(square);
                let z = builder.apply_with("Conv", &operands, shape);
                builder.apply("Relu", &[z])
            }
            Operation::Dense { activation, .. } => {
                match (activation, builder.apply("Gemm", &operands)) {
                    (Activation::Tanh, z) => builder.apply("Tanh", &[z]),
                    (Activation::Relu, z) => builder.apply("Relu", &[z]),
                    (Activation::Elu, z) => builder.apply("Elu", &[z]),
                    (Activation::Silu, z) => {
                        let share = builder.apply("Sigmoid", &[z]);
                        builder.apply("Mul", &[z, share])
                    }
                    (Activation::LeakyRelu, z) => builder.apply_with(
                        "LeakyRelu",
                        &[z],
                        [Attribute::of_float("alpha", LEAKY_SLOPE)],
                    ),
                }
            }
            Operation::Join { .. } => x,
            Operation::Norm => {
                let epsilon = Attribute::of_float("epsilon", LAYER_NORM_EPSILON);
                builder.apply_with("LayerNormalization", &operands, [epsilon])
            }
            Operation::Lstm { units } => self.lstm(&operands, units),
            Operation::Head { .. } => builder.apply("Gemm", &operands),
            Operation::Constant { .. } => unreachable!("it is in no trunk"),
        }
    }

    /// One step, in plain operators, given its input and its tensors.
    fn lstm(&mut self, operands: &[Value], units: usize) -> Value {
        let builder = &mut self.builder;
        let [hidden, cell] =
            ["hidden", "cell"].map(|name| builder.input(name, DataType::Float, &[units]));
        let (gates, recurrent) = (builder.apply("Gemm", &operands[..3]), operands[3]);
        let remembered = builder.apply("MatMul", &[hidden, recurrent]);
        let gates = builder.apply("Add", &[gates, remembered]);
        let [input, forget, candidate, output] = std::array::from_fn(|gate| {
            let part = builder.columns(gates, gate * units, units);
            builder.apply(if gate == 2 { "Tanh" } else { "Sigmoid" }, &[part])
        });
        let terms =
            [[forget, cell], [input, candidate]].map(|factors| builder.apply("Mul", &factors));
        let cell = builder.apply("Add", &terms);
        let shown = builder.apply("Tanh", &[cell]);
        let hidden = builder.apply("Mul", &[output, shown]);
        self.memory = Some(([hidden, cell], units));
        hidden
    }

    fn continuous(&mut self, head: Value, size: usize) -> (Value, DataType) {
        let Model { spec, rule, .. } = &*self.policy.model;
        let mut means = self.builder.columns(head, 0, size);
        if let Some((squashed, centres, radii)) = rule.squashing() {
            let chosen = self.builder.bools(&squashed);
            let unit = self.builder.apply("Tanh", &[means]);
            let scaled = self.builder.combine("Mul", unit, &radii);
            let squashed = self.builder.combine("Add", scaled, &centres);
            means = self.builder.apply("Where", &[chosen, squashed, means]);
        }
        if !rule.units.is_empty() {
            let (centres, radii): (Vec<f32>, Vec<f32>) = rule.units.iter().copied().unzip();
            means = self.builder.combine("Mul", means, &radii);
            means = self.builder.combine("Add", means, &centres);
        }
        if let ActionSpace::Continuous { low, high } = &spec.action {
            means = self.builder.clip(means, low, high);
        }
        if !spec.action_whole {
            return (means, DataType::Float);
        }
        let (rounded, to) = (
            self.builder.apply("Round", &[means]),
            Attribute::of_int("to", DataType::Int64 as i64),
        );
        (self.builder.apply_with("Cast", &[rounded], [to]), DataType::Int64)
    }

    fn choices(&mut self, mut logits: Value, counts: &[usize]) -> Value {
        let (spec, builder) = (&self.policy.model.spec, &mut self.builder);
        let (unmasked, mut masks) = (logits, None);
        if spec.masked {
            let allowed = builder.input("action_mask", DataType::Bool, &[spec.mask_width()]);
            let forbidden = builder.floats(&[MASKED_LOGIT]);
            logits = builder.apply("Where", &[allowed, logits, forbidden]);
            masks = Some(builder.apply_with(
                "Cast",
                &[allowed],
                [Attribute::of_int("to", DataType::Float as i64)],
            ));
        }
        let (mut likeliest, mut first) = (vec![], 0);
        for &count in counts {
            let mut options = builder.columns(logits, first, count);
            if let Some(masks) = masks {
                // A mask that allows nothing rules out nothing.
                let own = builder.columns(masks, first, count);
                let most =
                    builder.apply_with("ReduceMax", &[own], [Attribute::of_ints("axes", &[1])]);
                let allows_any = builder.combine("Greater", most, &[0.0]);
                let all = builder.columns(unmasked, first, count);
                options = builder.apply("Where", &[allows_any, options, all]);
            }
            likeliest.push(builder.apply_with(
                "ArgMax",
                &[options],
                [Attribute::of_int("axis", 1)],
            ));
            first += count;
        }
        let choices = builder.apply_with("Concat", &likeliest, [Attribute::of_int("axis", 1)]);
        if spec.action_start.is_empty() {
            return choices;
        }
        let start = builder.ints(&spec.action_start);
        builder.apply("Add", &[choices, start])
    }
}
