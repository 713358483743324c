//! The forward pass, as [`Architecture`] describes it.

use tch::{Kind, Tensor};

use super::Result;
use super::sequences::Timeline;
use super::transfer::upload;
use crate::backend::Architecture;
use crate::backend::architecture::{LAYER_NORM_EPSILON, NATURE_CNN};
use crate::config::{Activation, StdKind};
use crate::env::ObservationSpace;
use crate::math::distribution::Distribution;

/// A weight and a bias.
struct Layer(Tensor, Tensor);

impl Layer {
    fn linear(&self, input: &Tensor) -> Result<Tensor> {
        self.1.f_addmm(input, &self.0)
    }
}

struct Trunk {
    /// The convolutions, and the linear layer after them.
    cnn: Option<(Vec<Layer>, Layer)>,
    /// Each with its layer norm.
    hidden: Vec<(Layer, Option<Layer>)>,
    /// The input's part of the gates, and the recurrent weight.
    lstm: Option<(Layer, Tensor)>,
}

/// For each continuous dimension: whether it is squashed, its centre and its radius.
struct Squash(Tensor, Tensor, Tensor);

pub(super) struct Network {
    pub architecture: Architecture,
    /// What gradients are taken of, in the flat buffer's order. They share its memory.
    pub parameters: Vec<Tensor>,
    /// Present with `std: free`.
    pub log_std: Option<Tensor>,
    trunks: Vec<Trunk>,
    policy_head: Layer,
    value_head: Layer,
    squash: Option<Squash>,
}

impl Network {
    pub fn new(architecture: &Architecture, flat: &Tensor) -> Result<Self> {
        let mut parameters = vec![];
        for tensor in &architecture.tensors {
            let shape: Vec<i64> = tensor.shape.iter().map(|&side| side as i64).collect();
            let part = flat.f_narrow(0, tensor.range.start as i64, tensor.range.len() as i64)?;
            parameters.push(part.f_view(&shape[..])?.f_detach()?.f_set_requires_grad(true)?);
        }
        let find = |name: &str| {
            let index = architecture.tensors.iter().position(|tensor| tensor.name == name)?;
            Some(parameters[index].shallow_clone())
        };
        let layer = |name: &str| {
            Some(Layer(find(&format!("{name}.weight"))?, find(&format!("{name}.bias"))?))
        };
        let trunk = |trunk: &&str| {
            let numbered = |kind: &str, index: usize| layer(&format!("{trunk}.{kind}{index}"));
            let convolutions = (0..).map_while(|index| numbered("conv", index)).collect();
            Trunk {
                cnn: layer(&format!("{trunk}.features")).map(|features| (convolutions, features)),
                hidden: (0..)
                    .map_while(|index| Some((numbered("hidden", index)?, numbered("norm", index))))
                    .collect(),
                lstm: layer(&format!("{trunk}.lstm")).zip(find(&format!("{trunk}.lstm.recurrent"))),
            }
        };
        let head = |name| layer(name).expect("every architecture has both heads");
        Ok(Self {
            architecture: architecture.clone(),
            log_std: find("policy.log_std"),
            trunks: architecture.trunks().iter().map(trunk).collect(),
            policy_head: head("policy.head"),
            value_head: head("value.head"),
            squash: Squash::new(&architecture.squash(), flat.device())?,
            parameters,
        })
    }

    pub fn trunks(&self) -> usize {
        self.trunks.len()
    }

    /// Turns rows of image bytes into the CNN's input. Vectors need nothing, and give None.
    pub fn pixels(&self, rows: &Tensor) -> Result<Option<Tensor>> {
        let ObservationSpace::Image { height, width, channels, channels_first } =
            self.architecture.spec.observation
        else {
            return Ok(None);
        };
        let [frames, height, width, channels] =
            [self.architecture.context, height, width, channels].map(|n| n as i64);
        // Convolutions are quickest with the channels last in memory.
        let channels_last = match channels_first {
            true => {
                rows.f_view([-1, frames, channels, height, width])?.f_permute([0, 3, 4, 1, 2])?
            }
            false => {
                rows.f_view([-1, frames, height, width, channels])?.f_permute([0, 2, 3, 1, 4])?
            }
        };
        let bytes = channels_last.f_contiguous()?.f_view([-1, height, width, frames * channels])?;
        bytes.f_to_kind(Kind::Float)?.f_div_scalar_(255.0)?.f_permute([0, 3, 1, 2]).map(Some)
    }

    /// A trunk's output. With an LSTM it takes `memory`, and also gives the state at the end.
    pub fn features(
        &self,
        trunk: usize,
        input: &Tensor,
        memory: Option<(&Timeline, &Tensor)>,
    ) -> Result<(Tensor, Option<[Tensor; 2]>)> {
        let Trunk { cnn, hidden, lstm } = &self.trunks[trunk];
        let mut x = input.shallow_clone();
        if let Some((convolutions, features)) = cnn {
            for (Layer(weight, bias), (_, _, stride)) in convolutions.iter().zip(NATURE_CNN) {
                x = x
                    .f_conv2d(weight, Some(bias), [stride as i64; 2], [0; 2], [1; 2], 1)?
                    .f_relu_()?;
            }
            x = features.linear(&x.f_flatten(1, -1)?)?.f_relu_()?;
        }
        for ((layer, norm), &width) in hidden.iter().zip(&self.architecture.model.hidden) {
            x = layer.linear(&x)?;
            x = match self.architecture.model.activation {
                Activation::Tanh => x.f_tanh_(),
                Activation::Relu => x.f_relu_(),
                // libtorch's default slope is `LEAKY_SLOPE`.
                Activation::LeakyRelu => x.f_leaky_relu_(),
            }?;
            if let Some(Layer(gain, shift)) = norm {
                x = x.f_layer_norm(
                    [width as i64],
                    Some(gain),
                    Some(shift),
                    LAYER_NORM_EPSILON.into(),
                    false,
                )?;
            }
        }
        let Some(((gates, recurrent), (timeline, states))) = lstm.as_ref().zip(memory) else {
            return Ok((x, None));
        };
        let (outputs, last) =
            timeline.unroll(&gates.linear(&x)?, recurrent, &states.f_get(trunk as i64)?)?;
        Ok((outputs, Some(last)))
    }

    /// The logits, or the means. With `std: state`, also the log deviations.
    pub fn policy(&self, features: &Tensor) -> Result<(Tensor, Option<Tensor>)> {
        let Architecture { model, distribution, .. } = &self.architecture;
        let (mut means, mut log_stds) = (self.policy_head.linear(features)?, None);
        if let (Distribution::Gaussian(_), StdKind::State) = (distribution, model.std) {
            let halves = means.f_chunk(2, 1)?;
            log_stds = Some(halves[1].f_log_sigmoid()?.f_add_scalar((2.0 * model.init_std).ln())?);
            means = halves[0].shallow_clone();
        }
        if let Some(Squash(squashed, centre, radius)) = &self.squash {
            means = centre.f_addcmul(radius, &means.f_tanh()?)?.f_where_self(squashed, &means)?;
        }
        Ok((means, log_stds))
    }

    /// A column.
    pub fn values(&self, features: &Tensor) -> Result<Tensor> {
        let (values, scale) =
            (self.value_head.linear(features)?, self.architecture.model.value_scale);
        if scale == 1.0 { Ok(values) } else { values.f_mul_scalar(scale) }
    }
}

impl Squash {
    fn new(dimensions: &[Option<(f32, f32)>], device: tch::Device) -> Result<Option<Self>> {
        let squashed: Vec<bool> = dimensions.iter().map(Option::is_some).collect();
        if !squashed.contains(&true) {
            return Ok(None);
        }
        let (centres, radii): (Vec<f32>, Vec<f32>) =
            dimensions.iter().map(|d| d.unwrap_or_default()).unzip();
        let row = |values: &[f32]| upload(values, &[-1], device);
        Ok(Some(Self(upload(&squashed, &[-1], device)?, row(&centres)?, row(&radii)?)))
    }
}
