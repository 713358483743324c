//! Gives each layer of some networks a kernel, and a place among its network's padded weights.

use std::collections::HashMap;
use std::ops::Range;

use super::buffer::{Shape, padded, stride};
use super::convolution::Convolution;
use super::engines::Engines;
use super::layout::Layout;
use super::linear::{Linear, MOST_DIRECT};
use super::norm::Norm;
use super::pixels::Frames;
use crate::nn::graph::Network;
use crate::nn::graph::op::{self, Id, Layer, LayerKind, Node, Op};
use crate::nn::graph::places::places;

/// A last layer of up to this many outputs is a [head](Kernel::Head).
pub(super) const WIDEST_HEAD: usize = 32;

#[derive(Clone, Copy)]
pub(super) struct PlacedLayer {
    pub network: usize,
    /// Offsets into its network's weights. A norm's shifts follow its gains.
    pub weight: usize,
    pub bias: Option<usize>,
    pub kernel: Kernel,
    /// A linear layer or a norm takes so many rows for each sample.
    pub places: usize,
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
    /// Its table has so many rows, each padded.
    Embedding(usize),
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
    /// With the shape of its first input, since one layer may be applied to several.
    layers: HashMap<(Layer, Option<op::Shape>), PlacedLayer>,
    pub kernels: Kernels,
    /// One for each network.
    pub layouts: Vec<Layout>,
    /// Each frozen tensor's network, and where it lies in that.
    pub frozen: Vec<(usize, Range<usize>)>,
}

impl Placed {
    pub fn new(networks: &[&Network], engines: Engines) -> Self {
        let mut placed = Self::default();
        for (index, network) in networks.iter().enumerate() {
            let (mut layout, around) = (Layout::default(), Surroundings::of(&network.nodes));
            let (kernels, mut earlier) = (&mut placed.kernels, HashMap::new());
            let mut placer = Placer { network, layout: &mut layout, kernels, engines };
            for (id, node) in network.nodes.iter().enumerate() {
                let Some(layer) = node.layer() else { continue };
                let found =
                    placer.place(id, layer, &around[id], earlier.get(&layer.tensor).copied());
                let (weight, bias, kernel) = *earlier.entry(layer.tensor).insert_entry(found).get();
                let place = PlacedLayer {
                    network: index,
                    weight,
                    bias,
                    kernel,
                    places: places(node.shape),
                };
                placed.layers.insert(
                    (Layer { network: index, ..layer }, input_shape(&network.nodes, id)),
                    place,
                );
            }
            let frozen = network.tensors.iter().filter(|tensor| tensor.is_frozen);
            placed.frozen.extend(frozen.map(|tensor| (index, layout.span(tensor))));
            placed.layouts.push(layout);
        }
        placed
    }

    /// Of this node of a program.
    pub fn layer(&self, nodes: &[Node], id: Id) -> PlacedLayer {
        self.layers[&(nodes[id].layer().expect("it is a layer"), input_shape(nodes, id))]
    }

    /// Whether a wide layer is in bf16, with no convolution beside it.
    pub fn is_wide_bf16(&self, engines: Engines) -> bool {
        let is_wide = |linear: &Linear| linear.shape.rows * linear.shape.width > MOST_DIRECT;
        let Kernels { linears, convolutions, .. } = &self.kernels;
        engines.halved.is_some() && convolutions.is_empty() && linears.iter().any(is_wide)
    }
}

fn input_shape(nodes: &[Node], id: Id) -> Option<op::Shape> {
    nodes[id].inputs.first().map(|&input| nodes[input].shape)
}

/// What comes before and after a node.
#[derive(Clone, Default)]
struct Surroundings {
    follows_layer: bool,
    feeds_layer: bool,
    feeds_gates: bool,
    /// Whether another node has its weights.
    is_shared: bool,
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
        let mut uses = HashMap::new();
        nodes
            .iter()
            .filter_map(Node::layer)
            .for_each(|layer| *uses.entry(layer.tensor).or_insert(0) += 1);
        for (around, node) in around.iter_mut().zip(nodes) {
            around.is_shared = node.layer().is_some_and(|layer| uses[&layer.tensor] > 1);
            // These get the kernel that can do everything.
            if around.is_shared || node.is_image() {
                (around.follows_layer, around.feeds_layer) = (true, true);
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
    /// Gives the offsets of its weight and its bias, and its kernel. `earlier` is the same of
    /// a node that has its weights.
    fn place(
        &mut self,
        id: Id,
        layer: Layer,
        around: &Surroundings,
        earlier: Option<(usize, Option<usize>, Kernel)>,
    ) -> (usize, Option<usize>, Kernel) {
        let Network { nodes, tensors, frame_stack, .. } = self.network;
        let (node, tensors) = (&nodes[id], &tensors[layer.tensor..]);
        let (width, input) = (node.shape[0], node.inputs.first().map(|&input| &nodes[input]));
        match (layer.kind, input) {
            (LayerKind::Norm { epsilon, is_centred }, _) => {
                let mut add = |index: usize| self.layout.add(&tensors[index]);
                let (gain, shift) = earlier
                    .map_or_else(|| (add(0), Some(add(1))), |(gain, shift, _)| (gain, shift));
                self.kernels.norms.push(Norm::new(width, f32::from_bits(epsilon), is_centred));
                (gain, shift, Kernel::Norm(self.kernels.norms.len() - 1))
            }
            (LayerKind::Convolution(window), Some(input)) => {
                let frames = match input.op {
                    Op::Pixels(image) if !around.is_shared => Some(Frames::new(frame_stack, image)),
                    _ => None,
                };
                let mut kernel =
                    Convolution::new([input.shape, node.shape], window, frames, self.engines.exact);
                let known = earlier.and_then(|(weight, bias, _)| Some((weight, bias?)));
                let (weight, bias) = known.unwrap_or_else(|| kernel.place(tensors, self.layout));
                (kernel.weight, kernel.bias) = (weight, bias);
                self.kernels.convolutions.push(kernel);
                (weight, Some(bias), Kernel::Convolution(self.kernels.convolutions.len() - 1))
            }
            _ if let Some(earlier) = earlier => earlier,
            (LayerKind::Parameter, _) | (_, None) => {
                (self.layout.add(&tensors[0]), None, Kernel::Parameter)
            }
            (LayerKind::Embedding, _) => {
                let rows = tensors[0].shape[0];
                let table = self.layout.reserve(rows * padded(width));
                self.layout.place(&tensors[0], table, &[(rows, padded(width)), (width, 1)]);
                (table, None, Kernel::Embedding(rows))
            }
            (LayerKind::Lstm, _) => {
                let around = Surroundings {
                    follows_layer: true,
                    feeds_layer: true,
                    feeds_gates: true,
                    is_shared: false,
                };
                let (weight, kernel) = self.matrix(layer.tensor, node.shape, 4 * width, &around);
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
                let input = if node.is_image() { [input.shape[0], 1, 1] } else { input.shape };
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
        input @ [channels, rows, columns]: op::Shape,
        width: usize,
        around: &Surroundings,
    ) -> (usize, Kernel) {
        let (is_image, parts) = (places(input) > 1, column_parts(width, around));
        let inputs = if is_image { rows * columns * stride(channels) } else { channels };
        let shape = Shape { rows: inputs, width: (parts[0].0 - 1) * parts[0].1 + parts[1].0 };
        // Rows of zeros become the padding of the transpose.
        let reserved = if around.follows_layer { padded(inputs) } else { inputs };
        let (offset, step) = (self.layout.reserve(reserved * shape.stride()), shape.stride());
        let by_input = [(channels, step), (rows * columns, stride(channels) * step)];
        self.layout.place(&self.network.tensors[tensor], offset, &[by_input, parts].concat());
        // Outputs are never rounded to bf16.
        let engines =
            Engines { halved: self.engines.halved.filter(|_| around.feeds_layer), ..self.engines };
        let engine = engines.for_matrix(shape).or(is_image.then_some(engines.exact));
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
