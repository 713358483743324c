//! What an environment shows, and all that a policy must know of it.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::action::{ActionEntry, ActionSpace};
use crate::config::ModelConfig;

/// The shape of one observation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum ObservationSpace {
    /// This many numbers.
    Vector(usize),
    /// Pixels, a byte for each channel. They get a CNN.
    Image {
        /// Rows of pixels.
        height: usize,
        /// Pixels in a row.
        width: usize,
        /// Bytes for each pixel.
        channels: usize,
        /// Whether the order is channel, row, column rather than row, column, channel.
        channels_first: bool,
    },
    /// Several such images of a Python environment, oldest first.
    #[doc(hidden)]
    #[non_exhaustive]
    Stack { frames: usize, height: usize, width: usize, channels: usize, channels_first: bool },
    /// A Python environment's Dict with images. A row is bytes: the numbers as little-endian
    /// f32, and then each image.
    #[doc(hidden)]
    #[non_exhaustive]
    Mixed { numbers: usize, pixels: usize },
}

/// One of an observation's images.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Image {
    /// Where it is among the observation's bytes.
    pub start: usize,
    /// How many pictures of this shape follow each other there.
    pub frames: usize,
    pub height: usize,
    pub width: usize,
    pub channels: usize,
    pub channels_first: bool,
}

impl Image {
    pub fn size(&self) -> usize {
        self.frames * self.height * self.width * self.channels
    }

    /// As an array has it.
    pub fn shape(&self) -> Vec<usize> {
        let Self { frames, height, width, channels, .. } = *self;
        let one =
            if self.channels_first { [channels, height, width] } else { [height, width, channels] };
        (frames > 1).then_some(frames).into_iter().chain(one).collect()
    }
}

/// What is inside a Dict or a Tuple, however deep.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Entry {
    /// The keys that lead to it, with dots between them.
    pub name: String,
    /// Flattened: a choice has a number for each option.
    pub shape: Vec<usize>,
    /// If it goes through a CNN.
    pub image: Option<Image>,
}

impl Entry {
    pub fn size(&self) -> usize {
        self.shape.iter().product()
    }

    /// Whether one of `keys` names it, or a Dict that it is in.
    pub fn is_among(&self, keys: &[String]) -> bool {
        let names = |key: &String| {
            self.name.strip_prefix(key).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
        };
        keys.iter().any(names)
    }
}

/// One array of a Python environment's observation, before it is flattened.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Form {
    /// The keys and indices that lead to it, as text.
    pub path: Vec<String>,
    pub shape: Vec<usize>,
    /// If it is made of choices: how many options each has, and what it calls the first.
    pub counts: Vec<usize>,
    pub starts: Vec<i64>,
}

#[inline]
pub(crate) fn le_floats(bytes: &[u8]) -> impl Iterator<Item = f32> {
    bytes.as_chunks().0.iter().copied().map(f32::from_le_bytes)
}

impl ObservationSpace {
    /// Numbers in one observation.
    pub fn size(&self) -> usize {
        match *self {
            Self::Vector(size) => size,
            Self::Image { height, width, channels, .. } => height * width * channels,
            Self::Stack { frames, height, width, channels, .. } => {
                frames * height * width * channels
            }
            Self::Mixed { numbers, pixels } => size_of::<f32>() * numbers + pixels,
        }
    }

    /// Whether its rows are bytes.
    #[inline]
    pub(crate) fn has_pixels(&self) -> bool {
        !matches!(self, Self::Vector(_))
    }

    pub(crate) fn element_bytes(&self) -> usize {
        if self.has_pixels() { 1 } else { size_of::<f32>() }
    }

    /// How many of its values are no pixels.
    #[inline]
    pub(crate) fn numbers(&self) -> usize {
        match *self {
            Self::Vector(numbers) | Self::Mixed { numbers, .. } => numbers,
            Self::Image { .. } | Self::Stack { .. } => 0,
        }
    }

    /// If that is all that it is.
    pub(crate) fn image(self) -> Option<Image> {
        match self {
            Self::Image { height, width, channels, channels_first } => {
                Some(Image { start: 0, frames: 1, height, width, channels, channels_first })
            }
            Self::Stack { frames, height, width, channels, channels_first } => {
                Some(Image { start: 0, frames, height, width, channels, channels_first })
            }
            Self::Vector(_) | Self::Mixed { .. } => None,
        }
    }

    /// Those of an observation that is bytes.
    pub(crate) fn numbers_in(self, row: &[u8]) -> impl Iterator<Item = f32> {
        le_floats(&row[..size_of::<f32>() * self.numbers()])
    }
}

/// Everything that a policy must know of its environment.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Spec {
    pub observation: ObservationSpace,
    /// Those of a Dict or a Tuple, in the order that they have in a row.
    pub entries: Vec<Entry>,
    /// One for each entry, or for the whole observation. Only Python's environments have them.
    pub forms: Vec<Form>,
    pub action: ActionSpace,
    /// Those of a Dict or a Tuple. The next four fields say nothing of such an action.
    pub action_entries: Vec<ActionEntry>,
    /// NumPy's name for the type that a Python environment's `step` wants.
    pub action_type: Option<String>,
    /// The shape that the environment's `step` wants; empty for a single choice.
    pub action_shape: Vec<usize>,
    /// What the environment calls choice 0, for each dimension; empty if that is 0 throughout.
    pub action_start: Vec<i64>,
    /// Whether continuous actions are rounded to whole numbers on their way to the environment.
    pub action_whole: bool,
    /// Whether there is an action mask, with an entry for each logit.
    pub masked: bool,
    /// The most agents that an environment can have. Each has a row of its own in a batch.
    pub agents: usize,
}

impl Spec {
    pub fn new(observation: ObservationSpace, action: ActionSpace, masked: bool) -> Self {
        let action_shape = match &action {
            ActionSpace::Discrete(_) => vec![],
            other => vec![other.distribution().width()],
        };
        Self {
            observation,
            entries: vec![],
            forms: vec![],
            action,
            action_entries: vec![],
            action_type: None,
            action_shape,
            action_start: vec![],
            action_whole: false,
            masked,
            agents: 1,
        }
    }

    pub fn images(&self) -> Vec<Image> {
        let inside = self.entries.iter().filter_map(|entry| entry.image);
        self.observation.image().into_iter().chain(inside).collect()
    }

    /// Each entry, with where it is among an observation's numbers. An image has none of those.
    pub fn placed_entries(&self) -> impl Iterator<Item = (&Entry, Range<usize>)> {
        self.entries.iter().scan(0, |end, entry| {
            let start = *end;
            *end += if entry.image.is_some() { 0 } else { entry.size() };
            Some((entry, start..*end))
        })
    }

    /// Each array of an observation, with the image that it is and its place among the numbers.
    pub fn arrays(&self) -> Vec<(Form, Option<Image>, Range<usize>)> {
        let plain = |path: Vec<String>, shape| Form { path, shape, counts: vec![], starts: vec![] };
        let mut arrays = match self.observation.image() {
            Some(image) => vec![(plain(vec![], image.shape()), Some(image), 0..0)],
            _ if self.entries.is_empty() => {
                vec![(
                    plain(vec![], vec![self.observation.size()]),
                    None,
                    0..self.observation.size(),
                )]
            }
            _ => Vec::from_iter(self.placed_entries().map(|(entry, numbers)| {
                let path = entry.name.split('.').map(String::from).collect();
                (plain(path, entry.shape.clone()), entry.image, numbers)
            })),
        };
        // A built-in environment has none, and nor has every checkpoint.
        arrays.iter_mut().zip(&self.forms).for_each(|(array, form)| array.0 = form.clone());
        arrays
    }

    /// Those arrays as `Leaf.describe` in python/rlkit/_bridge/entries.py has them, without their bounds.
    pub fn leaves(&self) -> Vec<serde_json::Value> {
        let describe = |(Form { path, shape, counts, starts }, image, numbers): (
            Form,
            Option<Image>,
            Range<usize>,
        )| {
            let kind = match (counts.is_empty(), shape.is_empty()) {
                (true, _) => "Box",
                (false, true) => "Discrete",
                (false, false) => "MultiDiscrete",
            };
            let (dtype, start, size) = image
                .map_or(("float32", numbers.start, numbers.len()), |image| {
                    ("uint8", image.start, image.size())
                });
            let space = serde_json::json!({"kind": kind, "shape": shape, "dtype": dtype, "counts": counts, "starts": starts});
            serde_json::json!({"keys": path, "start": start, "size": size, "is_image": image.is_some(), "space": space})
        };
        self.arrays().into_iter().map(describe).collect()
    }

    /// The entries that the policy does not see. Unless `model.critic_only` says, this is Isaac Lab's and
    /// mjlab's convention: `critic`, beside `policy` or `actor`.
    pub fn critic_only(&self, model: &ModelConfig) -> Vec<String> {
        let has = |name: &str| self.entries.iter().any(|entry| entry.is_among(&[name.into()]));
        let is_conventional = has("critic") && (has("policy") || has("actor"));
        let convention = Vec::from_iter(is_conventional.then(|| "critic".into()));
        model.critic_only.clone().unwrap_or(convention)
    }

    /// What python/rlkit/_bridge/entries.py needs to lay observations and actions out in this way again.
    pub fn layout(&self) -> serde_json::Value {
        let Self { observation, entries, masked, .. } = self;
        let actions = Vec::from_iter(self.action_entries.iter().map(ActionEntry::name));
        serde_json::json!({"observation": observation, "entries": entries, "masked": masked, "actions": actions})
    }

    /// Entries in one environment's mask.
    pub fn mask_width(&self) -> usize {
        if self.masked { self.action.distribution().logits() } else { 0 }
    }

    pub fn check(&self) -> crate::Result<()> {
        let continuous = matches!(self.action, ActionSpace::Continuous { .. });
        let problem = match self.action.problem() {
            Some(problem) => format!("the action space {problem}"),
            None if self.observation.size() == 0 => "the observation space is empty".into(),
            None if self.masked && continuous => "continuous actions cannot be masked".into(),
            None => return Ok(()),
        };
        Err(crate::Error::input(problem))
    }
}
