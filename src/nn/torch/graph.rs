//! The forward pass, as [`Architecture`] describes it.

use tch::{Kind, Tensor};

use super::Result;
use super::sequences::Timeline;
use crate::config::Activation;
use crate::env::ObservationSpace;
use crate::nn::architecture::LAYER_NORM_EPSILON;
use crate::nn::{Architecture, Layer, Operation};

/// A layer, and where its tensors start among the parameters.
type Placed = (Layer, usize);

pub(crate) struct Graph {
    pub architecture: Architecture,
    /// What gradients are taken of, in the flat buffer's order. They share its memory.
    pub parameters: Vec<Tensor>,
    /// Each one's layers and its heads.
    trunks: Vec<[Vec<Placed>; 2]>,
    constants: Vec<Placed>,
}

impl Graph {
    pub fn new(architecture: &Architecture, flat: &Tensor) -> Result<Self> {
        let mut parameters = vec![];
        for tensor in architecture.tensors() {
            let shape: Vec<i64> = tensor.shape.iter().map(|&side| side as i64).collect();
            let part = flat.f_narrow(0, tensor.range.start as i64, tensor.range.len() as i64)?;
            parameters.push(part.f_view(&shape[..])?.f_detach()?.f_set_requires_grad(true)?);
        }
        let place = |layer: &Layer| {
            let start = layer.tensors[0].range.start;
            (layer.clone(), architecture.tensors().take_while(|t| t.range.start < start).count())
        };
        let trunks = architecture.trunks().into_iter();
        let trunks =
            trunks.map(|t| [t.layers, t.heads].map(|all| all.into_iter().map(place).collect()));
        Ok(Self {
            architecture: architecture.clone(),
            parameters,
            trunks: trunks.collect(),
            constants: architecture.constants().map(place).collect(),
        })
    }

    pub fn trunks(&self) -> usize {
        self.trunks.len()
    }

    /// Turns rows of image bytes into the CNN's input. Vectors need nothing, and give None.
    pub fn pixels(&self, rows: &Tensor) -> Result<Option<Tensor>> {
        let ObservationSpace::Image { height, width, channels, channels_first } =
            self.architecture.input
        else {
            return Ok(None);
        };
        let [frames, height, width, channels] =
            [self.architecture.frames, height, width, channels].map(|n| n as i64);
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
        let (mut x, mut last) = (input.shallow_clone(), None);
        for placed @ (layer, first) in &self.trunks[trunk][0] {
            let [weight, bias] = [0, 1].map(|index| &self.parameters[first + index]);
            x = match layer.operation {
                Operation::Convolution { stride, .. } => {
                    x.f_conv2d(weight, Some(bias), [stride as i64; 2], [0; 2], [1; 2], 1)?.f_relu_()
                }
                Operation::Dense { activation, .. } => match (activation, self.linear(placed, &x)?)
                {
                    (Activation::Tanh, mut z) => z.f_tanh_(),
                    (Activation::Relu, mut z) => z.f_relu_(),
                    // libtorch's default slope is `LEAKY_SLOPE`.
                    (Activation::LeakyRelu, mut z) => z.f_leaky_relu_(),
                },
                Operation::Norm => {
                    let (width, epsilon) = ([layer.output[0] as i64], LAYER_NORM_EPSILON.into());
                    x.f_layer_norm(width, Some(weight), Some(bias), epsilon, false)
                }
                Operation::Lstm { .. } => {
                    let (timeline, states) = memory.expect("an LSTM is given its state");
                    let (gates, recurrent) =
                        (self.linear(placed, &x)?, &self.parameters[first + 2]);
                    let (all, state) =
                        timeline.unroll(&gates, recurrent, &states.f_get(trunk as i64)?)?;
                    last = Some(state);
                    Ok(all)
                }
                Operation::Head { .. } | Operation::Constant { .. } => {
                    unreachable!("nothing reads outputs")
                }
            }?;
        }
        Ok((x, last))
    }

    fn linear(&self, (_, first): &Placed, x: &Tensor) -> Result<Tensor> {
        let [weight, bias] = [0, 1].map(|index| &self.parameters[first + index]);
        match self.architecture.input.is_image() && x.dim() > 2 {
            true => bias.f_addmm(&x.f_flatten(1, -1)?, weight),
            false => bias.f_addmm(x, weight),
        }
    }

    /// The outputs of one of the network's heads, given its trunk's `features`.
    pub fn head(&self, index: usize, features: &Tensor) -> Result<Tensor> {
        let mut heads = self.trunks.iter().flat_map(|[_, heads]| heads);
        self.linear(heads.nth(index).expect("it has that head"), features)
    }

    pub fn constant(&self, index: usize) -> Option<&Tensor> {
        self.constants.get(index).map(|(_, first)| &self.parameters[*first])
    }

    /// The outputs of these trunks' heads and of the constants, as `[columns, rows]`, and which
    /// columns they are.
    pub(super) fn outputs<'a>(
        &self,
        features: impl Iterator<Item = (usize, &'a Tensor)>,
    ) -> Result<(Vec<usize>, Tensor)> {
        let mut parts = vec![];
        for (trunk, features) in features {
            for head in &self.trunks[trunk][1] {
                parts.push((head.0.columns.clone(), self.linear(head, features)?));
            }
        }
        let rows = parts[0].1.size()[0];
        for (layer, first) in &self.constants {
            parts.push((
                layer.columns.clone(),
                self.parameters[*first].f_expand([rows, -1], false)?,
            ));
        }
        parts.sort_by_key(|(columns, _)| columns.start);
        let (columns, parts): (Vec<_>, Vec<_>) = parts.into_iter().unzip();
        Ok((columns.into_iter().flatten().collect(), Tensor::f_cat(&parts, 1)?.f_tr()?))
    }
}
