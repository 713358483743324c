//! Which of a run's policies is the best so far.

use crate::config::Config;
use crate::eval::Evaluation;
use crate::run::checkpoint::{Best, Record};

/// The episodes whose mean return says which policy is best, without `eval.every`.
const RECENT_EPISODES: usize = 100;

/// Keeps the latest hundred returns, or all of this round's if it has more.
pub(super) fn remember(record: &mut Record, returns: &[f64]) {
    record.recent.extend(returns);
    let wanted = RECENT_EPISODES.max(returns.len());
    record.recent.drain(..record.recent.len().saturating_sub(wanted));
}

pub(super) fn recent_return(record: &Record) -> Option<f64> {
    (!record.recent.is_empty())
        .then(|| record.recent.iter().sum::<f64>() / record.recent.len() as f64)
}

/// Records how the policy at `step` did. Returns whether it is the new best.
pub(super) fn rank(
    record: &mut Record,
    step: u64,
    evaluation: Option<&Evaluation>,
    config: &Config,
) -> bool {
    if evaluation.is_some() {
        record.evaluated = step;
    }
    // Training's returns say little about another task.
    let by_evaluation =
        config.eval.every.is_some() || config.has_eval_env() && config.eval.episodes > 0;
    let score =
        if by_evaluation { evaluation.map(|e| e.return_mean) } else { recent_return(record) };
    // The mean of a few lucky episodes must not stand for good against means of a hundred.
    let provisional = !by_evaluation && record.recent.len() < RECENT_EPISODES;
    let beats = |score: &f64| {
        provisional
            || record
                .best
                .is_none_or(|best| best.evaluated != by_evaluation || *score >= best.score)
    };
    let best = score.filter(beats).map(|score| Best { step, score, evaluated: by_evaluation });
    record.best = best.or(record.best);
    best.is_some()
}
