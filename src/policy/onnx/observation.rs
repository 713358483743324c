//! The model's input: frames of what the policy sees, flattened, and the way from there to the first layers.

use serde_json::json;

use super::builder::{Builder, Value};
use super::proto::{Attribute, DataType};
use crate::env::Image;
use crate::nn::graph::PixelScale;
use crate::policy::input::{Input, Placed};
use crate::policy::{Model, Policy};

pub(super) struct Observation<'a> {
    policy: &'a Policy,
    input: Input<'a>,
    raw: Value,
}

impl<'a> Observation<'a> {
    pub fn new(policy: &'a Policy, builder: &mut Builder) -> Self {
        let (input, frames) = (Input::of(&policy.model), policy.model.network.frame_stack.frames);
        let raw = builder.input("observation", DataType::Float, &[frames * input.width]);
        Self { policy, input, raw }
    }

    /// As JSON, for a Dict or a Tuple.
    pub fn describe(&self) -> Option<String> {
        let each = self.input.entries.iter().map(|Placed { entry, start, .. }| {
            json!({"name": entry.name, "start": start, "size": entry.size(), "shape": entry.shape})
        });
        (!self.input.entries.is_empty()).then(|| serde_json::Value::from_iter(each).to_string())
    }

    /// These of a frame stack's numbers, normalised.
    pub fn numbers(&self, builder: &mut Builder, wanted: impl Iterator<Item = usize>) -> Value {
        let (Model { network, spec, .. }, mut x) = (&*self.policy.model, self.raw);
        let frame_stack = &network.frame_stack;
        let (wanted, each) = (Vec::from_iter(wanted), spec.observation.numbers());
        if wanted.len() < frame_stack.frames * self.input.width {
            let column = |index: &usize| {
                let (frame, index) = (index / each, index % each);
                let found =
                    self.input.entries.iter().find(|placed| placed.numbers.contains(&index));
                let Placed { numbers, start, .. } = found.expect("the policy sees it");
                (frame * self.input.width + start + index - numbers.start) as i64
            };
            let columns = builder.ints(&Vec::from_iter(wanted.iter().map(column)));
            x = builder.apply_with("Gather", &[x, columns], [Attribute::of_int("axis", 1)]);
        }
        let normalizer = self.policy.normalizer.as_ref();
        let frozen = normalizer
            .and_then(|normalizer| normalizer.freeze(spec.observation, frame_stack.frames));
        let Some(frozen) = frozen else { return x };
        let [mean, scale, clip] = [&frozen.mean, &frozen.scale, &frozen.clip]
            .map(|all| Vec::from_iter(wanted.iter().map(|&at| all[at])));
        x = builder.combine("Sub", x, &mean);
        x = builder.combine("Mul", x, &scale);
        builder.clip(x, &Vec::from_iter(clip.iter().map(|clip| -clip)), &clip)
    }

    /// A row for each sample of a `vector`.
    pub fn for_each_sample(&self, builder: &mut Builder, vector: Value) -> Value {
        let first = builder.columns(self.raw, 0, 1);
        let shape = builder.apply("Shape", &[first]);
        builder.apply("Expand", &[vector, shape])
    }

    /// One of a frame stack's images, as channels.
    pub fn pixels(&self, builder: &mut Builder, index: usize) -> Value {
        let (frame_stack, mut x) = (&self.policy.model.network.frame_stack, self.raw);
        let image @ Image { height, width, channels, channels_first, .. } =
            frame_stack.images[index];
        if let Some(start) = self.input.start_of(image) {
            x = builder.reshape(x, &[frame_stack.frames, self.input.width]);
            x = builder.slice(x, 2, start, image.size());
        }
        let frames = frame_stack.frames * image.frames;
        if channels_first {
            x = builder.reshape(x, &[frames, channels, height * width]);
        } else {
            x = builder.reshape(x, &[frames, height * width, channels]);
            x = builder.apply_with("Transpose", &[x], [Attribute::of_ints("perm", &[0, 1, 3, 2])]);
        }
        let PixelScale { channels: each, clip } = self.policy.pixel_scale(index);
        let (means, scales): (Vec<f32>, Vec<f32>) = each.into_iter().unzip();
        for (operator, all) in [("Sub", means), ("Mul", scales)] {
            let column = builder.column(&all);
            x = builder.apply(operator, &[x, column]);
        }
        x = builder.clip(x, &[-clip], &[clip]);
        builder.reshape(x, &[frames * channels, height, width])
    }
}
