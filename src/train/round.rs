//! One round: collect, learn, merge.

use std::borrow::Cow;

use super::crew::{Crew, Setback};
use super::learn::kl_limit;
use super::protocol::{Command, Figures, Reply, Report, Update};
use super::state::{Shared, State};
use crate::config::{Config, KlMode, Merge, Schedule};
use crate::env::batch::NewActions;
use crate::math::average;
use crate::ppo::advantage::Spread;
use crate::ppo::loss::{Losses, adapt_kl_coef};

pub(super) fn learning_rate(config: &Config, step: u64) -> f64 {
    match config.ppo.schedule {
        Schedule::Linear => config.ppo.lr * (1.0 - step as f64 / config.total_steps() as f64),
        Schedule::Constant => config.ppo.lr,
    }
}

/// Takes the expected kind out of each reply.
macro_rules! each {
    ($replies:expr, $pattern:pat => $value:expr) => {
        $replies.into_iter().map(|reply| match reply {
            $pattern => $value,
            _ => unreachable!("each command has one kind of reply"),
        })
    };
}

/// Puts every worker where `state` has it. Returns why episodes had to start anew, if they had to.
pub(super) fn restore(crew: &mut dyn Crew, state: &State) -> Result<Option<String>, Setback> {
    let replies = crew.call(&|worker| {
        let own = state.workers.get(worker).map(|own| Box::new(Cow::Borrowed(own)));
        Command::Restore(own, state.actions_of(worker).into())
    })?;
    Ok(each!(replies, Reply::Ready(why) => why).flatten().next())
}

/// Gives the state after the round, and each worker's figures.
pub(super) fn play(
    crew: &mut dyn Crew,
    config: &Config,
    before: &State,
) -> Result<(State, Vec<Figures>), Setback> {
    let (shared, lr) = (&before.shared, learning_rate(config, before.shared.step) as f32);
    let replies = match config.workers.merge {
        Merge::Weights => crew.call(&|_| Command::Round { shared: Cow::Borrowed(shared), lr })?,
        Merge::Gradients => learn_together(crew, config, shared, lr)?,
    };
    let reports: Vec<Report> = each!(replies, Reply::Report(report) => *report).collect();
    let shared = merge(config, shared, &reports);
    let actions = (reports.iter().enumerate())
        .map(|(worker, report)| NewActions::after(&report.actions, before.actions_of(worker)))
        .collect();
    let (workers, figures) =
        reports.into_iter().map(|report| (report.state, report.figures)).unzip();
    Ok((State { shared, workers, actions, record: before.record.clone() }, figures))
}

/// PPO with every minibatch spread over all workers. Each update travels with the next command,
/// so a minibatch costs one fork-join.
fn learn_together(
    crew: &mut dyn Crew,
    config: &Config,
    shared: &Shared,
    lr: f32,
) -> Result<Vec<Reply>, Setback> {
    let mut update: Option<Update> = None;
    'epochs: for epoch in 0..config.ppo.epochs {
        let begin =
            |_| if epoch == 0 { Command::Collect(Cow::Borrowed(shared)) } else { Command::Shuffle };
        let spreads: Vec<Vec<Spread>> =
            each!(crew.call(&begin)?, Reply::Spreads(spreads) => spreads).collect();
        for minibatch in 0..spreads[0].len() {
            let advantages =
                spreads.iter().map(|own| own[minibatch]).fold(Spread::default(), Spread::plus);
            let last = update.take();
            let differentiate = |_| Command::Differentiate {
                update: last.as_ref().map(Cow::Borrowed),
                minibatch,
                advantages,
            };
            let parts: Vec<_> = each!(crew.call(&differentiate)?, Reply::Gradient(gradient, losses) => (gradient, losses)).collect();
            let losses: Losses = parts.iter().map(|(_, losses)| *losses).sum();
            if kl_limit(&config.ppo).is_some_and(|target| losses.overshoots(target)) {
                break 'epochs;
            }
            let gradient = average::weighted(
                parts.iter().map(|(gradient, losses)| (&gradient[..], losses.samples)),
            );
            update = Some(Update { gradient, lr });
        }
    }
    crew.call(&|_| Command::Finish { update: update.as_ref().map(Cow::Borrowed) })
}

/// Averages the weights by samples, and merges the new moments in worker order.
fn merge(config: &Config, before: &Shared, reports: &[Report]) -> Shared {
    let (mut normalizer, mut returns) = (before.normalizer.clone(), before.returns.clone());
    for report in reports {
        if let Some(normalizer) = &mut normalizer {
            normalizer.moments.merge(&report.observations);
        }
        returns.merge(&report.returns);
    }
    let losses: Losses = reports.iter().map(|report| report.figures.losses).sum();
    let kl_coef = match (config.ppo.target_kl, config.ppo.kl_mode) {
        (Some(target), KlMode::Penalty) => adapt_kl_coef(before.kl_coef, losses.mean_kl(), target),
        _ => before.kl_coef,
    };
    Shared {
        step: before.step + reports.iter().map(|report| report.samples as u64).sum::<u64>(),
        weights: average::weighted(
            reports.iter().map(|report| (&report.weights[..], report.samples)),
        ),
        normalizer,
        returns,
        kl_coef,
    }
}
