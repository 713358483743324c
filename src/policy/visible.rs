//! Which parts of an observation a trunk sees.

use std::ops::Range;

use crate::Result;
use crate::config::{Config, ModelConfig};
use crate::env::{Entry, Spec};
use crate::nn::graph::op::{Op, needed_for};
use crate::nn::graph::{FrameStack, Network};
use crate::terminal::{closest, one_line};

pub(crate) struct Visible {
    /// Among a frame stack's images and numbers.
    pub images: Vec<usize>,
    pub numbers: Vec<Range<usize>>,
}

impl Visible {
    pub fn whole(frame_stack: &FrameStack) -> Self {
        let numbers = Some(0..frame_stack.numbers()).filter(|all| !all.is_empty());
        Self {
            images: (0..frame_stack.images.len()).collect(),
            numbers: numbers.into_iter().collect(),
        }
    }

    /// All but `model.critic_only`.
    pub fn of_policy(frame_stack: &FrameStack, spec: &Spec, model: &ModelConfig) -> Self {
        let hidden = spec.critic_only(model);
        let is_seen = |entry: &Entry| !entry.is_among(&hidden);
        if spec.entries.iter().all(is_seen) {
            return Self::whole(frame_stack);
        }
        let images = spec.entries.iter().filter(|entry| entry.image.is_some()).enumerate();
        let images = images.filter(|(_, entry)| is_seen(entry)).map(|(index, _)| index).collect();
        let mut numbers: Vec<Range<usize>> = vec![];
        for first in (0..frame_stack.frames).map(|frame| frame * spec.observation.numbers()) {
            for (_, range) in
                spec.placed_entries().filter(|(entry, range)| is_seen(entry) && !range.is_empty())
            {
                match numbers.last_mut().filter(|last| last.end == first + range.start) {
                    Some(last) => last.end = first + range.end,
                    None => numbers.push(first + range.start..first + range.end),
                }
            }
        }
        Self { images, numbers }
    }

    /// What a policy's actions depend on.
    pub fn of_head(network @ Network { nodes, .. }: &Network) -> Self {
        let mut visible = Self { images: vec![], numbers: vec![] };
        for node in needed_for(nodes, network.output("head")).into_iter().map(|id| &nodes[id]) {
            let reads_numbers = node.inputs.iter().any(|&input| nodes[input].op == Op::Numbers);
            match node.op {
                Op::Pixels(image) => visible.images.push(image),
                Op::Slice(start) if reads_numbers => {
                    visible.numbers.push(start..start + node.width())
                }
                _ if reads_numbers => visible.numbers.push(0..network.frame_stack.numbers()),
                _ => {}
            }
        }
        visible
    }

    /// For an entry as [`Spec::placed_entries`] gives it.
    pub fn has(&self, frame_stack: &FrameStack, entry: &Entry, numbers: &Range<usize>) -> bool {
        match entry.image {
            Some(image) => self.images.iter().any(|&index| frame_stack.images[index] == image),
            None => {
                self.numbers.iter().any(|seen| seen.start < numbers.end && numbers.start < seen.end)
            }
        }
    }
}

/// Refuses `model` keys that do not fit the observation.
pub(crate) fn check_visible(config: &Config, spec: &Spec) -> Result<()> {
    let (model, id) = (&config.model, one_line(&config.env.id));
    for (key, names) in [("model.images", &model.images), ("model.critic_only", &model.critic_only)]
    {
        let is_known =
            |name| spec.entries.iter().any(|entry| entry.is_among(std::slice::from_ref(name)));
        let Some(unknown) = names.iter().flatten().find(|name| !is_known(name)) else { continue };
        let known = Vec::from_iter(spec.entries.iter().map(|entry| &*entry.name));
        let hint = match closest(unknown, known.iter().copied()) {
            _ if known.is_empty() => {
                "its observation is no Dict; a lone image gets a CNN unasked".into()
            }
            Some(meant) => format!("did you mean `{}`?", one_line(meant)),
            None => format!("it has `{}`", one_line(&known.join("`, `"))),
        };
        let problem =
            format!("`{key}` names `{}`, but {id} observes no such entry", one_line(unknown));
        return Err(config.refuse(&[key], problem).hint(hint));
    }
    let hidden = spec.critic_only(model);
    let mut seen = spec.entries.iter().filter(|entry| !entry.is_among(&hidden));
    if !hidden.is_empty() && seen.all(|entry| entry.size() == 0) {
        let problem = "`model.critic_only` leaves the policy nothing to see";
        return Err(config.refuse(&["model.critic_only"], problem));
    }
    let least = if model.module.is_some() { 1 } else { model.cnn.least_side() };
    if let Some(small) = spec.images().iter().find(|image| image.height.min(image.width) < least) {
        let (width, height) = (small.width, small.height);
        let problem = format!(
            "the CNN needs images of at least {least} pixels a side, found {width}x{height}"
        );
        let keys = ["model.cnn", "model.images", "env.id"];
        return Err(config
            .refuse(&keys, problem)
            .hint("give `model.cnn.layers` smaller kernels or strides"));
    }
    Ok(())
}
