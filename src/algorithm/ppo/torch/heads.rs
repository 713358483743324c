//! The network's heads, read on the device as the action rule and `model.value_scale` say.

use tch::{Device, Tensor};

use crate::nn::torch::transfer::upload;
use crate::nn::torch::{Graph, Result};
use crate::policy::{ActionRule, Deviation};

pub(super) struct Heads {
    /// For each continuous dimension: whether it is squashed, its centre and its radius.
    squash: Option<[Tensor; 3]>,
    deviation: Deviation,
    value_scale: f64,
}

impl Heads {
    pub fn new(rule: &ActionRule, value_scale: f64, device: Device) -> Result<Self> {
        let row = |values: &[f32]| upload(values, &[-1], device);
        let squash = rule.squashing().map(|(squashed, centres, radii)| {
            Result::Ok([upload(&squashed, &[-1], device)?, row(&centres)?, row(&radii)?])
        });
        Ok(Self { squash: squash.transpose()?, deviation: rule.deviation, value_scale })
    }

    /// The logits, or the means. With `std: state`, also the log deviations.
    pub fn policy(&self, graph: &Graph, features: &Tensor) -> Result<(Tensor, Option<Tensor>)> {
        let (mut means, mut log_stds) = (graph.head(0, features)?, None);
        if let Deviation::Sigmoid { log_max } = self.deviation {
            let halves = means.f_chunk(2, 1)?;
            log_stds = Some(halves[1].f_log_sigmoid()?.f_add_scalar(log_max)?);
            means = halves[0].shallow_clone();
        }
        if let Some([squashed, centre, radius]) = &self.squash {
            means = centre.f_addcmul(radius, &means.f_tanh()?)?.f_where_self(squashed, &means)?;
        }
        Ok((means, log_stds))
    }

    /// A column.
    pub fn values(&self, graph: &Graph, features: &Tensor) -> Result<Tensor> {
        let values = graph.head(1, features)?;
        if self.value_scale == 1.0 { Ok(values) } else { values.f_mul_scalar(self.value_scale) }
    }
}
