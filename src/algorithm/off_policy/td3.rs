//! Twin delayed deep deterministic policy gradients (Fujimoto et al., 2018).

use super::critics::{self, CRITICS, CRITICS_TARGET, Q};
use super::method::{Losses, Method, POLICY, Step};
use super::transitions::Transitions;
use super::{definition, policy};
use crate::algorithm::Definition;
use crate::config::{Config, Td3Exploration};
use crate::policy::Deviation;

pub(in crate::algorithm) const DEFINITION: Definition =
    definition!("td3.", [], critics::TRUNKS, ["policy_loss", "exploration"], METHOD);

/// The share of the learning rate below which the penalty falls with it.
const FADING: f32 = 0.25;

const METHOD: Method = Method {
    continuous: true,
    needs_stops: false,
    model: |config, spec, traced| {
        let deviation = Deviation::Fixed { rate: config.td3.noise as f32 };
        policy::model(
            config,
            spec,
            traced,
            &[("head", spec.action.distribution().width())],
            deviation,
        )
    },
    networks: |config @ Config { td3, .. }, model, networks| {
        let networks = networks.with_target(td3.tau, td3.policy_delay);
        networks
            .with(CRITICS, critics::network(config, model))
            .with_target(td3.tau, td3.policy_delay)
    },
    losses,
    exploration: |Config { td3, .. }, _, rung| match td3.exploration {
        Td3Exploration::Fixed => Some(td3.noise),
        Td3Exploration::Ladder => Some(td3.noise * 4f64.powf(1.0 - 2.0 * rung)),
    },
};

fn losses<'g>(Config { td3, .. }: &Config, batch: &Transitions<'g>) -> Losses<'g> {
    let (head, next) =
        (|network, observation| batch.call(network, &[observation]).output("head"), batch.next);
    let noise = (td3.target_noise as f32 * batch.noise(1)[0])
        .clamp(-td3.noise_clip as f32, td3.noise_clip as f32);
    let next_action = (head("policy_target", next.observation).tanh() + noise).clamp(-1.0, 1.0);
    let next_q = Q::lesser_mean(Q::of_twins(batch, CRITICS_TARGET, next.observation, next_action));
    let td_target = next.reward + next.discount * next_q;

    let preactivation = head(POLICY, batch.observation);
    let [q, _] = Q::of_twins(batch, CRITICS, batch.observation, preactivation.tanh());
    // An action that has gone deep into tanh's flat ends gets no gradient from the critic to come back by.
    // The penalty ends with the learning rate, or it would keep a best action from its bound.
    let penalty = td3.preactivation_penalty as f32 * (batch.lr_share * (1.0 / FADING)).min(1.0);
    let loss = penalty * preactivation.square().mean() - q.mean;
    let actor = Step {
        loss,
        networks: &[POLICY],
        every: td3.policy_delay,
        metrics: vec![("policy_loss", loss)],
    };
    critics::losses(batch, td_target, actor)
}
