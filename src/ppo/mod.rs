//! The maths of PPO, on slices, with no I/O.

pub(crate) mod advantage;
pub(crate) mod loss;
pub(crate) mod normalizer;
