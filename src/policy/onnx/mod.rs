//! A whole policy as an ONNX model: raw observations in, actions for `env.step` out.

mod builder;
mod elementwise;
mod network;
mod observation;
mod places;
mod proto;

use prost::Message;

use super::{Model, Policy};
use crate::env::ActionSpace;
use crate::math::distribution::{Distribution, MASKED_LOGIT};
use crate::{Error, Result};
use builder::{Builder, Value};
use network::Printer;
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
    let (head, memory) = Printer::new(policy, &observation, &mut builder).print()?;
    let mut export = Export { policy, builder };
    export.finish(head, memory);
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
    builder: Builder,
}

impl Export<'_> {
    /// From the network's outputs to the model's.
    fn finish(&mut self, head: Value, memory: Option<Value>) {
        let Model { network, spec, .. } = &*self.policy.model;
        let (action, element) = match spec.action.distribution() {
            Distribution::Gaussian(size) => self.continuous(head, size),
            Distribution::Categorical(counts) => (self.choices(head, &counts), DataType::Int64),
        };
        let action = self.builder.reshape(action, &spec.action_shape);
        self.builder.output("action", action, element, &spec.action_shape);
        if let Some((memory, units)) = memory.zip(network.lstm_units()) {
            for (half, name) in ["next_hidden", "next_cell"].into_iter().enumerate() {
                let state = self.builder.columns(memory, half * units, units);
                self.builder.output(name, state, DataType::Float, &[units]);
            }
        }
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
        let rounded = self.builder.apply("Round", &[means]);
        (self.builder.cast(rounded, DataType::Int64), DataType::Int64)
    }

    fn choices(&mut self, mut logits: Value, counts: &[usize]) -> Value {
        let (spec, builder) = (&self.policy.model.spec, &mut self.builder);
        let (unmasked, mut masks) = (logits, None);
        if spec.masked {
            let allowed = builder.input("action_mask", DataType::Bool, &[spec.mask_width()]);
            let forbidden = builder.floats(&[MASKED_LOGIT]);
            logits = builder.apply("Where", &[allowed, logits, forbidden]);
            masks = Some(builder.cast(allowed, DataType::Float));
        }
        let (mut likeliest, mut first) = (vec![], 0);
        for &count in counts {
            let mut options = builder.columns(logits, first, count);
            if let Some(masks) = masks {
                // A mask that allows nothing rules out nothing.
                let mask = builder.columns(masks, first, count);
                let most =
                    builder.apply_with("ReduceMax", &[mask], [Attribute::of_ints("axes", &[1])]);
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
