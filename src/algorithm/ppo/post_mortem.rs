//! The batch that a worker failed on, as a file to look into.

use safetensors::Dtype;

use super::rollout::Rollout;
use crate::Result;
use crate::env::Observations;
use crate::env::batch::Stepped;
use crate::math::packed;
use crate::run::checkpoint::{Tensor, safetensors};

/// The round's samples so far as `[steps, envs, numbers]`, and the last step's raw observations.
pub(super) fn batch(rollout: &Rollout, stepped: &Stepped) -> Result<Vec<u8>> {
    let envs = rollout.envs;
    let shape =
        |samples: usize, numbers: usize| vec![samples / envs, envs, numbers / samples.max(1)];
    let floats = |name: &str, samples: usize, values: &[f32]| -> Tensor {
        (name.into(), Dtype::F32, shape(samples, values.len()), packed::to_bytes(values))
    };
    let rows = |name: &str, samples: usize, rows: &Observations| match rows {
        Observations::Floats(values) => floats(name, samples, values),
        Observations::Bytes(bytes) => {
            (name.into(), Dtype::U8, shape(samples, bytes.len()), bytes.clone())
        }
    };
    let mut tensors = vec![
        rows("observations", rollout.samples(), &rollout.observations),
        floats("actions", rollout.samples(), &rollout.actions),
        rows("last_observations", envs, &stepped.observations),
        rows("last_final_observations", envs, &stepped.finals),
    ];
    for (name, values) in [
        ("log_probs", &rollout.log_probs),
        ("rewards", &rollout.rewards),
        ("values", &rollout.values),
        ("advantages", &rollout.advantages),
        ("returns", &rollout.returns),
    ] {
        tensors.extend((!values.is_empty()).then(|| floats(name, values.len(), values)));
    }
    safetensors(&tensors, [("format".into(), "1".into())].into())
}
