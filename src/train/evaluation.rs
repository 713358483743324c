//! Evaluating a run's policy while it trains.

use std::ops::ControlFlow;

use super::mailbox::Mailbox;
use super::state::State;
use crate::config::Config;
use crate::env::batch::Batch;
use crate::eval::{self, Evaluation, Match, Spectator, Transition};
use crate::nn::Backend;
use crate::policy::Policy;
use crate::workers::{Plan, unless_it_panics};
use crate::{Error, Result};

pub(super) fn is_due(config: &Config, state: &State) -> bool {
    let (step, last) = (state.step(), state.record.evaluated);
    let periodic = config.eval.every.is_some_and(|every| step / every > last / every);
    config.eval.episodes > 0 && (periodic || step >= config.total_steps())
}

/// `None` if it was abandoned for a stop.
pub(super) fn play(plan: &Plan, policy: &Policy, mailbox: &Mailbox) -> Result<Option<Evaluation>> {
    let Plan { config, source, halt, .. } = plan;
    let game = Match {
        policy,
        config,
        source,
        backend: Backend::for_playing(&policy.model.architecture),
        episodes: config.eval.episodes,
        seed: config.seed,
        stochastic: false,
        halt: halt.clone(),
    };
    let played = unless_it_panics(|| eval::play(&game, &mut [&mut UntilStopped(mailbox)]));
    let advice = "evaluation makes environments of its own; `eval.episodes=0` turns it off";
    played
        .map_err(|panic| panic.at("evaluation"))?
        .map_err(|error| Error::failed(error).hint(advice))
}

struct UntilStopped<'a>(&'a Mailbox);

impl Spectator for UntilStopped<'_> {
    fn step(&mut self, _: &mut dyn Batch, _: &Transition) -> Result<ControlFlow<()>> {
        Ok(if self.0.is_stopping() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
    }
}
