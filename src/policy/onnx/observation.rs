//! The model's input: frames of what the policy sees, flattened, and the way from there to the first layers.

use std::ops::Range;

use serde_json::json;

use super::builder::{Builder, Value};
use super::proto::{Attribute, DataType};
use crate::env::{Entry, Image};
use crate::nn::graph::PixelScale;
use crate::policy::{Model, Policy, Visible};

/// An entry that the policy sees, where it is among the numbers of an observation, and where it
/// starts in a frame of the input.
type Placed<'a> = (&'a Entry, Range<usize>, usize);

pub(super) struct Observation<'a> {
    policy: &'a Policy,
    entries: Vec<Placed<'a>>,
    /// Of one frame.
    width: usize,
    raw: Value,
}

impl<'a> Observation<'a> {
    pub fn new(policy: &'a Policy, builder: &mut Builder) -> Self {
        let Model { network, spec, .. } = &*policy.model;
        let frame_stack = &network.frame_stack;
        let (visible, mut entries, mut width) = (Visible::of_head(network), vec![], 0);
        for (entry, numbers) in spec.placed_entries() {
            if visible.has(frame_stack, entry, &numbers) {
                entries.push((entry, numbers, width));
                width += entry.size();
            }
        }
        let width = if entries.is_empty() { spec.observation.size() } else { width };
        let raw = builder.input("observation", DataType::Float, &[frame_stack.frames * width]);
        Self { policy, entries, width, raw }
    }

    /// As JSON, for a Dict or a Tuple.
    pub fn describe(&self) -> Option<String> {
        let each = self.entries.iter().map(|(entry, _, start)| {
            json!({"name": entry.name, "start": start, "size": entry.size(), "shape": entry.shape})
        });
        (!self.entries.is_empty()).then(|| serde_json::Value::from_iter(each).to_string())
    }

    /// These of a frame stack's numbers, normalised.
    pub fn numbers(&self, builder: &mut Builder, wanted: impl Iterator<Item = usize>) -> Value {
        let (Model { network, spec, .. }, mut x) = (&*self.policy.model, self.raw);
        let frame_stack = &network.frame_stack;
        let (wanted, each) = (Vec::from_iter(wanted), spec.observation.numbers());
        if wanted.len() < frame_stack.frames * self.width {
            let column = |index: &usize| {
                let (frame, index) = (index / each, index % each);
                let found = self.entries.iter().find(|(_, numbers, _)| numbers.contains(&index));
                let (_, numbers, start) = found.expect("the policy sees it");
                (frame * self.width + start + index - numbers.start) as i64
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
        let (Model { network, spec, .. }, mut x) = (&*self.policy.model, self.raw);
        let frame_stack = &network.frame_stack;
        let image @ Image { height, width, channels, channels_first, .. } =
            frame_stack.images[index];
        if let Some((.., start)) =
            self.entries.iter().find(|(entry, ..)| entry.image == Some(image))
        {
            x = builder.reshape(x, &[frame_stack.frames, self.width]);
            x = builder.slice(x, 2, *start, image.size());
        }
        let frames = frame_stack.frames * image.frames;
        if channels_first {
            x = builder.reshape(x, &[frames, channels, height * width]);
        } else {
            x = builder.reshape(x, &[frames, height * width, channels]);
            x = builder.apply_with("Transpose", &[x], [Attribute::of_ints("perm", &[0, 1, 3, 2])]);
        }
        let learnt =
            self.policy.normalizer.as_ref().and_then(|normalizer| normalizer.pixel_scales(spec));
        let PixelScale { channels: each, clip } =
            learnt.unwrap_or_else(|| frame_stack.pixel_scales()).swap_remove(index);
        let (means, scales): (Vec<f32>, Vec<f32>) = each.into_iter().unzip();
        for (operator, all) in [("Sub", means), ("Mul", scales)] {
            let column = builder.column(&all);
            x = builder.apply(operator, &[x, column]);
        }
        x = builder.clip(x, &[-clip], &[clip]);
        builder.reshape(x, &[frames * channels, height, width])
    }
}
