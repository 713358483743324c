//! A whole policy as an ONNX model: raw observations in, actions for `env.step` out.

mod builder;
mod proto;

use prost::Message;

use crate::backend::Policy;
use crate::backend::architecture::{LAYER_NORM_EPSILON, LEAKY_SLOPE, NATURE_CNN};
use crate::config::Activation;
use crate::env::{ActionSpace, ObservationSpace};
use crate::math::distribution::{Distribution, MASKED_LOGIT};
use crate::{Error, Result};
use builder::{Builder, Value};
use proto::{Attribute, DataType, Model, OperatorSet, Property};

/// The first operator set with layer normalisation, and the file version that came with it.
const OPSET: i64 = 17;
const IR_VERSION: i64 = 8;

/// The bytes of the model, with `metadata` as its properties.
pub(crate) fn export(policy: &Policy, metadata: &[(&str, String)]) -> Result<Vec<u8>> {
    let trunk = policy.architecture.trunks()[0];
    let mut export = Export { policy, trunk, builder: Builder::default() };
    export.build();
    let property =
        |(key, value): &(&str, String)| Property { key: (*key).into(), value: value.clone() };
    let model = Model {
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
    trunk: &'a str,
    builder: Builder,
}

impl Export<'_> {
    fn build(&mut self) {
        let architecture = &self.policy.architecture;
        let raw = self.builder.input("observation", DataType::Float, &[architecture.inputs()]);
        let mut x = self.normalise(raw);
        x = self.cnn(x);
        for index in 0..architecture.model.hidden.len() {
            x = self.hidden(x, index);
        }
        let memory = (architecture.model.lstm > 0).then(|| self.lstm(x));
        let head = self.linear("policy.head", memory.map_or(x, |[hidden, _]| hidden));
        let (action, element) = match &architecture.distribution {
            Distribution::Gaussian(size) => self.continuous(head, *size),
            Distribution::Categorical(counts) => (self.choices(head, counts), DataType::Int64),
        };
        let shape = &architecture.spec.action_shape;
        let action = self.builder.reshape(action, shape);
        self.builder.output("action", action, element, shape);
        for (name, half) in
            ["next_hidden", "next_cell"].into_iter().zip(memory.into_iter().flatten())
        {
            self.builder.output(name, half, DataType::Float, &[architecture.model.lstm]);
        }
    }

    fn parameter(&mut self, name: &str) -> Value {
        let tensor = self.policy.architecture.tensor(name);
        self.builder.tensor(name, &tensor.shape, &self.policy.weights[tensor.range.clone()])
    }

    /// `x`, then the weight and the bias of the layer called `name`.
    fn operands(&mut self, name: &str, x: Value) -> [Value; 3] {
        [x, self.parameter(&format!("{name}.weight")), self.parameter(&format!("{name}.bias"))]
    }

    fn linear(&mut self, name: &str, x: Value) -> Value {
        let operands = self.operands(name, x);
        self.builder.apply("Gemm", &operands)
    }

    fn clip(&mut self, x: Value, low: &[f32], high: &[f32]) -> Value {
        let x = self.builder.combine("Max", x, low);
        self.builder.combine("Min", x, high)
    }

    fn normalise(&mut self, x: Value) -> Value {
        let Some(normalizer) = &self.policy.normalizer else { return x };
        let frozen = normalizer.freeze(self.policy.architecture.context);
        let x = self.builder.combine("Sub", x, &frozen.mean);
        let x = self.builder.combine("Mul", x, &frozen.scale);
        self.clip(x, &[-frozen.clip], &[frozen.clip])
    }

    fn cnn(&mut self, mut x: Value) -> Value {
        let architecture = &self.policy.architecture;
        let ObservationSpace::Image { height, width, channels, channels_first } =
            architecture.spec.observation
        else {
            return x;
        };
        x = self.builder.combine("Div", x, &[255.0]);
        if !channels_first {
            x = self.builder.reshape(x, &[architecture.context, height * width, channels]);
            x = self.builder.apply_with(
                "Transpose",
                &[x],
                [Attribute::of_ints("perm", &[0, 1, 3, 2])],
            );
        }
        x = self.builder.reshape(x, &[architecture.context * channels, height, width]);
        for (index, (_, kernel, stride)) in NATURE_CNN.into_iter().enumerate() {
            let operands = self.operands(&format!("{}.conv{index}", self.trunk), x);
            let square = |(name, side): (&str, usize)| Attribute::of_ints(name, &[side as i64; 2]);
            x = self.builder.apply_with(
                "Conv",
                &operands,
                [("kernel_shape", kernel), ("strides", stride)].map(square),
            );
            x = self.builder.apply("Relu", &[x]);
        }
        x = self.builder.apply("Flatten", &[x]);
        x = self.linear(&format!("{}.features", self.trunk), x);
        self.builder.apply("Relu", &[x])
    }

    fn hidden(&mut self, x: Value, index: usize) -> Value {
        let model = &self.policy.architecture.model;
        let x = self.linear(&format!("{}.hidden{index}", self.trunk), x);
        let x = match model.activation {
            Activation::Tanh => self.builder.apply("Tanh", &[x]),
            Activation::Relu => self.builder.apply("Relu", &[x]),
            Activation::LeakyRelu => self.builder.apply_with(
                "LeakyRelu",
                &[x],
                [Attribute::of_float("alpha", LEAKY_SLOPE)],
            ),
        };
        if !model.layer_norm {
            return x;
        }
        let operands = self.operands(&format!("{}.norm{index}", self.trunk), x);
        self.builder.apply_with(
            "LayerNormalization",
            &operands,
            [Attribute::of_float("epsilon", LAYER_NORM_EPSILON)],
        )
    }

    /// One step, in plain operators. Gives the new hidden and cell state.
    fn lstm(&mut self, x: Value) -> [Value; 2] {
        let units = self.policy.architecture.model.lstm;
        let [hidden, cell] =
            ["hidden", "cell"].map(|name| self.builder.input(name, DataType::Float, &[units]));
        let gates = self.linear(&format!("{}.lstm", self.trunk), x);
        let recurrent = self.parameter(&format!("{}.lstm.recurrent", self.trunk));
        let builder = &mut self.builder;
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
        [builder.apply("Mul", &[output, shown]), cell]
    }

    fn continuous(&mut self, head: Value, size: usize) -> (Value, DataType) {
        let architecture = &self.policy.architecture;
        let mut means = self.builder.columns(head, 0, size);
        let squash = architecture.squash();
        if squash.iter().any(Option::is_some) {
            let (centres, radii): (Vec<_>, Vec<_>) =
                squash.iter().map(|d| d.unwrap_or_default()).unzip();
            let chosen =
                self.builder.bools(&squash.iter().map(Option::is_some).collect::<Vec<_>>());
            let unit = self.builder.apply("Tanh", &[means]);
            let scaled = self.builder.combine("Mul", unit, &radii);
            let squashed = self.builder.combine("Add", scaled, &centres);
            means = self.builder.apply("Where", &[chosen, squashed, means]);
        }
        if let ActionSpace::Continuous { low, high } = &architecture.spec.action {
            means = self.clip(means, low, high);
        }
        if !architecture.spec.action_whole {
            return (means, DataType::Float);
        }
        let (rounded, to) = (
            self.builder.apply("Round", &[means]),
            Attribute::of_int("to", DataType::Int64 as i64),
        );
        (self.builder.apply_with("Cast", &[rounded], [to]), DataType::Int64)
    }

    fn choices(&mut self, mut logits: Value, counts: &[usize]) -> Value {
        let (spec, builder) = (&self.policy.architecture.spec, &mut self.builder);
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
