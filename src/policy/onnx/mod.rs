//! A whole policy as an ONNX model: raw observations in, actions for `env.step` out.

mod builder;
mod proto;

use prost::Message;

use super::{Model, Policy};
use crate::config::Activation;
use crate::env::{ActionSpace, ObservationSpace};
use crate::math::distribution::{Distribution, MASKED_LOGIT};
use crate::nn::architecture::{LAYER_NORM_EPSILON, LEAKY_SLOPE};
use crate::nn::{Layer, Operation};
use crate::{Error, Result};
use builder::{Builder, Value};
use proto::{Attribute, DataType, OperatorSet, Property};

/// The first operator set with layer normalisation, and the file version that came with it.
const OPSET: i64 = 17;
const IR_VERSION: i64 = 8;

/// The bytes of the model, with `metadata` as its properties.
pub(crate) fn export(policy: &Policy, metadata: &[(&str, String)]) -> Result<Vec<u8>> {
    let mut export = Export { policy, memory: None, builder: Builder::default() };
    export.build();
    let property =
        |(key, value): &(&str, String)| Property { key: (*key).into(), value: value.clone() };
    let model = proto::Model {
        ir_version: IR_VERSION,
        producer_name: "rlkit".into(),
        producer_version: env!("CARGO_PKG_VERSION").into(),
        graph: Some(proto::Graph { name: "policy".into(), ..export.builder.graph }),
        opset_import: vec![OperatorSet { version: OPSET }],
        metadata_props: metadata.iter().map(property).collect(),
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
    /// The LSTM's new hidden and cell state, and their size.
    memory: Option<([Value; 2], usize)>,
    builder: Builder,
}

impl Export<'_> {
    fn build(&mut self) {
        let Model { architecture, spec, .. } = &*self.policy.model;
        let raw = self.builder.input("observation", DataType::Float, &[architecture.inputs()]);
        let (normalised, trunk) = (self.normalise(raw), &architecture.trunks()[0]);
        let input = self.pixels(normalised);
        let head = trunk
            .layers
            .iter()
            .chain([&trunk.heads[0]])
            .fold(input, |x, layer| self.layer(layer, x));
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

    fn layer(&mut self, layer: &Layer, mut x: Value) -> Value {
        let (weights, builder) = (&self.policy.weights, &mut self.builder);
        let is_convolution = matches!(layer.operation, Operation::Convolution { .. });
        let below =
            layer.source.map(|source| self.policy.model.architecture.layers[source].operation);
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
                    (Activation::LeakyRelu, z) => builder.apply_with(
                        "LeakyRelu",
                        &[z],
                        [Attribute::of_float("alpha", LEAKY_SLOPE)],
                    ),
                }
            }
            Operation::Norm => {
                let epsilon = Attribute::of_float("epsilon", LAYER_NORM_EPSILON);
                builder.apply_with("LayerNormalization", &operands, [epsilon])
            }
            Operation::Lstm { units } => self.lstm(&operands, units),
            Operation::Head { .. } => builder.apply("Gemm", &operands),
            Operation::Constant { .. } => unreachable!("it is in no trunk"),
        }
    }

    fn clip(&mut self, x: Value, low: &[f32], high: &[f32]) -> Value {
        let x = self.builder.combine("Max", x, low);
        self.builder.combine("Min", x, high)
    }

    fn normalise(&mut self, x: Value) -> Value {
        let Some(normalizer) = &self.policy.normalizer else { return x };
        let frozen = normalizer.freeze(self.policy.model.architecture.frames);
        let x = self.builder.combine("Sub", x, &frozen.mean);
        let x = self.builder.combine("Mul", x, &frozen.scale);
        self.clip(x, &[-frozen.clip], &[frozen.clip])
    }

    /// Turns a row of image bytes into channels. A vector stays as it is.
    fn pixels(&mut self, mut x: Value) -> Value {
        let architecture = &self.policy.model.architecture;
        let ObservationSpace::Image { height, width, channels, channels_first } =
            architecture.input
        else {
            return x;
        };
        x = self.builder.combine("Div", x, &[255.0]);
        if !channels_first {
            x = self.builder.reshape(x, &[architecture.frames, height * width, channels]);
            x = self.builder.apply_with(
                "Transpose",
                &[x],
                [Attribute::of_ints("perm", &[0, 1, 3, 2])],
            );
        }
        self.builder.reshape(x, &architecture.input_shape())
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
        if let ActionSpace::Continuous { low, high } = &spec.action {
            means = self.clip(means, low, high);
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
        if spec.masked {
            let allowed = builder.input("action_mask", DataType::Bool, &[spec.mask_width()]);
            let forbidden = builder.floats(&[MASKED_LOGIT]);
            logits = builder.apply("Where", &[allowed, logits, forbidden]);
        }
        let (mut likeliest, mut first) = (vec![], 0);
        for &count in counts {
            let options = builder.columns(logits, first, count);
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
