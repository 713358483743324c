//! Every operation written naively in f64, straight from its definition, one row at a time.

use std::collections::HashMap;

use super::executor::{Feed, Field, Rows};
use super::graph::op::{Id, Layer, LayerKind, Node, Op, Shape, needed_for};
use super::graph::places::{Picks, Reduction, Transposed, places};
use super::graph::{Network, PixelScale, Program};
use crate::env::Image;

pub(crate) fn widened<T: Copy + Into<f64>>(values: &[T]) -> Vec<f64> {
    values.iter().map(|&x| x.into()).collect()
}

#[derive(Clone)]
pub(crate) struct Reference<'a> {
    pub networks: &'a [Network],
    pub weights: Vec<Vec<f64>>,
    pub pixel_scales: &'a [PixelScale],
    pub program: &'a Program,
    pub feed: &'a Feed<'a>,
}

/// For each row of a run, the value of each node.
pub(crate) struct Values(Vec<Vec<Vec<f64>>>);

impl Values {
    /// Row by row.
    pub fn of(&self, id: Id) -> Vec<f64> {
        self.0.iter().flat_map(|row| &row[id]).copied().collect()
    }

    pub fn sum(&self, id: Id) -> f64 {
        self.of(id).iter().sum()
    }
}

/// Each LSTM's hidden and cell state.
type States = HashMap<Id, [Vec<f64>; 2]>;

impl Reference<'_> {
    /// Whatever passes no gradient keeps its value from `frozen`, as finite differences need.
    pub fn values(&self, frozen: Option<&Values>) -> Values {
        let sequences: Vec<Vec<usize>> = match &self.feed.rows {
            Rows::Range(range) => range.clone().map(|row| vec![row]).collect(),
            Rows::Chosen(rows) => rows.iter().map(|&row| vec![row as usize]).collect(),
            Rows::Sequences { rows, parts } => parts
                .iter()
                .map(|part| rows[part.clone()].iter().map(|&row| row as usize).collect())
                .collect(),
        };
        let Program { nodes, loss, .. } = self.program;
        let (needed, mut all) = (needed_for(nodes, self.program.results().chain(*loss)), vec![]);
        for sequence in sequences {
            let mut states = States::new();
            for row in sequence {
                let mut values = vec![vec![]; nodes.len()];
                for &id in &needed {
                    values[id] = match (&nodes[id].op, frozen) {
                        (Op::Detach | Op::Sort | Op::LstmCell, Some(frozen)) => {
                            frozen.0[all.len()][id].clone()
                        }
                        _ => self.value(id, row, &values, &mut states),
                    };
                }
                all.push(values);
            }
        }
        Values(all)
    }

    fn value(&self, id: Id, row: usize, values: &[Vec<f64>], states: &mut States) -> Vec<f64> {
        let node @ Node { op, inputs, .. } = &self.program.nodes[id];
        let (x, width) =
            (Vec::from_iter(inputs.iter().map(|&input| &values[input][..])), node.width());
        let at = |operand: usize, column: usize| x[operand][column % x[operand].len()];
        let each = |rule: &dyn Fn(usize) -> f64| (0..width).map(rule).collect();
        match *op {
            Op::Input(field) => each(&|column| self.element(field, row * width + column)),
            // Its value is its field, and where it starts in that.
            Op::Observation { field, count } => {
                let index = row * count + x.first().map_or(0, |pick| pick[0] as usize);
                vec![field as f64, (index * self.networks[0].frame_stack.width()) as f64]
            }
            Op::Numbers => each(&|column| match self.feed.fields[x[0][0] as usize] {
                Field::Bytes(bytes) => self.networks[0]
                    .frame_stack
                    .number_in(&bytes[x[0][1] as usize..], column)
                    .into(),
                _ => self.element(x[0][0] as usize, x[0][1] as usize + column),
            }),
            Op::Pixels(image) => {
                each(&|column| self.pixel((x[0][0] as usize, x[0][1] as usize), image, column))
            }
            Op::Constant(ref bits) => each(&|column| f32::from_bits(bits[column]).into()),
            Op::Scalar(index) => vec![self.feed.scalars[index].into()],
            Op::Layer(layer) => self.layer(id, layer, &x, states),
            Op::LstmCell => states[&inputs[0]][1].clone(),
            Op::Unary(unary) => each(&|column| unary.apply(x[0][column])),
            Op::Binary(binary) => each(&|column| binary.apply(at(0, column), at(1, column))),
            Op::Select => each(&|column| at(if at(0, column) != 0.0 { 1 } else { 2 }, column)),
            Op::Slice(start) => x[0][start..start + width].to_vec(),
            Op::Concat | Op::Detach => x.concat(),
            Op::Repeat(times) => each(&|column| x[0][column / times]),
            Op::Sum(run) => x[0].chunks(run).map(|run| run.iter().sum()).collect(),
            Op::LogSoftmax(run) => each(&|column| {
                let others = x[0][column / run * run..][..run].iter();
                let largest = others.clone().copied().fold(f64::MIN, f64::max);
                x[0][column]
                    - largest
                    - others.map(|logit| (logit - largest).exp()).sum::<f64>().ln()
            }),
            Op::Sort => {
                let mut sorted = x[0].to_vec();
                sorted.sort_by(f64::total_cmp);
                sorted
            }
            Op::ArgMax => {
                vec![(0..x[0].len()).fold(0, |best, i| if x[0][i] > x[0][best] { i } else { best })
                    as f64]
            }
            Op::Take(_) | Op::Reduce(..) | Op::Pool(..) | Op::Softmax | Op::Product { .. } => {
                by_channel(&over_places(node, &self.by_place(node, &x)), node.shape)
            }
            _ => unreachable!("it only goes forward"),
        }
    }

    /// The values `x` of a node's inputs in that order, each with its shape.
    fn by_place(&self, node: &Node, x: &[&[f64]]) -> Vec<(Vec<f64>, Shape)> {
        let shapes = node.inputs.iter().map(|&input| self.program.nodes[input].shape);
        x.iter().zip(shapes).map(|(x, shape)| (transposed(x, shape[0]), shape)).collect()
    }

    fn element(&self, field: usize, index: usize) -> f64 {
        match self.feed.fields[field] {
            Field::Floats(values) => values[index].into(),
            Field::Flags(flags) => flags[index].into(),
            Field::Bytes(bytes) => bytes[index].into(),
        }
    }

    /// Of the frame stack that starts there. `index` counts by channel, row and column.
    fn pixel(&self, (field, first): (usize, usize), image: usize, index: usize) -> f64 {
        let frame_stack = &self.networks[0].frame_stack;
        let Image { start, frames: stacked, height, width, channels, channels_first } =
            frame_stack.images[image];
        let (area, PixelScale { channels: scales, clip }) =
            (height * width, &self.pixel_scales[image]);
        let (frame, channel, place) =
            (index / area / channels, index / area % channels, index % area);
        let within =
            if channels_first { channel * area + place } else { place * channels + channel };
        let frame =
            frame / stacked * frame_stack.space.size() + start + frame % stacked * channels * area;
        let ((mean, scale), clip) = (scales[channel], f64::from(*clip));
        ((self.element(field, first + frame + within) - f64::from(mean)) * f64::from(scale))
            .clamp(-clip, clip)
    }

    fn layer(&self, id: Id, layer: Layer, x: &[&[f64]], states: &mut States) -> Vec<f64> {
        let (node, tensors) =
            (&self.program.nodes[id], &self.networks[layer.network].tensors[layer.tensor..]);
        let tensor = |index: usize| &self.weights[layer.network][tensors[index].range.clone()];
        let each_place = |rule: &dyn Fn(&[f64]) -> Vec<f64>| {
            let (x, shape) = &self.by_place(node, x)[0];
            by_channel(&Vec::from_iter(x.chunks(shape[0]).flat_map(rule)), node.shape)
        };
        match layer.kind {
            LayerKind::Parameter => tensor(0).to_vec(),
            LayerKind::Linear if !node.is_image() => {
                add_product(tensor(1).to_vec(), x[0], tensor(0))
            }
            LayerKind::Linear => each_place(&|x| add_product(tensor(1).to_vec(), x, tensor(0))),
            LayerKind::Convolution(window) => {
                let (input, [_, rows, columns]) =
                    (self.program.nodes[node.inputs[0]].shape, node.shape);
                let (area, weight) = (window.kernel[0] * window.kernel[1], tensor(0));
                let output = |index: usize| {
                    let (filter, mut sum) = (index / rows / columns, 0.0);
                    for (tap, place) in
                        window.taps(input, [index / columns % rows, index % columns])
                    {
                        for channel in 0..input[0] {
                            sum += weight[(filter * input[0] + channel) * area + tap]
                                * x[0][channel * places(input) + place];
                        }
                    }
                    tensor(1)[filter] + sum
                };
                (0..node.width()).map(output).collect()
            }
            LayerKind::Norm { epsilon, is_centred } => each_place(&|x| {
                let count = x.len() as f64;
                let mean = if is_centred { x.iter().sum::<f64>() / count } else { 0.0 };
                let variance = x.iter().map(|x| (x - mean).powi(2)).sum::<f64>() / count;
                let deviation = (variance + f64::from(f32::from_bits(epsilon))).sqrt();
                (0..x.len())
                    .map(|i| tensor(0)[i] * (x[i] - mean) / deviation + tensor(1)[i])
                    .collect()
            }),
            LayerKind::Embedding => {
                let row = |&index: &f64| {
                    let found = tensor(0).chunks(node.shape[0]).nth(index as usize);
                    found.filter(|_| index >= 0.0).map_or(vec![f64::NAN; node.shape[0]], Vec::from)
                };
                by_channel(&Vec::from_iter(x[0].iter().flat_map(row)), node.shape)
            }
            LayerKind::Lstm => {
                let (units, state) = (
                    node.width(),
                    states.entry(id).or_insert_with(|| [x[1].to_vec(), x[2].to_vec()]),
                );
                if x[3][0] != 0.0 {
                    state.iter_mut().for_each(|half| half.fill(0.0));
                }
                let ([hidden, cell], gates) =
                    (&mut state.clone(), add_product(x[0].to_vec(), &state[0], tensor(0)));
                for unit in 0..units {
                    let gate = |index: usize| 1.0 / (1.0 + (-gates[index * units + unit]).exp());
                    cell[unit] = gate(1) * cell[unit] + gate(0) * gates[2 * units + unit].tanh();
                    hidden[unit] = gate(3) * cell[unit].tanh();
                }
                *state = [hidden.clone(), cell.clone()];
                hidden.clone()
            }
        }
    }
}

fn add_product(mut sums: Vec<f64>, x: &[f64], matrix: &[f64]) -> Vec<f64> {
    for (x, row) in x.iter().zip(matrix.chunks(sums.len())) {
        sums.iter_mut().zip(row).for_each(|(sum, weight)| *sum += x * weight);
    }
    sums
}

/// Of a matrix with so many `rows`.
fn transposed(values: &[f64], rows: usize) -> Vec<f64> {
    let columns = values.len() / rows;
    (0..values.len()).map(|index| values[index % rows * columns + index / rows]).collect()
}

/// Of values that are by place.
fn by_channel(values: &[f64], shape: Shape) -> Vec<f64> {
    transposed(values, places(shape))
}

/// An operation that counts by place, as its inputs and its result do here.
fn over_places(node @ &Node { shape, .. }: &Node, inputs: &[(Vec<f64>, Shape)]) -> Vec<f64> {
    let ((x, input), all) = (&inputs[0], 0..node.width());
    let reduced = |reduction, values: Vec<f64>| match reduction {
        Reduction::Sum => values.into_iter().sum(),
        Reduction::Max => values.into_iter().fold(f64::NEG_INFINITY, f64::max),
    };
    match node.op {
        Op::Take(ref picks) => picks.indices().into_iter().map(|index| x[index]).collect(),
        Op::Reduce(reduction, ref sides) => {
            let mut groups = vec![vec![]; node.width()];
            x.iter()
                .zip(Picks::of_reduction(sides).indices())
                .for_each(|(&x, to)| groups[to].push(x));
            groups.into_iter().map(|group| reduced(reduction, group)).collect()
        }
        Op::Pool(reduction, window) => Vec::from_iter(all.map(|index| {
            let (place, channel) = (index / shape[0], index % shape[0]);
            let taps = window.taps(*input, [place / shape[2], place % shape[2]]);
            reduced(reduction, taps.map(|(_, place)| x[place * shape[0] + channel]).collect())
        })),
        Op::Softmax => Vec::from_iter(all.map(|index| {
            let others = &x[index / shape[0] * shape[0]..][..shape[0]];
            let largest = others.iter().copied().fold(f64::MIN, f64::max);
            let total: f64 = others.iter().map(|logit| (logit - largest).exp()).sum();
            (x[index] - largest).exp() / total.max(1.0)
        })),
        Op::Product { count, transposed: which } => {
            let matrices = |factor: usize, flipped_by: Transposed| {
                let (values, shape) = &inputs[factor];
                let rows = if which == flipped_by { places(*shape) / count } else { 1 };
                values.chunks(values.len() / count).map(move |matrix| transposed(matrix, rows))
            };
            let mut products = vec![];
            for (a, b) in matrices(0, Transposed::First).zip(matrices(1, Transposed::Second)) {
                let rows = a.chunks(b.len() / shape[0]);
                products.extend(rows.flat_map(|row| add_product(vec![0.0; shape[0]], row, &b)));
            }
            products
        }
        _ => unreachable!("it counts by channel"),
    }
}
