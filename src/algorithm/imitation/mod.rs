//! Imitating recorded actions: all that `bc` does, and how the other algorithms start from data.

mod cloner;
mod loss;
mod start;

pub(super) use cloner::Cloner;
pub(super) use loss::Imitation;
pub(super) use start::{cloned, discounted_returns, untrained};

use crate::config::Config;

/// How firmly a run holds on to its data at this step, from 1 at its start to 0 after `data.hold`.
pub(super) fn hold(config: &Config, step: u64) -> f64 {
    let end = config.data.hold * config.total_steps() as f64;
    if (step as f64) < end { 1.0 - step as f64 / end } else { 0.0 }
}
