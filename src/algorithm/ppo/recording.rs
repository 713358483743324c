//! The LSTMs' states during a rollout, which its sequences are learnt from.

use crate::nn::Architecture;

pub(super) struct Recording {
    /// Before each step, and after the last. Each is as [`Network::memory`](crate::nn::Network::memory).
    steps: Vec<Vec<f32>>,
    /// A hidden and a cell state for each trunk.
    parts: usize,
    units: usize,
}

impl Recording {
    pub fn new(architecture: &Architecture, units: usize) -> Self {
        Self { steps: vec![], parts: 2 * architecture.trunks().len(), units }
    }

    pub fn clear(&mut self) {
        self.steps.clear();
    }

    pub fn push(&mut self, states: Vec<f32>) {
        self.steps.push(states);
    }

    /// The states that these samples began with, as [`Memory`](crate::nn::Memory) has them.
    pub fn before(&self, samples: impl Iterator<Item = usize> + Clone) -> Vec<f32> {
        let (envs, mut states) = (self.steps[0].len() / self.parts / self.units, vec![]);
        for part in 0..self.parts {
            for sample in samples.clone() {
                let step = &self.steps[sample / envs];
                states.extend(&step[(part * envs + sample % envs) * self.units..][..self.units]);
            }
        }
        states
    }
}
