//! Plain data that acts: layers, weights, a normaliser and a rule for actions. Evaluation and export
//! need nothing else.

mod actor;
mod explorer;
mod fit;
mod model;
pub(crate) mod normalizer;
pub(crate) mod onnx;
pub(crate) mod predictor;
mod rule;
mod runner;
mod visible;

use std::sync::Arc;

pub(crate) use actor::{Act, Actor, ActorState, Held, all_finite};
pub(crate) use explorer::Explorer;
pub(crate) use fit::check_fit;
pub(crate) use model::{Model, add_trunk, squash};
pub(crate) use normalizer::Normalizer;
pub(crate) use rule::{ActionRule, Deviation};
pub(crate) use runner::Runner;
pub(crate) use visible::{Visible, check_visible};

use crate::Result;
use crate::config::Config;
use crate::digest::sha256;
use crate::math::packed;
use crate::nn::{Network, initial_weights};

#[derive(Clone, Debug)]
pub(crate) struct Policy {
    pub model: Arc<Model>,
    /// Flat, as the architecture lays them out.
    pub weights: Vec<f32>,
    /// None with `normalize.observations` off.
    pub normalizer: Option<Normalizer>,
}

impl Policy {
    /// Before any learning.
    pub fn initial(model: Arc<Model>, config: &Config) -> Self {
        Self {
            weights: initial_weights(&model.architecture, config.seed),
            normalizer: Normalizer::of(config, &model.spec),
            model,
        }
    }

    /// Gives a network its weights, and its way of reading pixels.
    pub fn load_into(&self, network: &mut dyn Network) -> Result<()> {
        network.set_weights(&self.weights)?;
        self.normalizer.iter().try_for_each(|own| own.tell(&self.model.spec, network))
    }

    /// The SHA-256 of the weights as little-endian f32, in hexadecimal.
    pub fn weights_sha256(&self) -> String {
        sha256(&packed::to_bytes(&self.weights))
    }
}
