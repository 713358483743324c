//! Behaviour cloning: the policy learns to do as the data does, whatever that earned.

use super::Definition;
use super::imitation::Cloner;
use super::off_policy::StoredNetwork;
use super::offline::{self, Learner, Networks};
use crate::Result;
use crate::config::{Config, Schedule};
use crate::math::random::Stream;
use crate::policy::Policy;
use crate::workers::Plan;

const POLICY: &str = "policy";

pub(super) const DEFINITION: Definition = Definition {
    metrics: &["loss", "lr", "learn_seconds"],
    changeable: &["bc."],
    shaping: &[],
    trunks: |_| &[POLICY],
    start: offline::start::<Bc>,
    serve: None,
    off_policy: None,
};

struct Bc(Cloner);

impl Learner for Bc {
    fn new(plan: &Plan) -> Result<Self> {
        Cloner::new(plan, plan.config.bc.batch, 0.0).map(Self)
    }

    fn batch(config: &Config) -> usize {
        config.bc.batch
    }

    fn rate(Config { bc, .. }: &Config) -> (f64, Schedule) {
        (bc.lr, bc.schedule)
    }

    fn update(&mut self, _: u64, lr: f64, random: &mut Stream) -> Result<()> {
        self.0.update(lr, random)
    }

    fn take_metrics(&mut self) -> Result<Vec<(&'static str, f64, usize)>> {
        self.0.take_loss().map(|(sum, count)| vec![("loss", sum, count)])
    }

    fn policy_weights(&mut self) -> Result<Vec<f32>> {
        self.0.executor.weights(0)
    }

    fn save(&mut self) -> Result<Networks> {
        let optimiser = Some(self.0.executor.optimiser(0)?.into());
        Ok([(POLICY.into(), StoredNetwork { weights: None, optimiser })].into())
    }

    fn restore(&mut self, policy: &Policy, mut saved: Networks, weights_only: bool) -> Result<()> {
        self.0.load(policy)?;
        let optimiser =
            saved.remove(POLICY).and_then(|network| network.optimiser).filter(|_| !weights_only);
        optimiser.map_or(Ok(()), |state| self.0.executor.set_optimiser(0, &state.into()))
    }
}
