//! Evaluating a run's policy while it trains.

use std::ops::ControlFlow;

use super::mailbox::{Doing, Mailbox};
use super::state::State;
use crate::config::Config;
use crate::env::vec_env::VecEnv;
use crate::eval::{self, Evaluation, Match, Player, Progress, Spectator, Transition};
use crate::nn::Backend;
use crate::workers::{Plan, unless_it_panics};
use crate::{Error, Result};

pub(super) fn is_due(config: &Config, state: &State, pause: Option<u64>) -> bool {
    let (step, last) = (state.step(), state.record.evaluated);
    let periodic = config.eval.every.is_some_and(|every| step / every > last / every);
    let pauses = pause.is_some_and(|pause| last < pause && pause <= step);
    let is_clone = step == 0 && config.starts_from_data() && config.eval.every.is_some();
    config.evaluates() && (periodic || is_clone || pauses || step >= config.total_steps())
}

/// `None` if it was abandoned for a stop.
pub(super) fn play(plan: &Plan, state: &State, mailbox: &Mailbox) -> Result<Option<Evaluation>> {
    let Plan { config, source, halt, .. } = plan;
    let player = Player::Policy {
        policy: &state.policy,
        snapshot: None,
        backend: Backend::Native,
        stochastic: false,
    };
    let game = Match {
        snapshot: Some(&state.snapshot),
        is_same_task: !config.has_eval_env(),
        config: &config.for_evaluation(),
        source: &source.for_evaluation(config)?,
        waiting: &|_, what| {
            show(mailbox, format!("evaluating: {}", what.lines().next().unwrap_or(what)))
        },
        episodes: config.eval.episodes,
        seed: state.record.evaluation_seed(config.seed),
        halt: halt.clone(),
    };
    let mut spectator = UntilStopped(mailbox, Progress::new("evaluating", game.episodes));
    let played = unless_it_panics(|| eval::play(&game, player, &mut [&mut spectator]));
    let advice = "evaluation makes environments of its own; a resume with `eval.env` changes them, \
                  and one with `eval.episodes=0` turns it off";
    played
        .map_err(|panic| panic.at("evaluation"))?
        .map_err(|error| Error::failed(error).hint(advice))
}

fn show(mailbox: &Mailbox, text: String) {
    mailbox.post(|mail| mail.doing = Some(Doing::Evaluating(text)));
}

struct UntilStopped<'a>(&'a Mailbox, Progress);

impl Spectator for UntilStopped<'_> {
    fn step(&mut self, _: &mut dyn VecEnv, transition: &Transition) -> Result<ControlFlow<()>> {
        self.1.add(transition).into_iter().for_each(|text| show(self.0, text));
        Ok(if self.0.is_stopping() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
    }
}
