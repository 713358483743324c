//! Plain data that acts: a graph, its weights, a normaliser and a rule for actions. Evaluation and export
//! need nothing else.

mod actor;
pub(crate) mod c;
mod explorer;
mod fit;
mod input;
mod model;
pub(crate) mod normalizer;
pub(crate) mod onnx;
pub(crate) mod predictor;
mod rule;
mod runner;
mod traced;
mod trunk;
mod visible;

use std::sync::Arc;

pub(crate) use actor::{Actor, ActorState, Held, all_finite, inspect, swap_axes};
pub(crate) use explorer::Explorer;
pub(crate) use fit::{check_fit, mismatch, sides};
pub(crate) use model::{Model, squash};
pub(crate) use normalizer::Normalizer;
pub(crate) use rule::{ActionRule, Deviation};
pub(crate) use runner::Runner;
pub(crate) use traced::{Traced, check_call};
pub(crate) use trunk::{
    MEMORY, MODULE, OBSERVATION, RESULT, STARTS, Trunk, VALUE_MEMORY, new_graph,
};
pub(crate) use visible::{Visible, check_visible};

use crate::Result;
use crate::config::Config;
use crate::digest::sha256;
use crate::math::packed;
use crate::nn::Placement;

#[derive(Clone, Debug)]
pub(crate) struct Policy {
    pub model: Arc<Model>,
    /// Flat, in the order of its network's tensors.
    pub weights: Vec<f32>,
    /// None with `normalize.observations` off.
    pub normalizer: Option<Normalizer>,
}

impl Policy {
    /// Before any learning.
    pub fn initial(model: Arc<Model>, config: &Config) -> Self {
        Self {
            weights: model.traced.initial_weights(&model.network, config.seed),
            normalizer: model.traced.normalizer(config, &model.spec),
            model,
        }
    }

    /// Says what is wrong with one that has been read.
    pub fn check(&self) -> Result<(), String> {
        self.model.check()?;
        let fits =
            self.normalizer.as_ref().is_none_or(|normalizer| normalizer.fits(&self.model.spec));
        if fits { Ok(()) } else { Err("its normaliser does not fit its observations".into()) }
    }

    /// Ready to act, without values.
    pub fn runner(&self, placement: Placement) -> Result<Runner> {
        let mut runner = Runner::new(&self.model, placement, false)?;
        runner.load(&self.weights, self.normalizer.as_ref(), &self.model.spec)?;
        Ok(runner)
    }

    /// The SHA-256 of the weights as little-endian f32, in hexadecimal.
    pub fn weights_sha256(&self) -> String {
        sha256(&packed::to_bytes(&self.weights))
    }
}
