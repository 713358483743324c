//! A trained policy: all that it takes to turn raw observations into actions.

use super::Architecture;
use crate::digest::sha256;
use crate::ppo::normalizer::Normalizer;

#[derive(Clone, Debug)]
pub(crate) struct Policy {
    pub architecture: Architecture,
    /// Flat, as the architecture lays them out.
    pub weights: Vec<f32>,
    /// None for images, and with `normalize.observations` off.
    pub normalizer: Option<Normalizer>,
}

impl Policy {
    /// The SHA-256 of the weights as little-endian f32, in hexadecimal.
    pub fn weights_sha256(&self) -> String {
        sha256(&crate::math::packed::to_bytes(&self.weights))
    }
}
