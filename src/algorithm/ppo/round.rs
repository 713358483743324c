//! One round: collect, learn, merge.

use std::sync::Arc;
use std::time::Instant;

use super::loss::{Losses, adapt_kl_coef};
use super::messages::{Command, Reply, Report, Shared, each};
use super::together::together;
use super::{Ppo, metrics};
use crate::algorithm::metrics::{Metric, Metrics};
use crate::config::{KlMode, Merge, PpoConfig};
use crate::math::average;
use crate::math::moments::Moments;
use crate::workers::Setback;

impl Ppo {
    /// Gives the steps that it took.
    pub(super) fn round(&mut self, metrics: &mut Metrics) -> Result<u64, Setback> {
        let (started, before) = (Instant::now(), self.shared.clone());
        let (config, workers) = (&self.plan.config, &mut *self.transport);
        let lr = config.ppo.rate(self.plan.model.spec.observation.has_pixels());
        let lr = config.scheduled(lr, config.ppo.schedule, before.step);
        // Each worker collects, and then learns by itself or with all the others.
        let replies = match config.workers.merge {
            Merge::Weights => workers.call(&|_| Command::Round(before.clone(), lr as f32))?,
            Merge::Gradients => {
                together(workers, (&config.ppo, &self.plan.model), &before, lr as f32)?
            }
        };
        let reports: Vec<Report> = each!(replies, Reply::Report(report) => *report).collect();
        let mut merged = merge(&config.ppo, &before, &reports);
        if let Some(guide) = &mut self.guide {
            let returns = Vec::from_iter(
                reports.iter().flat_map(|report| &report.totals.episodes.returns).copied(),
            );
            metrics.add(
                "hold",
                Metric::Latest(guide.steer(&self.plan, &returns, &before, &mut merged)?),
            );
        }
        self.shared = Arc::new(merged);

        let kl_coef = config.ppo.target_kl_by(KlMode::Penalty).map(|_| self.shared.kl_coef);
        metrics::add(metrics, &reports, lr, kl_coef, started.elapsed().as_secs_f64());
        self.keep_workers(reports);
        Ok(self.shared.step - before.step)
    }
}

/// Averages the weights by samples, and merges the new moments in worker order.
fn merge(ppo: &PpoConfig, before: &Shared, reports: &[Report]) -> Shared {
    let (mut normalizer, mut returns) = (before.normalizer.clone(), before.returns.clone());
    let mut advantages = Moments::new(1);
    for Report { totals, .. } in reports {
        advantages.merge(&totals.advantages);
        if let Some(normalizer) = &mut normalizer {
            normalizer.moments.merge(&totals.observations);
        }
        returns.merge(&totals.returns);
    }
    let losses: Losses = reports.iter().map(|report| report.totals.losses).sum();
    let adapt = |target| adapt_kl_coef(before.kl_coef, losses.mean_kl(), target);
    Shared {
        step: before.step + reports.iter().map(|report| report.totals.steps as u64).sum::<u64>(),
        // Every agent may have spent a short round waiting.
        weights: match advantages.count {
            0 => before.weights.clone(),
            _ => average::weighted(
                reports.iter().map(|report| (&report.weights[..], report.totals.samples)),
            ),
        },
        normalizer,
        returns,
        spread: before.spread.after(&advantages),
        kl_coef: ppo.target_kl_by(KlMode::Penalty).map_or(before.kl_coef, adapt),
    }
}
