//! A whole policy as an ONNX model: raw observations in, actions for `env.step` out.

mod builder;
mod elementwise;
mod network;
mod observation;
mod places;
mod proto;

use prost::Message;
use serde_json::json;

use super::{Model, Policy};
use crate::env::Spec;
use crate::env::flat::{Column, ColumnKind};
use crate::math::distribution::MASKED_LOGIT;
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
    let entries = Vec::from_iter(entries.into_iter().chain(action_entries(&policy.model.spec)));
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

/// The property that says where each entry of a Dict or a Tuple lies.
fn action_entries(spec: &Spec) -> Option<(&'static str, String)> {
    let mut end = 0;
    let each = spec.action_entries.iter().map(|entry| {
        end += entry.size();
        json!({"name": entry.name(), "start": end - entry.size(), "size": entry.size(), "shape": entry.shape})
    });
    (!spec.action_entries.is_empty())
        .then(|| ("action_entries", serde_json::Value::from_iter(each).to_string()))
}

struct Export<'a> {
    policy: &'a Policy,
    builder: Builder,
}

impl Export<'_> {
    /// From the network's outputs to the model's.
    fn finish(&mut self, head: Value, memory: Option<Value>) {
        let Model { network, spec, .. } = &*self.policy.model;
        let (distribution, columns) = (spec.action.distribution(), spec.action_columns());
        let (numbers, logits) = (distribution.numbers, distribution.logits());
        let mut parts = Vec::from_iter((numbers > 0).then(|| self.continuous(head, &columns)));
        if logits > 0 {
            let width = network.nodes[network.output("head").expect("a policy has one")].width();
            let logits = self.builder.columns(head, width - logits, logits);
            parts.push(self.choices(logits, &distribution.choices, &columns));
        }
        let element =
            if columns.iter().all(Column::is_whole) { DataType::Int64 } else { DataType::Float };
        let parts = Vec::from_iter(parts.into_iter().map(|part| self.builder.cast(part, element)));
        let mut action = self.builder.apply_with("Concat", &parts, [Attribute::of_int("axis", 1)]);
        if !columns.is_sorted_by_key(|column| column.at) {
            let order =
                self.builder.ints(&Vec::from_iter(columns.iter().map(|column| column.at as i64)));
            action =
                self.builder.apply_with("Gather", &[action, order], [Attribute::of_int("axis", 1)]);
        }
        let action = self.builder.reshape(action, &spec.action_shape);
        self.builder.output("action", action, element, &spec.action_shape);
        if let Some((memory, units)) = memory.zip(network.lstm_units()) {
            for (half, name) in ["next_hidden", "next_cell"].into_iter().enumerate() {
                let state = self.builder.columns(memory, half * units, units);
                self.builder.output(name, state, DataType::Float, &[units]);
            }
        }
    }

    fn continuous(&mut self, head: Value, columns: &[Column]) -> Value {
        let Model { spec, rule, .. } = &*self.policy.model;
        let mut means = self.builder.columns(head, 0, rule.squash.len());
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
        let (low, high) = spec.action.bounds();
        means = self.builder.clip(means, low, high);
        let are_whole = Vec::from_iter(
            columns.iter().filter(|column| column.at < low.len()).map(Column::is_whole),
        );
        if are_whole.contains(&true) {
            let (chosen, rounded) =
                (self.builder.bools(&are_whole), self.builder.apply("Round", &[means]));
            means = self.builder.apply("Where", &[chosen, rounded, means]);
        }
        means
    }

    fn choices(&mut self, mut logits: Value, counts: &[usize], columns: &[Column]) -> Value {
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
        let start =
            builder.ints(&Vec::from_iter(columns.iter().filter_map(|column| match column.kind {
                ColumnKind::Choice { start, .. } => Some(start),
                ColumnKind::Number { .. } => None,
            })));
        builder.apply("Add", &[choices, start])
    }
}
