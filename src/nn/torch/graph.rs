//! The forward pass, as [`Architecture`] describes it.

use tch::{Device, Kind, Tensor};

use super::Result;
use super::timeline::Timeline;
use super::transfer::upload;
use crate::config::Activation;
use crate::env::Image;
use crate::nn::architecture::LAYER_NORM_EPSILON;
use crate::nn::{Architecture, Layer, Operation, Reading};

/// A layer, and where its tensors start among the parameters.
type Placed = (Layer, usize);

pub(crate) struct Graph {
    pub architecture: Architecture,
    /// What gradients are taken of, in the flat buffer's order. They share its memory.
    pub parameters: Vec<Tensor>,
    /// Each one's layers and its heads.
    trunks: Vec<[Vec<Placed>; 2]>,
    /// For each layer, those that lead up to it.
    chains: Vec<Vec<Placed>>,
    constants: Vec<Placed>,
    /// For each image: each channel's mean and scale, and the clip.
    readings: Vec<(Tensor, Tensor, f64)>,
}

/// Rows of input, as the first layers read them.
pub(crate) struct Inputs {
    pub numbers: Tensor,
    images: Vec<Tensor>,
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
            let start = layer.tensors.first().map_or(0, |tensor| tensor.range.start);
            (layer.clone(), architecture.tensors().take_while(|t| t.range.start < start).count())
        };
        let chain = |top| architecture.chain(Some(top)).into_iter().map(place).collect();
        let trunks = architecture.trunks().into_iter();
        let trunks =
            trunks.map(|t| [t.layers, t.heads].map(|all| all.into_iter().map(place).collect()));
        let mut graph = Self {
            architecture: architecture.clone(),
            parameters,
            trunks: trunks.collect(),
            chains: (0..architecture.layers.len()).map(chain).collect(),
            constants: architecture.constants().map(place).collect(),
            readings: vec![],
        };
        graph.set_readings(&architecture.readings(), flat.device())?;
        Ok(graph)
    }

    pub fn set_readings(&mut self, readings: &[Reading], device: Device) -> Result<()> {
        let place = |Reading { channels, clip }: &Reading| {
            let (means, scales): (Vec<f32>, Vec<f32>) = channels.iter().copied().unzip();
            Ok((upload(&means, &[-1], device)?, upload(&scales, &[-1], device)?, f64::from(*clip)))
        };
        self.readings = readings.iter().map(place).collect::<Result<_>>()?;
        Ok(())
    }

    pub fn trunks(&self) -> usize {
        self.trunks.len()
    }

    /// Takes apart rows of floats or of bytes.
    pub fn inputs(&self, rows: &Tensor) -> Result<Inputs> {
        let Architecture { input, frames, extra, images, .. } = &self.architecture;
        if !input.has_pixels() {
            return Ok(Inputs { numbers: rows.shallow_clone(), images: vec![] });
        }
        let [frames, size, numbers, extra] =
            [*frames, input.size(), 4 * input.numbers(), 4 * extra].map(|n| n as i64);
        let window = rows.f_narrow(1, 0, frames * size)?.f_unflatten(1, [frames, size])?;
        let pixels = |(image, (mean, scale, clip)): (&Image, &(Tensor, Tensor, f64))| {
            let own = window.f_narrow(2, image.start as i64, image.size() as i64)?;
            let [stacked, height, width, channels] =
                [image.frames, image.height, image.width, image.channels].map(|n| n as i64);
            // Convolutions are quickest with the channels last in memory.
            let (shape, order) = match image.channels_first {
                true => ([stacked, channels, height, width], [0, 4, 5, 1, 2, 3]),
                false => ([stacked, height, width, channels], [0, 3, 4, 1, 2, 5]),
            };
            let bytes = own.f_unflatten(2, shape)?.f_permute(order)?.f_contiguous()?;
            let mut floats = bytes.f_to_kind(Kind::Float)?.f_sub_(mean)?.f_mul_(scale)?;
            let all = [-1, height, width, frames * stacked * channels];
            floats.f_clamp_(-clip, *clip)?.f_view(all)?.f_permute([0, 3, 1, 2])
        };
        let images = images.iter().zip(&self.readings).map(pixels).collect::<Result<_>>()?;
        if numbers + extra == 0 {
            return Ok(Inputs { numbers: rows.shallow_clone(), images });
        }
        let parts = [
            window.f_narrow(2, 0, numbers)?.f_flatten(1, 2)?,
            rows.f_narrow(1, frames * size, extra)?,
        ];
        Ok(Inputs { numbers: Tensor::f_cat(&parts, 1)?.f_view_dtype(Kind::Float)?, images })
    }

    /// A trunk's output. With an LSTM it takes `memory`, and also gives the state at the end.
    pub fn features(
        &self,
        trunk: usize,
        inputs: &Inputs,
        memory: Option<(&Timeline, &Tensor)>,
    ) -> Result<(Tensor, Option<[Tensor; 2]>)> {
        let states = memory.map(|(_, all)| all.f_get(trunk as i64)).transpose()?;
        self.run(
            &self.trunks[trunk][0],
            inputs,
            memory.map(|(timeline, _)| timeline).zip(states.as_ref()),
        )
    }

    fn run(
        &self,
        chain: &[Placed],
        inputs: &Inputs,
        memory: Option<(&Timeline, &Tensor)>,
    ) -> Result<(Tensor, Option<[Tensor; 2]>)> {
        let (mut x, mut last) = (inputs.numbers.shallow_clone(), None);
        for placed @ (layer, first) in chain {
            let [weight, bias] = [0, 1].map(|index| &self.parameters[first + index]);
            x = match layer.operation {
                Operation::Join { ref tops, ref numbers } => {
                    let tops =
                        tops.iter().map(|&top| Ok(self.run(&self.chains[top], inputs, None)?.0));
                    let numbers =
                        numbers.iter().map(|own| x.f_narrow(1, own.start as i64, own.len() as i64));
                    Tensor::f_cat(&tops.chain(numbers).collect::<Result<Vec<_>>>()?, 1)
                }
                Operation::Convolution { stride, image, .. } => {
                    let x = if layer.source.is_some() { &x } else { &inputs.images[image] };
                    x.f_conv2d(weight, Some(bias), [stride as i64; 2], [0; 2], [1; 2], 1)?.f_relu_()
                }
                Operation::Dense { activation, .. } => match (activation, self.linear(placed, &x)?)
                {
                    (Activation::Tanh, mut z) => z.f_tanh_(),
                    (Activation::Relu, mut z) => z.f_relu_(),
                    // libtorch's default slope is `LEAKY_SLOPE`.
                    (Activation::LeakyRelu, mut z) => z.f_leaky_relu_(),
                    (Activation::Elu, z) => z.f_elu(),
                    (Activation::Silu, z) => z.f_silu(),
                },
                Operation::Norm => {
                    let (width, epsilon) = ([layer.output[0] as i64], LAYER_NORM_EPSILON.into());
                    x.f_layer_norm(width, Some(weight), Some(bias), epsilon, false)
                }
                Operation::Lstm { .. } => {
                    let (timeline, states) = memory.expect("an LSTM is given its state");
                    let (gates, recurrent) =
                        (self.linear(placed, &x)?, &self.parameters[first + 2]);
                    let (all, state) = timeline.unroll(&gates, recurrent, states)?;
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
        match self.architecture.input.has_pixels() && x.dim() > 2 {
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
