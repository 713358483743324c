//! Every key, with its default. docs/config.md is the reference.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::Origin;

/// Declares a section: each field with its documentation, type and default.
macro_rules! section {
    ($(#[$about:meta])* $name:ident { $($(#[$doc:meta])* $field:ident: $type:ty = $default:expr,)* }) => {
        $(#[$about])*
        #[derive(Clone, Debug, Serialize, Deserialize)]
        #[serde(default)]
        #[non_exhaustive]
        pub struct $name { $($(#[$doc])* pub $field: $type,)* }

        impl Default for $name {
            fn default() -> Self {
                Self { $($field: $default,)* }
            }
        }
    };
}

/// Declares a key that takes one of a few words.
macro_rules! choice {
    ($(#[$about:meta])* $name:ident { $($(#[$doc:meta])* $variant:ident,)* }) => {
        $(#[$about])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
        #[serde(rename_all = "snake_case")]
        #[non_exhaustive]
        pub enum $name { $($(#[$doc])* $variant,)* }
    };
}

section! {
    /// Everything that decides a run.
    Config {
        /// A label for lists and figures. Left empty in a file, it becomes `env.id`.
        name: String = String::new(),
        /// Every random number of the run derives from this.
        seed: u64 = 0,
        /// Environment steps of all workers together, rounded up to whole rounds.
        steps: u64 = 1_000_000,
        /// What computes the network.
        backend: BackendChoice = BackendChoice::Auto,
        /// `cpu` or `cuda:N`. Workers are dealt out over them.
        devices: Vec<String> = vec!["cpu".into()],
        /// A run whose policy and observation normaliser to start from.
        init_from: Option<String> = None,
        /// The environment.
        env: EnvConfig = EnvConfig::default(),
        /// The parallel workers.
        workers: WorkersConfig = WorkersConfig::default(),
        /// The network.
        model: ModelConfig = ModelConfig::default(),
        /// The algorithm.
        ppo: PpoConfig = PpoConfig::default(),
        /// The running normalisers.
        normalize: NormalizeConfig = NormalizeConfig::default(),
        /// Evaluation during and after training.
        eval: EvalConfig = EvalConfig::default(),
        /// When to save, and what to keep.
        checkpoint: CheckpointConfig = CheckpointConfig::default(),
        /// What the run's folder records.
        log: LogConfig = LogConfig::default(),
        #[doc(hidden)]
        #[serde(skip)]
        origin: Origin = Origin::default(),
    }
}

section! {
    /// The `env` keys.
    EnvConfig {
        /// A built-in environment, a Gymnasium id, `module:ID` or `file.py:Class`.
        id: String = String::new(),
        /// Keyword arguments for the environment.
        kwargs: Map<String, Value> = Map::new(),
        /// Gymnasium wrappers, innermost first.
        wrappers: Vec<Value> = vec![],
        /// How many recent observations the policy sees.
        context: usize = 1,
        /// Seconds that one step of a Python environment may take.
        timeout: f64 = 300.0,
    }
}

section! {
    /// The `workers` keys.
    WorkersConfig {
        /// How many workers.
        count: usize = 2,
        /// Environments per worker.
        envs: usize = 16,
        /// Steps per environment and round.
        rollout: usize = 64,
        /// Whether workers wait for each other while collecting.
        sync: Synchrony = Synchrony::Lockstep,
        /// What workers average.
        merge: Merge = Merge::Weights,
    }
}

section! {
    /// The `model` keys.
    ModelConfig {
        /// The width of each hidden layer.
        hidden: Vec<usize> = vec![64, 64],
        /// The function after each hidden layer.
        activation: Activation = Activation::Tanh,
        /// Layer normalisation after each activation.
        layer_norm: bool = false,
        /// One trunk for policy and value.
        shared: bool = false,
        /// The mean action is a tanh, scaled to the action bounds.
        squash: bool = false,
        /// Where the standard deviation of continuous actions comes from.
        std: StdKind = StdKind::Free,
        /// The standard deviation at the start.
        init_std: f64 = 1.0,
        /// The value is this times the value head's output.
        value_scale: f64 = 1.0,
        /// LSTM units; 0 for none.
        lstm: usize = 0,
    }
}

section! {
    /// The `ppo` keys.
    PpoConfig {
        /// The discount.
        gamma: f64 = 0.99,
        /// GAE's lambda.
        lambda: f64 = 0.95,
        /// How far the probability ratio may move from 1.
        clip: f64 = 0.2,
        /// Passes over each round's samples.
        epochs: usize = 4,
        /// Samples per update, across all workers.
        minibatch: usize = 256,
        /// Adam's learning rate.
        lr: f64 = 1e-3,
        /// How the learning rate changes.
        schedule: Schedule = Schedule::Linear,
        /// The weight of the entropy bonus.
        entropy: f64 = 0.0,
        /// The weight of the value loss.
        value_coef: f64 = 0.5,
        /// How far a value may move from its estimate at collection before its loss is clipped.
        value_clip: Option<f64> = None,
        /// The largest norm of a gradient.
        max_grad_norm: Option<f64> = Some(0.5),
        /// The KL divergence per round to aim for.
        target_kl: Option<f64> = None,
        /// How `target_kl` is kept.
        kl_mode: KlMode = KlMode::Stop,
        /// Steps in each sequence that an LSTM is trained on.
        sequence: usize = 32,
    }
}

section! {
    /// The `normalize` keys.
    NormalizeConfig {
        /// Standardise observations by their running mean and variance.
        observations: bool = true,
        /// Scale rewards by the running deviation of the discounted return.
        rewards: bool = true,
    }
}

section! {
    /// The `eval` keys.
    EvalConfig {
        /// Evaluate every so many steps, as well as at the end.
        every: Option<u64> = None,
        /// Episodes per evaluation; 0 for none.
        episodes: usize = 20,
    }
}

section! {
    /// The `checkpoint` keys.
    CheckpointConfig {
        /// The most work, in seconds, that a kill may lose.
        seconds: f64 = 60.0,
        /// How many routine checkpoints to keep.
        keep: usize = 3,
        /// Keep a checkpoint for good every so many steps.
        every: Option<u64> = None,
    }
}

section! {
    /// The `log` keys.
    LogConfig {
        /// Draw `curve.png` when the run stops.
        curve: bool = true,
        /// Write TensorBoard event files.
        tensorboard: bool = false,
        /// More environment variables to record.
        env_vars: Vec<String> = vec![],
        /// Values of the environment's `info` to turn into per-episode metrics.
        info: BTreeMap<String, Reduce> = BTreeMap::new(),
    }
}

choice! {
    /// `backend`.
    BackendChoice {
        /// Torch where the model or the devices need it, else native.
        Auto,
        /// rlkit's own SIMD kernels.
        Native,
        /// libtorch.
        Torch,
    }
}

choice! {
    /// `workers.sync`.
    Synchrony {
        /// Every worker collects the same number of steps.
        Lockstep,
        /// Workers claim steps from a shared budget.
        Async,
    }
}

choice! {
    /// `workers.merge`.
    Merge {
        /// Average the weights after each round.
        Weights,
        /// Average the gradients at each minibatch.
        Gradients,
    }
}

choice! {
    /// `model.activation`.
    Activation {
        /// The hyperbolic tangent.
        Tanh,
        /// `max(x, 0)`.
        Relu,
        /// `max(x, 0.01 x)`.
        LeakyRelu,
    }
}

choice! {
    /// `model.std`.
    StdKind {
        /// A learnt constant for each action dimension.
        Free,
        /// `2 * init_std` times a sigmoid of the trunk's output.
        State,
    }
}

choice! {
    /// `ppo.schedule`.
    Schedule {
        /// From `lr` at the first step to zero at the last.
        Linear,
        /// `lr` throughout.
        Constant,
    }
}

choice! {
    /// `ppo.kl_mode`.
    KlMode {
        /// End a round's learning once a minibatch passes 1.5 times the target.
        Stop,
        /// Add the KL divergence to the loss, with an adaptive coefficient.
        Penalty,
    }
}

choice! {
    /// How an episode's `info` values become one number.
    Reduce {
        /// The last one reported.
        Last,
        /// Their sum.
        Sum,
        /// Their mean.
        Mean,
        /// The smallest.
        Min,
        /// The largest.
        Max,
    }
}

impl WorkersConfig {
    /// Samples in one round, over all workers.
    pub(crate) fn round(&self) -> usize {
        self.count.saturating_mul(self.envs).saturating_mul(self.rollout)
    }
}
