//! Each of Stable-Baselines3's policies, as rlkit's networks and the keys that shape them.

use std::f32::consts::LN_2;

use serde_json::{Value, json};

use super::layers::{Converter, Linear};
use crate::config::AlgorithmChoice;
use crate::env::ActionSpace;
use crate::{Error, Result};

/// gSDE's noise grows with the last hidden layer's outputs, which are taken to be of this size.
const USUAL_ACTIVATION: f32 = 0.5;

/// What the policies have in common.
pub(super) struct Source<'a> {
    pub actions: &'a ActionSpace,
    /// The model's `policy_kwargs`.
    pub kwargs: &'a Value,
    /// What its rewards were divided by.
    pub reward_scale: Option<f32>,
}

impl Converter<'_> {
    /// By the names of its tensors.
    pub fn algorithm(&self) -> Result<AlgorithmChoice> {
        let marks = [
            ("action_net.", AlgorithmChoice::Ppo),
            ("actor.log_std", AlgorithmChoice::Sac),
            ("actor_target.mu.", AlgorithmChoice::Td3),
            ("q_net.q_net.", AlgorithmChoice::Dqn),
        ];
        let found =
            marks.into_iter().find(|(prefix, _)| self.has(prefix) && !self.has("lstm_actor."));
        found
            .map(|(_, algorithm)| algorithm)
            .ok_or_else(|| Error::input("it is no PPO, A2C, SAC, TD3, DDPG or DQN"))
    }

    /// Gives the keys that the networks need, by their dotted names.
    pub fn convert(&mut self, algorithm: AlgorithmChoice, source: &Source) -> Result<Value> {
        let distribution = source.actions.distribution();
        let (width, outputs) = (distribution.width(), distribution.outputs());
        let (extractor, hidden, head) = match algorithm {
            AlgorithmChoice::Ppo => return self.actor_critic(source),
            AlgorithmChoice::Bc | AlgorithmChoice::Iql => {
                unreachable!("no model is imported as one")
            }
            AlgorithmChoice::Dqn => {
                let (hidden, head) = with_head(self.sequence("q_net.q_net", Some(outputs))?);
                ("q_net.features_extractor", hidden, head.times(source.reward_scale.unwrap_or(1.0)))
            }
            AlgorithmChoice::Td3 => {
                let (hidden, head) = with_head(self.sequence("actor.mu", Some(width))?);
                ("actor.features_extractor", hidden, head)
            }
            AlgorithmChoice::Sac => (
                "actor.features_extractor",
                self.sequence("actor.latent_pi", None)?,
                self.soft_head(source, width)?,
            ),
        };
        let hidden =
            self.trunk(("policy", extractor), 0, hidden, vec![("policy.head".into(), head)])?;
        // The critics then count in the task's own rewards.
        let mut keys = json!({"model.hidden": hidden, "normalize.rewards": false});
        if algorithm == AlgorithmChoice::Dqn {
            keys["dqn.dueling"] = false.into();
            return Ok(keys);
        }
        for twin in 0..2 {
            // DDPG has only one.
            let from = format!("critic.qf{}", if self.has("critic.qf1.") { twin } else { 0 });
            let (trunk, (hidden, head)) =
                (format!("critic{twin}"), with_head(self.sequence(&from, Some(1))?));
            let heads =
                vec![(format!("{trunk}.head"), head.times(source.reward_scale.unwrap_or(1.0)))];
            let hidden =
                json!(self.trunk((&trunk, "critic.features_extractor"), width, hidden, heads)?);
            if twin > 0 && keys["model.critic.hidden"] != hidden {
                return Err(Error::input("its two critics have different layers"));
            }
            keys["model.critic.hidden"] = hidden;
        }
        for (key, value) in
            [("layer_norm", json!(false)), ("atoms", json!(1)), ("action_scale", json!(1))]
        {
            keys[format!("model.critic.{key}")] = value;
        }
        Ok(keys)
    }

    fn actor_critic(&mut self, source: &Source) -> Result<Value> {
        let (width, mut keys) =
            (source.actions.distribution().width(), json!({"normalize.actions": false}));
        let head = match source.actions {
            ActionSpace::Continuous { .. } => {
                let log_std = self.log_std("log_std", width)?;
                self.converted.initial.insert("policy.log_std".into(), log_std);
                keys["model.squash"] = (source.kwargs["squash_output"] == true).into();
                self.head("action_net", width)?
            }
            // Each switch is a choice between 0 and its logit.
            ActionSpace::MultiBinary(_) => {
                let Linear { rows, biases } = self.head("action_net", width)?;
                let pair = |(row, bias): (Vec<f32>, f32)| {
                    Linear::constant(row.len(), vec![0.0])
                        .and(Linear { rows: vec![row], biases: vec![bias] })
                };
                rows.into_iter().zip(biases).map(pair).fold(Linear::default(), Linear::and)
            }
            choices => self.head("action_net", choices.distribution().outputs())?,
        };
        let (head, value) =
            (("policy.head".into(), head), ("value.head".into(), self.head("value_net", 1)?));
        let [policy, critic] = ["policy_net", "value_net"]
            .map(|name| self.sequence(&format!("mlp_extractor.{name}"), None));
        let (policy, critic) = (policy?, critic?);
        if self.has("mlp_extractor.shared_net.") {
            return Err(Error::input(
                "its policy and value share dense layers, as only versions before 1.8 allowed",
            ));
        }
        // Before version 1.7, there was only the one.
        let [own, critics] = ["pi_features_extractor", "vf_features_extractor"]
            .map(|name| if self.has(name) { name } else { "features_extractor" });
        let is_shared = policy.is_empty()
            && critic.is_empty()
            && source.kwargs["share_features_extractor"] != false;
        if is_shared {
            keys["model.hidden"] =
                self.trunk(("shared", own), 0, policy, vec![head, value])?.into();
        } else {
            keys["model.hidden"] = self.trunk(("policy", own), 0, policy, vec![head])?.into();
            keys["model.critic.hidden"] =
                self.trunk(("value", critics), 0, critic, vec![value])?.into();
        }
        (keys["model.shared"], keys["normalize.rewards"]) =
            (is_shared.into(), source.reward_scale.is_some().into());
        Ok(keys)
    }

    /// One for each of so many numbers of an action.
    fn log_std(&self, name: &str, width: usize) -> Result<Vec<f32>> {
        let tensor = self.tensor(name, |shape| {
            shape == [width] || matches!(*shape, [_, side] if side == width || side == 1)
        })?;
        let [_, columns] = tensor.shape[..] else { return Ok(tensor.values.clone()) };
        let of_gsde = |action: usize| {
            let variances = tensor
                .values
                .iter()
                .skip(action % columns)
                .step_by(columns)
                .map(|log| (2.0 * log).exp());
            (USUAL_ACTIVATION * variances.sum::<f32>().sqrt()).ln()
        };
        Ok((0..width).map(of_gsde).collect())
    }

    /// SAC's means and then its deviations; and its temperature.
    fn soft_head(&mut self, source: &Source, width: usize) -> Result<Linear> {
        let fixed = self
            .tensors
            .get("ent_coef_tensor")
            .and_then(|tensor| Some(tensor.values.first()?.ln()));
        if let Some(log) = self
            .tensors
            .get("log_ent_coef")
            .and_then(|tensor| tensor.values.first().copied())
            .or(fixed)
        {
            let log = log + source.reward_scale.unwrap_or(1.0).ln();
            self.converted.initial.insert("temperature.log".into(), vec![log]);
        }
        let means =
            self.head(if self.has("actor.mu.0.") { "actor.mu.0" } else { "actor.mu" }, width)?;
        let mut deviations = match self.has("actor.log_std.") {
            true => self.head("actor.log_std", width)?,
            false => Linear::constant(means.inputs(), self.log_std("actor.log_std", width)?),
        };
        // A deviation here is twice a sigmoid, which for small ones is twice an exponential.
        deviations.biases.iter_mut().for_each(|bias| *bias -= LN_2);
        Ok(means.and(deviations))
    }
}

fn with_head(mut layers: Vec<Linear>) -> (Vec<Linear>, Linear) {
    let head = layers.pop().expect("a head was asked for");
    (layers, head)
}
