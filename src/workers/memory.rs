//! Whether a run can fit in memory, judged before anything large is allocated.

use indicatif::HumanBytes;

use super::Worker;
use crate::Result;
use crate::config::{Config, Synchrony};
use crate::env::{ActionSpace, ObservationSpace, Spec};
use crate::memory::limit;
use crate::nn::native;
use crate::policy::Model;
use crate::terminal::grouped;

/// Copies of the parameters for each worker: weights, their transpose, gradient and two moments in
/// the backend, and the states that are being merged, kept as the best and written out.
pub(crate) const PARAMETER_COPIES: f64 = 16.0;
/// A sample's reward, value, advantage, return and so on.
const SAMPLE_BYTES: f64 = 32.0;
/// A small environment with its saved states.
const ENVIRONMENT_BYTES: f64 = 600.0;
/// From this many numbers on, an observation is the likeliest cause of a run's size.
const LARGE_OBSERVATION: usize = 20_000;

/// Like [`check`], before the actions are known.
pub(super) fn check_early<W: Worker>(
    config: &Config,
    observation: ObservationSpace,
    resident: usize,
) -> Result<()> {
    let spec = Spec::new(observation, ActionSpace::Discrete(1), false);
    check::<W>(config, &W::model(config, &spec, &Default::default()), resident)
}

/// `resident` is how many of the workers live in this process.
pub(super) fn check<W: Worker>(
    config: &Config,
    Model { network, spec, .. }: &Model,
    resident: usize,
) -> Result<()> {
    let (workers, resident) = (&config.workers, resident as f64);
    let frame_stack = spec.observation.element_bytes() as f64 * network.frame_stack.width() as f64;
    // An LSTM keeps two states for each of two trunks.
    let (states, rows) = match network.lstm_units() {
        Some(units) => (16.0 * units as f64, W::recurrent_rows(config)),
        None => (0.0, native::tile(network).max(16)),
    };
    let sample = frame_stack
        + states
        + SAMPLE_BYTES
        + (4 * spec.action.distribution().width() + spec.mask_width()) as f64;
    // An asynchronous worker's buffers grow to the most that it ever claimed.
    let slack = if workers.sync == Synchrony::Async { 2.0 } else { 1.0 };
    let each_environment =
        slack * workers.rollout as f64 * sample + 8.0 * frame_stack + ENVIRONMENT_BYTES;
    let rollout = resident * (workers.envs * spec.agents) as f64 * each_environment;
    let model = resident
        * (4.0 * PARAMETER_COPIES * network.parameters() as f64
            + rows as f64 * native::workspace_bytes(network));

    let Some(limit) = limit().filter(|&limit| model + rollout > limit as f64) else {
        return Ok(());
    };
    let (what, keys): (_, &[&str]) = match model > rollout {
        true => (
            "the model",
            match config.model.module {
                Some(_) => {
                    &["model.kwargs", "model.hidden", "model.lstm", "env.context", "workers.count"]
                }
                None => {
                    &["model.hidden", "model.lstm", "model.cnn", "env.context", "workers.count"]
                }
            },
        ),
        false => (
            "a round's samples",
            &["workers.rollout", "workers.envs", "env.context", "workers.count"],
        ),
    };
    let (needed, limit) = (HumanBytes((model + rollout) as u64), HumanBytes(limit));
    let problem =
        format!("{what} cannot fit in memory: the run needs about {needed}, and there is {limit}");
    let lower = format!("lower `{}`", keys.join("`, `"));
    let size = spec.observation.size();
    if size < LARGE_OBSERVATION {
        return Err(config.refuse(keys, problem).hint(lower));
    }
    let problem = format!("with an observation of {} numbers, {problem}", grouped(size as u64));
    let advice = match spec.observation.has_pixels() {
        true => "make the image smaller, with ResizeObservation in `env.wrappers` for one",
        false => {
            "make the observation smaller; if it is a picture, a Box of uint8 gets a CNN, and in a Dict `model.images` gives it one"
        }
    };
    Err(config.refuse(&["env.id"], problem).hint(advice).hint(format!("or else {lower}")))
}
