//! The samples that a run failed on, as a safetensors file.

use safetensors::Dtype;

use crate::Result;
use crate::env::Observations;
use crate::env::vec_env::Stepped;
use crate::math::packed;
use crate::run::checkpoint::{Tensor, safetensors};

/// Its tensors are `[samples, numbers]`, unless they are of steps.
#[derive(Default)]
pub(super) struct PostMortem {
    envs: Option<usize>,
    tensors: Vec<Tensor>,
}

impl PostMortem {
    /// For `[steps, envs, numbers]`. It starts with the raw observations of the last step.
    pub fn of_steps(last: &Stepped) -> Self {
        let envs = last.rewards.len();
        let mut file = Self { envs: Some(envs), tensors: vec![] };
        file.observations("last_observations", envs, &last.observations);
        file.observations("last_final_observations", envs, &last.finals);
        file
    }

    fn shape(&self, samples: usize, numbers: usize) -> Vec<usize> {
        let each = numbers / samples.max(1);
        self.envs.map_or(vec![samples, each], |envs| vec![samples / envs, envs, each])
    }

    pub fn floats(&mut self, name: &str, samples: usize, values: &[f32]) {
        let shape = self.shape(samples, values.len());
        self.tensors.push((name.into(), Dtype::F32, shape, packed::to_bytes(values)));
    }

    pub fn observations(&mut self, name: &str, samples: usize, rows: &Observations) {
        match rows {
            Observations::Floats(values) => self.floats(name, samples, values),
            Observations::Bytes(bytes) => {
                let shape = self.shape(samples, bytes.len());
                self.tensors.push((name.into(), Dtype::U8, shape, bytes.clone()));
            }
        }
    }

    pub fn finish(&self) -> Result<Vec<u8>> {
        safetensors(&self.tensors, [("format".into(), "1".into())].into())
    }
}
