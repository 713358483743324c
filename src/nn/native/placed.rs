//! Gives each layer of some networks a kernel, and a place among its network's padded weights.

use std::collections::HashMap;

use super::buffer::{Shape, padded, stride};
use super::convolution::Convolution;
use super::engines::Engines;
use super::layout::Layout;
use super::linear::{Linear, MOST_DIRECT};
use super::norm::Norm;
use crate::nn::graph::Network;
use crate::nn::graph::op::{Id, Layer, LayerKind, Node, Op};

/// A last layer of up to this many outputs is a [head](Kernel::Head).
const WIDEST_HEAD: usize = 32;

#[derive(Clone, Copy)]
pub(super) struct PlacedLayer {
    pub network: usize,
    /// Offsets into its network's weights. A norm's shifts follow its gains.
    pub weight: usize,
    pub bias: Option<usize>,
    pub kernel: Kernel,
}

/// An index is one into [`Kernels`].
#[derive(Clone, Copy)]
pub(super) enum Kernel {
    Parameter,
    /// A narrow linear layer, whose weights have a row for each output.
    Head {
        inputs: usize,
        width: usize,
    },
    /// Only a `padded` one has the rows that it takes to pass a whole gradient down. The outputs of
    /// one that gives an LSTM's `gates` are four parts, each padded by itself.
    Linear {
        index: usize,
        padded: bool,
        gates: bool,
    },
    Convolution(usize),
    Norm(usize),
}

/// These keep copies of weights in other orders, so each thread has its own.
#[derive(Clone, Default)]
pub(super) struct Kernels {
    pub linears: Vec<Linear>,
    pub convolutions: Vec<Convolution>,
    pub norms: Vec<Norm>,
}

#[derive(Default)]
pub(super) struct Placed {
    pub layers: HashMap<Layer, PlacedLayer>,
    pub kernels: Kernels,
    /// One for each network.
    pub layouts: Vec<Layout>,
}

impl Placed {
    pub fn new(networks: &[&Network], engines: Engines) -> Self {
        let mut placed = Self::default();
        for (index, network) in networks.iter().enumerate() {
            let (mut layout, around) = (Layout::default(), Surroundings::of(&network.nodes));
            for (id, node) in network.nodes.iter().enumerate() {
                let Some(layer) = node.layer() else { continue };
                let kernels = &mut placed.kernels;
                let mut placer = Placer { network, layout: &mut layout, kernels, engines };
                let (weight, bias, kernel) = placer.place(id, layer, &around[id]);
                let place = PlacedLayer { network: index, weight, bias, kernel };
                placed.layers.insert(Layer { network: index, ..layer }, place);
            }
            placed.layouts.push(layout);
        }
        placed
    }

    /// Whether a wide layer is in bf16, with no convolution beside it.
    pub fn is_wide_bf16(&self, engines: Engines) -> bool {
        let is_wide = |linear: &Linear| linear.shape.rows * linear.shape.width > MOST_DIRECT;
        let Kernels { linears, convolutions, .. } = &self.kernels;
        engines.halved.is_some() && convolutions.is_empty() && linears.iter().any(is_wide)
    }
}

/// What comes before and after a node.
#[derive(Clone, Default)]
struct Surroundings {
    follows_layer: bool,
    feeds_layer: bool,
    feeds_gates: bool,
}

impl Surroundings {
    fn of(nodes: &[Node]) -> Vec<Self> {
        let mut around = vec![Self::default(); nodes.len()];
        for (id, node) in nodes.iter().enumerate() {
            let is_behind =
                |&input: &Id| around[input].follows_layer || nodes[input].layer().is_some();
            around[id].follows_layer = node.inputs.iter().any(is_behind);
        }
        for (id, node) in nodes.iter().enumerate().rev() {
            let feeds_layer = around[id].feeds_layer || node.layer().is_some();
            node.inputs.iter().for_each(|&input| around[input].feeds_layer |= feeds_layer);
            if node.is_layer(LayerKind::Lstm) {
                around[node.inputs[0]].feeds_gates = true;
            }
        }
        around
    }
}

struct Placer<'a> {
    network: &'a Network,
    layout: &'a mut Layout,
    kernels: &'a mut Kernels,
    engines: Engines,
}

impl Placer<'_> {
    /// Gives the offsets of its weight and its bias, and its kernel.
    fn place(
        &mut self,
        id: Id,
        layer: Layer,
        around: &Surroundings,
    ) -> (usize, Option<usize>, Kernel) {
        let Network { nodes, tensors, frame_stack, .. } = self.network;
        let (node, tensors) = (&nodes[id], &tensors[layer.tensor..]);
        let (width, input) = (node.width(), node.inputs.first().map(|&input| &nodes[input]));
        match (layer.kind, input) {
            (LayerKind::Parameter, _) | (_, None) => {
                (self.layout.add(&tensors[0]), None, Kernel::Parameter)
            }
            (LayerKind::LayerNorm, _) => {
                let [gain, shift] = [0, 1].map(|index| self.layout.add(&tensors[index]));
                self.kernels.norms.push(Norm::new(width));
                (gain, Some(shift), Kernel::Norm(self.kernels.norms.len() - 1))
            }
            (LayerKind::Convolution { kernel, stride }, Some(input)) => {
                let image = if let Op::Pixels(image) = input.op {
                    Some((frame_stack, image))
                } else {
                    None
                };
                let (shapes, engine) = ([input.shape, node.shape], self.engines.exact);
                let convolution =
                    Convolution::new(shapes, [kernel, stride], image, tensors, self.layout, engine);
                let (weight, bias) = (convolution.weight, convolution.bias);
                self.kernels.convolutions.push(convolution);
                (weight, Some(bias), Kernel::Convolution(self.kernels.convolutions.len() - 1))
            }
            (LayerKind::Lstm, _) => {
                let around =
                    Surroundings { follows_layer: true, feeds_layer: true, feeds_gates: true };
                let (weight, kernel) = self.matrix(layer.tensor, node, 4 * width, &around);
                (weight, None, kernel)
            }
            (LayerKind::Linear, Some(input))
                if !around.feeds_layer && width <= WIDEST_HEAD && !input.is_image() =>
            {
                let (inputs, step) = (input.width(), stride(input.width()));
                let weight = self.layout.reserve(width * step);
                self.layout.place(&tensors[0], weight, &[(inputs, 1), (width, step)]);
                (weight, Some(self.layout.add(&tensors[1])), Kernel::Head { inputs, width })
            }
            (LayerKind::Linear, Some(input)) => {
                let (weight, kernel) = self.matrix(layer.tensor, input, width, around);
                let parts = column_parts(width, around);
                let bias = self.layout.reserve(parts[0].0 * parts[0].1);
                self.layout.place(&tensors[1], bias, &parts);
                (weight, Some(bias), kernel)
            }
        }
    }

    /// This tensor, which has a row for each number of `input`.
    fn matrix(
        &mut self,
        tensor: usize,
        input: &Node,
        width: usize,
        around: &Surroundings,
    ) -> (usize, Kernel) {
        let ([channels, rows, columns], parts) = (input.shape, column_parts(width, around));
        let inputs = if input.is_image() { rows * columns * padded(channels) } else { channels };
        let shape = Shape { rows: inputs, width: (parts[0].0 - 1) * parts[0].1 + parts[1].0 };
        // Rows of zeros become the padding of the transpose.
        let reserved = if around.follows_layer { padded(inputs) } else { inputs };
        let (offset, step) = (self.layout.reserve(reserved * shape.stride()), shape.stride());
        let by_input = [(channels, step), (rows * columns, padded(channels) * step)];
        self.layout.place(&self.network.tensors[tensor], offset, &[by_input, parts].concat());
        // Outputs are never rounded to bf16.
        let engines =
            Engines { halved: self.engines.halved.filter(|_| around.feeds_layer), ..self.engines };
        let engine = engines.for_matrix(shape).or(input.is_image().then_some(engines.exact));
        let mut linear = Linear::new(shape, offset, engine);
        if !around.follows_layer {
            linear.skip_zeros();
        }
        self.kernels.linears.push(linear);
        let index = self.kernels.linears.len() - 1;
        (offset, Kernel::Linear { index, padded: around.follows_layer, gates: around.feeds_gates })
    }
}

/// The sides of a row of outputs, as [`Layout::place`] takes them.
fn column_parts(width: usize, around: &Surroundings) -> [(usize, usize); 2] {
    let parts = if around.feeds_gates { 4 } else { 1 };
    [(parts, padded(width / parts)), (width / parts, 1)]
}
