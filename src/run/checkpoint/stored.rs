//! What checkpoints hold, as types of their own. **Their names of fields and variants are the
//! format**: never change one, and give a new field a default. An algorithm's part is in its own
//! `stored.rs`, and an environment's beside it.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

use rand::SeedableRng;
use serde::{Deserialize, Serialize};

use crate::config::PLAIN_PIXELS;
use crate::math::{moments, packed, random};
use crate::{config, env, nn, policy};

/// Declares stored types.
macro_rules! stored {
    ($($item:item)*) => { $(#[derive(Clone, Debug, Serialize, Deserialize)] $item)* };
}

/// Converts both ways between two enums whose variants correspond.
macro_rules! mirror {
    ($stored:ty, $own:ty: $(($($ours:tt)*) = ($($theirs:tt)*),)*) => {
        impl From<$own> for $stored {
            fn from(own: $own) -> Self {
                type T = $own;
                match own { $(T::$($theirs)* => Self::$($ours)*,)* }
            }
        }

        impl From<$stored> for $own {
            fn from(stored: $stored) -> Self {
                type T = $stored;
                match stored { $(T::$($ours)* => Self::$($theirs)*,)* }
            }
        }
    };
}

stored! {
    /// What can be known of a checkpoint from its header alone.
    pub struct Label {
        pub step: u64,
        pub best: Option<Best>,
        /// Whether it is kept for good.
        pub milestone: bool,
        /// The names of its snapshot's segments.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        pub segments: Vec<String>,
        /// Whether it was saved for its policy alone, without the segments that a resume needs.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        pub policy_only: bool,
    }

    /// The best policy of a run so far.
    #[derive(Copy)]
    pub struct Best {
        pub step: u64,
        pub score: f64,
        /// Whether the score is an evaluation's, rather than the mean of recent training returns.
        pub evaluated: bool,
    }

    /// The run that a checkpoint belongs to, as its log's header has it.
    pub struct Owner {
        pub id: String,
        pub started: Option<String>,
    }

    /// The entries of the `training` tensor that are not the algorithm's.
    pub struct Trainer {
        pub record: Record,
        /// How the `actions` tensor divides among workers and environments.
        #[serde(default)]
        pub action_bytes: Vec<Vec<usize>>,
    }

    /// How the run has been doing.
    #[derive(Default)]
    pub struct Record {
        /// Time spent training, over all resumes.
        pub seconds: f64,
        /// The returns of the latest episodes, oldest first.
        pub recent: VecDeque<f64>,
        pub best: Option<Best>,
        /// The step of the last evaluation.
        pub evaluated: u64,
        /// The count, mean and summed squared deviations of the first episodes' returns.
        #[serde(default)]
        pub first: (u64, f64, f64),
        /// How many episodes have ended since those.
        #[serde(default)]
        pub later: u64,
        #[serde(default)]
        pub unlogged: Option<Unlogged>,
    }

    /// The rounds since the last progress line, which the next one has to cover.
    #[derive(Default)]
    pub struct Unlogged {
        pub steps: u64,
        pub seconds: f64,
        /// How many episodes have ended, and the sums of their returns and of their lengths.
        pub episodes: u64,
        pub returns: f64,
        pub lengths: f64,
        /// For each key of `log.info`: its sum, and how many episodes had it.
        pub info: BTreeMap<String, (f64, u64)>,
    }

    pub struct Spaces {
        observation: ObservationSpace,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        entries: Vec<Entry>,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        forms: Vec<Form>,
        action: ActionSpace,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        action_type: Option<String>,
        action_shape: Vec<usize>,
        action_start: Vec<i64>,
        action_whole: bool,
        masked: bool,
        #[serde(default = "one", skip_serializing_if = "is_one")]
        agents: usize,
    }

    enum ObservationSpace {
        Vector(usize),
        Image { height: usize, width: usize, channels: usize, channels_first: bool },
        Stack { frames: usize, height: usize, width: usize, channels: usize, channels_first: bool },
        Mixed { numbers: usize, pixels: usize },
    }

    struct Entry {
        name: String,
        shape: Vec<usize>,
        image: Option<Image>,
    }

    struct Form {
        path: Vec<String>,
        shape: Vec<usize>,
        counts: Vec<usize>,
        starts: Vec<i64>,
    }

    struct Image {
        start: usize,
        #[serde(default = "one", skip_serializing_if = "is_one")]
        frames: usize,
        height: usize,
        width: usize,
        channels: usize,
        channels_first: bool,
    }

    enum ActionSpace {
        Continuous { low: Vec<f32>, high: Vec<f32> },
        Discrete(usize),
        MultiDiscrete(Vec<usize>),
        MultiBinary(usize),
    }

    pub struct Model {
        frames: usize,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pixels: Option<(f32, f32)>,
        layers: Vec<Layer>,
        squash: Vec<Option<(f32, f32)>>,
        deviation: Deviation,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        units: Vec<(f32, f32)>,
    }

    struct Layer {
        name: String,
        source: Option<usize>,
        #[serde(flatten)]
        operation: Operation,
    }

    #[serde(tag = "kind", rename_all = "snake_case")]
    enum Operation {
        Convolution { filters: usize, kernel: usize, stride: usize, #[serde(default, skip_serializing_if = "is_zero")] image: usize },
        Join { tops: Vec<usize>, numbers: Vec<Range<usize>> },
        /// The activation is spelt as in a config.
        Dense { width: usize, activation: config::Activation },
        Norm,
        Lstm { units: usize },
        Head { width: usize, shared: bool },
        Constant { width: usize },
    }

    #[serde(tag = "kind", rename_all = "snake_case")]
    enum Deviation {
        None,
        Log { column: usize },
        Sigmoid { log_max: f64 },
        Squashed { log_max: f64 },
        Fixed { rate: f32 },
        Epsilon { rate: f32 },
    }

    /// A network's optimiser and recurrent state.
    pub struct Network {
        adam_steps: u64,
        #[serde(with = "packed")]
        first_moments: Vec<f32>,
        #[serde(with = "packed")]
        second_moments: Vec<f32>,
        #[serde(with = "packed")]
        recurrent: Vec<f32>,
    }

    /// A worker's environments, and where it stands in them.
    pub struct Collector {
        pub noise: Stream,
        #[serde(with = "serde_bytes")]
        pub environments: Vec<u8>,
        #[serde(rename = "situation")]
        pub actor: Actor,
        pub episodes: Vec<Episode>,
    }

    /// The way to those environments, which is the same in every algorithm's state.
    pub struct Workers {
        pub workers: Vec<Worker>,
    }

    pub struct Worker {
        #[serde(with = "serde_bytes")]
        pub environments: Vec<u8>,
    }

    pub struct Actor {
        context: Context,
        starts: Vec<bool>,
        masks: Vec<bool>,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        held: Vec<Held>,
    }

    struct Held {
        row: usize,
        action: Vec<f32>,
        log_prob: f32,
    }

    struct Context {
        windows: Observations,
        size: usize,
        length: usize,
    }

    enum Observations {
        Floats(Vec<f32>),
        Bytes(#[serde(with = "serde_bytes")] Vec<u8>),
    }

    pub struct Episode {
        pub total: f64,
        pub length: u64,
        pub discounted: f64,
    }

    pub struct Moments {
        count: u64,
        mean: Vec<f64>,
        m2: Vec<f64>,
    }

    /// The state of xoshiro256++.
    pub struct Stream {
        s: [u64; 4],
    }
}

fn one() -> usize {
    1
}

fn is_zero(index: &usize) -> bool {
    *index == 0
}

fn is_one(count: &usize) -> bool {
    *count == 1
}

impl Trainer {
    pub const KEYS: [&str; 2] = ["record", "action_bytes"];
}

/// Converts both ways between two structs whose fields correspond. Those after a semicolon are
/// lists or options of things that convert.
macro_rules! fields {
    ($stored:ty, $own:ty: $($ours:ident = $theirs:ident),* $(; $each:ident by $convert:ident)*) => {
        impl From<$own> for $stored {
            fn from(own: $own) -> Self {
                Self { $($ours: own.$theirs.into(),)* $($each: $convert(own.$each),)* }
            }
        }

        impl From<$stored> for $own {
            fn from(stored: $stored) -> Self {
                Self { $($theirs: stored.$ours.into(),)* $($each: $convert(stored.$each),)* }
            }
        }
    };
}

fn each<A: Into<B>, B>(list: Vec<A>) -> Vec<B> {
    list.into_iter().map(Into::into).collect()
}

fn any<A: Into<B>, B>(option: Option<A>) -> Option<B> {
    option.map(Into::into)
}

fields!(Spaces, env::Spec: observation = observation, action = action, action_shape = action_shape,
    action_start = action_start, action_whole = action_whole, action_type = action_type, masked = masked,
    agents = agents; entries by each; forms by each);
fields!(Form, env::Form: path = path, shape = shape, counts = counts, starts = starts);
fields!(Entry, env::Entry: name = name, shape = shape; image by any);
fields!(Image, env::Image: start = start, frames = frames, height = height, width = width, channels = channels,
    channels_first = channels_first);
fields!(Network, nn::NetworkState: adam_steps = adam_steps, first_moments = first_moments,
    second_moments = second_moments, recurrent = recurrent);
fields!(Actor, policy::ActorState: context = context, starts = starts, masks = masks; held by each);
fields!(Held, policy::Held: row = row, action = action, log_prob = log_prob);
fields!(Context, env::context::Context: windows = frame_stacks, size = size, length = length);
fields!(Moments, moments::Moments: count = count, mean = mean, m2 = m2);
mirror! { ObservationSpace, env::ObservationSpace:
    (Vector(size)) = (Vector(size)),
    (Image { height, width, channels, channels_first }) = (Image { height, width, channels, channels_first }),
    (Stack { frames, height, width, channels, channels_first }) = (Stack { frames, height, width, channels, channels_first }),
    (Mixed { numbers, pixels }) = (Mixed { numbers, pixels }),
}
mirror! { ActionSpace, env::ActionSpace:
    (Continuous { low, high }) = (Continuous { low, high }),
    (Discrete(count)) = (Discrete(count)),
    (MultiDiscrete(counts)) = (MultiDiscrete(counts)),
    (MultiBinary(count)) = (MultiBinary(count)),
}
mirror! { Operation, nn::Operation:
    (Convolution { filters, kernel, stride, image }) = (Convolution { filters, kernel, stride, image }),
    (Join { tops, numbers }) = (Join { tops, numbers }),
    (Dense { width, activation }) = (Dense { width, activation }),
    (Norm) = (Norm),
    (Lstm { units }) = (Lstm { units }),
    (Head { width, shared }) = (Head { width, shared }),
    (Constant { width }) = (Constant { width }),
}
mirror! { Deviation, policy::Deviation:
    (None) = (None),
    (Log { column }) = (Log { column }),
    (Sigmoid { log_max }) = (Sigmoid { log_max }),
    (Squashed { log_max }) = (Squashed { log_max }),
    (Fixed { rate }) = (Fixed { rate }),
    (Epsilon { rate }) = (Epsilon { rate }),
}
mirror! { Observations, env::Observations:
    (Floats(values)) = (Floats(values)),
    (Bytes(values)) = (Bytes(values)),
}

impl From<&random::Stream> for Stream {
    fn from(stream: &random::Stream) -> Self {
        let state = stream.state();
        Self { s: std::array::from_fn(|word| u64::from_le_bytes(state.as_chunks().0[word])) }
    }
}

impl From<&Stream> for random::Stream {
    fn from(Stream { s }: &Stream) -> Self {
        Self::from_seed(std::array::from_fn(|byte| s[byte / 8].to_le_bytes()[byte % 8]))
    }
}

impl Model {
    pub fn of(policy::Model { architecture, rule, .. }: &policy::Model) -> Self {
        let layer = |nn::Layer { name, source, operation, .. }: &nn::Layer| Layer {
            name: name.clone(),
            source: *source,
            operation: operation.clone().into(),
        };
        let (frames, layers) =
            (architecture.frames, architecture.layers.iter().map(layer).collect());
        let pixels = Some(architecture.pixels).filter(|&own| own != PLAIN_PIXELS);
        Self {
            frames,
            pixels,
            layers,
            squash: rule.squash.clone(),
            deviation: rule.deviation.into(),
            units: rule.units.clone(),
        }
    }

    pub fn on(self, spec: env::Spec) -> policy::Model {
        let mut architecture = nn::Architecture::new(&spec, self.frames);
        architecture.pixels = self.pixels.unwrap_or(PLAIN_PIXELS);
        for Layer { name, source, operation } in self.layers {
            architecture.push(&name, source, operation.into(), 1.0);
        }
        let Self { squash, units, .. } = self;
        let rule = policy::ActionRule { squash, deviation: self.deviation.into(), units };
        policy::Model { architecture, spec, rule }
    }
}
