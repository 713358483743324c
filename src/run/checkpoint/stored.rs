//! What checkpoints hold, as types of their own. **Their names of fields and variants are the
//! format**: never change one, and give a new field a default. An algorithm's part is in its own
//! `stored.rs`, and an environment's beside it.

use std::collections::{BTreeMap, VecDeque};

use rand::SeedableRng;
use serde::{Deserialize, Serialize};

use crate::math::{moments, packed, random};
use crate::{env, nn, policy};

/// Declares stored types.
macro_rules! stored {
    ($($item:item)*) => { $(#[derive(Clone, Debug, Serialize, Deserialize)] $item)* };
}
pub(super) use stored;

/// Converts both ways between two enums whose variants are alike.
macro_rules! mirror {
    ($stored:ty, $live:ty: $(($($variant:tt)*),)*) => {
        impl From<$live> for $stored {
            fn from(live: $live) -> Self {
                type T = $live;
                match live { $(T::$($variant)* => Self::$($variant)*,)* }
            }
        }

        impl From<$stored> for $live {
            fn from(stored: $stored) -> Self {
                type T = $stored;
                match stored { $(T::$($variant)* => Self::$($variant)*,)* }
            }
        }
    };
}
pub(super) use mirror;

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
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub data: Option<DataMark>,
    }

    /// The data that a run learns from.
    pub struct DataMark {
        pub sha256: String,
        /// That of the evaluation that recorded it, if one did.
        pub seed: Option<u64>,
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
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        action_entries: Vec<ActionEntry>,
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
        Mixed { low: Vec<f32>, high: Vec<f32>, counts: Vec<usize> },
    }

    struct ActionEntry {
        path: Vec<Key>,
        shape: Vec<usize>,
        dtype: String,
        counts: Vec<usize>,
        starts: Vec<i64>,
        are_switches: bool,
    }

    enum Key {
        Index(usize),
        Name(String),
        Number(i64),
    }

    /// A network's Adam.
    pub struct Optimiser {
        pub adam_steps: u64,
        #[serde(with = "packed")]
        pub first_moments: Vec<f32>,
        #[serde(with = "packed")]
        pub second_moments: Vec<f32>,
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

fn is_one(count: &usize) -> bool {
    *count == 1
}

impl Record {
    /// The seed of a run's evaluations. It is the run's own, unless that would play the very episodes that
    /// its data was recorded in.
    pub fn evaluation_seed(&self, seed: u64) -> u64 {
        let is_taken = self.data.as_ref().is_some_and(|data| data.seed == Some(seed));
        if is_taken { seed.wrapping_add(1_000_000) } else { seed }
    }
}

impl Trainer {
    pub const KEYS: [&str; 2] = ["record", "action_bytes"];
}

/// Converts both ways between two structs whose fields correspond. Those after a semicolon are
/// lists or options of things that convert.
macro_rules! fields {
    ($stored:ty, $live:ty: $($field:ident = $live_field:ident),* $(; $each:ident by $convert:ident)*) => {
        impl From<$live> for $stored {
            fn from(live: $live) -> Self {
                Self { $($field: live.$live_field.into(),)* $($each: $convert(live.$each),)* }
            }
        }

        impl From<$stored> for $live {
            fn from(stored: $stored) -> Self {
                Self { $($live_field: stored.$field.into(),)* $($each: $convert(stored.$each),)* }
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
    agents = agents; entries by each; forms by each; action_entries by each);
fields!(ActionEntry, env::ActionEntry: shape = shape, dtype = dtype, counts = counts, starts = starts,
    are_switches = are_switches; path by each);
fields!(Form, env::Form: path = path, shape = shape, counts = counts, starts = starts);
fields!(Entry, env::Entry: name = name, shape = shape; image by any);
fields!(Image, env::Image: start = start, frames = frames, height = height, width = width, channels = channels,
    channels_first = channels_first);
fields!(Optimiser, nn::AdamState<Vec<f32>>: adam_steps = steps, first_moments = first_moments,
    second_moments = second_moments);
fields!(Actor, policy::ActorState: context = context, starts = starts, masks = masks; held by each);
fields!(Held, policy::Held: row = row, action = action, log_prob = log_prob);
fields!(Context, env::context::Context: windows = frame_stacks, size = size, length = length);
fields!(Moments, moments::Moments: count = count, mean = mean, m2 = m2);
mirror! { ObservationSpace, env::ObservationSpace:
    (Vector(size)),
    (Image { height, width, channels, channels_first }),
    (Stack { frames, height, width, channels, channels_first }),
    (Mixed { numbers, pixels }),
}
mirror! { ActionSpace, env::ActionSpace:
    (Continuous { low, high }),
    (Discrete(count)),
    (MultiDiscrete(counts)),
    (MultiBinary(count)),
    (Mixed { low, high, counts }),
}
mirror! { Key, env::Key:
    (Index(index)),
    (Name(name)),
    (Number(number)),
}
mirror! { Observations, env::Observations:
    (Floats(values)),
    (Bytes(values)),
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
