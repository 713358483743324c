//! PPO's columns in the log's progress lines.

use super::messages::Report;
use crate::algorithm::metrics::{Metric, Metrics, Span};

pub(super) const NAMES: [&str; 12] = [
    "policy_loss",
    "value_loss",
    "entropy",
    "kl",
    "kl_coef",
    "clip_fraction",
    "explained_variance",
    "hold",
    "lr",
    "collect_seconds",
    "learn_seconds",
    "merge_seconds",
];

/// Adds a round that took `seconds`.
pub(super) fn add(
    metrics: &mut Metrics,
    reports: &[Report],
    lr: f64,
    kl_coef: Option<f32>,
    seconds: f64,
) {
    let mut busy = 0.0f64;
    for (worker, Report { totals, .. }) in reports.iter().enumerate() {
        metrics.episodes.merge(&totals.episodes);
        for (name, sum) in totals.losses.named() {
            metrics.add(name, Metric::Mean { sum, count: totals.losses.samples });
        }
        // A return less its value is the advantage.
        let (errors, targets) = (totals.advantages.clone(), totals.targets.clone());
        metrics.add("explained_variance", Metric::ExplainedVariance { errors, targets });
        for (name, times) in ["collect", "learn"].into_iter().zip(totals.times.windows(2)) {
            let (start, seconds) = (times[0], times[1] - times[0]);
            metrics.spans.push(Span { worker: Some(worker), name, start, seconds });
        }
        busy = busy.max(totals.times[2]).min(seconds);
    }
    if let Some(kl_coef) = kl_coef {
        metrics.add("kl_coef", Metric::Latest(kl_coef.into()));
    }
    metrics.add("lr", Metric::Latest(lr));
    metrics.spans.push(Span { worker: None, name: "merge", start: busy, seconds: seconds - busy });
}
