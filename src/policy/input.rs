//! The row that an exported policy takes for one observation: what it sees of that, flattened, as floats.

use std::ops::Range;

use super::{Model, Policy, Visible};
use crate::env::{Entry, Image};
use crate::nn::graph::PixelScale;

pub(super) struct Input<'a> {
    /// Those of a Dict or a Tuple that the policy sees.
    pub entries: Vec<Placed<'a>>,
    pub width: usize,
}

pub(super) struct Placed<'a> {
    pub entry: &'a Entry,
    /// Where it is among the numbers of an observation, and where it starts in the row.
    pub numbers: Range<usize>,
    pub start: usize,
}

impl<'a> Input<'a> {
    pub fn of(Model { network, spec, .. }: &'a Model) -> Self {
        let (visible, mut entries, mut width) = (Visible::of_head(network), vec![], 0);
        for (entry, numbers) in spec.placed_entries() {
            if visible.has(&network.frame_stack, entry, &numbers) {
                entries.push(Placed { entry, numbers, start: width });
                width += entry.size();
            }
        }
        Self { width: if entries.is_empty() { spec.observation.size() } else { width }, entries }
    }

    /// Where an image starts, if it is one entry of several.
    pub fn start_of(&self, image: Image) -> Option<usize> {
        self.entries
            .iter()
            .find(|placed| placed.entry.image == Some(image))
            .map(|placed| placed.start)
    }
}

impl Policy {
    /// How it reads one of a frame's images.
    pub(super) fn pixel_scale(&self, image: usize) -> PixelScale {
        let learnt = self
            .normalizer
            .as_ref()
            .and_then(|normalizer| normalizer.pixel_scales(&self.model.spec));
        learnt.unwrap_or_else(|| self.model.network.frame_stack.pixel_scales()).swap_remove(image)
    }
}
