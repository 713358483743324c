//! The maths of PPO, on slices, with no I/O.

pub(crate) mod advantage;
pub(crate) mod average;
pub(crate) mod distribution;
pub(crate) mod loss;
pub(crate) mod moments;
pub(crate) mod normalizer;
pub(crate) mod random;

/// How a step ended. One that both terminates and hits a time limit is `Terminated`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// The episode goes on.
    Running,
    /// The episode reached an end of its own; nothing more could have been earned.
    Terminated,
    /// The episode was cut short, so learning adds the value of its last observation.
    Truncated,
}
