//! Twin delayed deep deterministic policy gradients (Fujimoto et al., 2018).

use super::critics::{self, min_q, regression};
use super::method::{Losses, Method, POLICY, Step};
use super::transitions::Transitions;
use super::{definition, policy};
use crate::algorithm::Definition;
use crate::config::{Config, Td3Exploration};
use crate::policy::Deviation;

pub(in crate::algorithm) const DEFINITION: Definition =
    definition!("td3.", [], ["policy_loss", "exploration"], METHOD);

const METHOD: Method = Method {
    continuous: true,
    needs_stops: false,
    model: |config, spec| {
        let deviation = Deviation::Fixed { rate: config.td3.noise as f32 };
        policy::model(config, spec, &[("head", spec.action.distribution().width())], deviation)
    },
    networks: |config @ Config { td3, .. }, spec, networks| {
        let networks = networks.with_target(td3.tau, td3.policy_delay);
        networks
            .with("critics", critics::network(config, spec, 2, 1))
            .with_target(td3.tau, td3.policy_delay)
    },
    losses,
    exploration: |Config { td3, .. }, _, rung| match td3.exploration {
        Td3Exploration::Fixed => Some(td3.noise),
        Td3Exploration::Ladder => Some(td3.noise * 4f64.powf(1.0 - 2.0 * rung)),
    },
};

fn losses<'g>(Config { td3, .. }: &Config, batch: &Transitions<'g>) -> Losses<'g> {
    let (act, next) = (
        |network, observation| batch.call(network, &[observation]).output("head").tanh(),
        batch.next,
    );
    let noise = (td3.target_noise as f32 * batch.noise(1)[0])
        .clamp(-td3.noise_clip as f32, td3.noise_clip as f32);
    let next_action = (act("policy_target", next.observation) + noise).clamp(-1.0, 1.0);
    let td_target =
        next.reward + next.discount * min_q(batch, "critics_target", next.observation, next_action);
    let q = batch.call("critics", &[batch.observation, batch.action]).output("q");

    let loss = -batch
        .call("critics", &[batch.observation, act(POLICY, batch.observation)])
        .output("first");
    let actor = Step {
        loss,
        networks: &[POLICY],
        every: td3.policy_delay,
        metrics: vec![("policy_loss", loss)],
    };
    regression(batch, (&["critics"], q), td_target, Some(actor))
}
