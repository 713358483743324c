//! Whether a network that has been read from outside is one that the backends can run.

use std::collections::{HashMap, HashSet};

use super::network::Network;
use super::op::{Layer, LayerKind, Node, Op, Shape, size};
use super::places::{Picks, Transposed, Window, places};
use crate::terminal::grouped;

const MAX_NODES: usize = 20_000;
/// In all its values together, for one sample.
const MAX_NUMBERS: usize = 1 << 27;
const MAX_WEIGHTS: usize = 1 << 32;
/// Of a view or a reduction. libtorch takes no more than 25 on a GPU.
const MAX_SIDES: usize = 24;
/// Of a window's kernel, stride and padding.
const MAX_WINDOW: usize = 1 << 20;

/// What stands for an observation among a network's arguments.
pub(crate) const AN_OBSERVATION: Shape = [0, 1, 1];

impl Network {
    /// Says what is wrong with it, if it is called with arguments of these shapes.
    pub fn check(&self, arguments: &[Shape]) -> Result<(), String> {
        let numbers = self.nodes.iter().map(Node::width).fold(0, usize::saturating_add);
        for (count, limit, what) in [
            (self.nodes.len(), MAX_NODES, "operations"),
            (numbers, MAX_NUMBERS, "numbers for each sample"),
            (self.parameters(), MAX_WEIGHTS, "weights"),
        ] {
            if count > limit {
                let [count, limit] = [count, limit].map(|number| grouped(number as u64));
                return Err(format!("it has {count} {what}, and the limit is {limit}"));
            }
        }
        let mut readings = HashMap::new();
        for (id, node) in self.nodes.iter().enumerate() {
            let inputs = node.inputs.iter().map(|&input| self.nodes[..id].get(input));
            let is_sound = inputs.collect::<Option<Vec<&Node>>>().is_some_and(|x| {
                self.fits(node, &x, arguments) && self.shares_alike(node, &x, &mut readings)
            });
            if !is_sound {
                return Err(format!("its operation {id} does not fit its inputs"));
            }
        }
        let names = HashSet::<&String>::from_iter(self.tensors.iter().map(|tensor| &tensor.name));
        if [names.len(), readings.len()] != [self.tensors.len(); 2] {
            return Err("not every tensor has a name of its own and a layer".into());
        }
        let is_vector = |&(_, id): &(String, usize)| {
            self.nodes.get(id).is_some_and(|node| !node.is_image() && node.width() > 0)
        };
        if self.outputs.iter().all(is_vector) {
            Ok(())
        } else {
            Err("an output is no vector".into())
        }
    }

    fn fits(&self, node @ Node { op, shape, .. }: &Node, x: &[&Node], arguments: &[Shape]) -> bool {
        let (width, is_vector) = (node.width(), !node.is_image());
        let is_observation = |node: &Node| matches!(node.op, Op::Observation { .. });
        let broadcasts = |count: usize| {
            x.len() == count
                && x.iter().any(|x| x.shape == *shape)
                && x.iter().all(|x| x.shape == *shape || x.width() == 1)
        };
        match (op, x) {
            (Op::Observation { field, count: 1 }, []) => {
                *shape == AN_OBSERVATION && arguments.get(*field) == Some(shape)
            }
            (Op::Numbers, [x]) => is_observation(x) && *shape == [self.frame_stack.numbers(), 1, 1],
            (&Op::Pixels(image), [x]) if image < self.frame_stack.images.len() => {
                is_observation(x) && *shape == self.frame_stack.image_shape(image)
            }
            _ if width == 0 || x.iter().any(|x| x.width() == 0) => false,
            (Op::Input(field), []) => arguments.get(*field) == Some(shape),
            (Op::Constant(bits), []) => is_vector && bits.len() == width,
            (&Op::Layer(layer), _) => self.layer_fits(layer, node, x),
            (Op::LstmCell, [x]) => x.is_layer(LayerKind::Lstm) && x.shape == *shape,
            (Op::Unary(_) | Op::Detach | Op::Softmax, _) => broadcasts(1),
            (Op::Binary(_), _) => broadcasts(2),
            (Op::Select, _) => broadcasts(3),
            (Op::Slice(start), [x]) => {
                is_vector && !x.is_image() && start.saturating_add(width) <= x.width()
            }
            (Op::Concat, _) => {
                x.iter().all(|x| x.shape[1..] == shape[1..])
                    && x.iter().map(|x| x.shape[0]).fold(0, usize::saturating_add) == shape[0]
            }
            (Op::Take(Picks::Listed(indices)), [x]) => {
                indices.len() == width && indices.iter().all(|&index| (index as usize) < x.width())
            }
            (Op::Take(Picks::Strided { start, sides }), [x]) => {
                let (lengths, steps): (Vec<usize>, Vec<usize>) = sides.iter().copied().unzip();
                let reaches = sides.iter().map(|&(length, step)| size(&[length.max(1) - 1, step]));
                sides.len() <= MAX_SIDES
                    && size(&lengths) == width
                    && steps.iter().all(|&step| step <= x.width())
                    && reaches.fold(*start, usize::saturating_add) < x.width()
            }
            (Op::Reduce(_, sides), [x]) => {
                let lengths = |reduced: bool| {
                    let alike = sides.iter().filter(|side| side.1 == reduced).map(|side| side.0);
                    size(&Vec::from_iter(alike))
                };
                sides.len() <= MAX_SIDES
                    && sides.iter().any(|side| side.1)
                    && lengths(false) == width
                    && size(&[width, lengths(true)]) == x.width()
            }
            (&Op::Pool(_, window), [x]) => {
                // With more padding, a window could lie on nothing else.
                window_fits(window, x.shape, *shape)
                    && shape[0] == x.shape[0]
                    && (0..2).all(|axis| 2 * window.padding[axis] <= window.kernel[axis])
            }
            (&Op::Product { count, transposed }, [a, b]) => {
                let sides = |node: &Node| {
                    let rows = places(node.shape).checked_div(count)?;
                    (rows * count == places(node.shape)).then_some([rows, node.shape[0]])
                };
                let (Some(mut a), Some(mut b)) = (sides(a), sides(b)) else { return false };
                match transposed {
                    Transposed::Neither => {}
                    Transposed::First => a.reverse(),
                    Transposed::Second => b.reverse(),
                }
                a[1] == b[0] && sides(node) == Some([a[0], b[1]])
            }
            _ => false,
        }
    }

    fn layer_fits(&self, Layer { kind, tensor, .. }: Layer, node: &Node, x: &[&Node]) -> bool {
        let (shape, channels, is_vector) = (node.shape, node.shape[0], !node.is_image());
        let have = |shapes: &[&[usize]]| {
            let tensors = self.tensors.get(tensor..tensor.saturating_add(shapes.len()));
            tensors.is_some_and(|tensors| {
                tensors.iter().map(|t| &t.shape[..]).eq(shapes.iter().copied())
            })
        };
        match (kind, x) {
            (LayerKind::Parameter, []) => is_vector && have(&[&[channels]]),
            (LayerKind::Linear, [x]) if is_vector => have(&[&[x.width(), channels], &[channels]]),
            (LayerKind::Linear, [x]) => {
                x.shape[1..] == shape[1..] && have(&[&[x.shape[0], channels], &[channels]])
            }
            (LayerKind::Convolution(window @ Window { kernel: [height, width], .. }), [x]) => {
                window_fits(window, x.shape, shape)
                    && have(&[&[channels, x.shape[0], height, width], &[channels]])
            }
            (LayerKind::Norm { epsilon, .. }, [x]) => {
                (0.0..=f32::MAX).contains(&f32::from_bits(epsilon))
                    && x.shape == shape
                    && have(&[&[channels], &[channels]])
            }
            (LayerKind::Embedding, [x]) => {
                let rows = self.tensors.get(tensor).and_then(|table| table.shape.first());
                x.shape == [places(shape), 1, 1]
                    && rows.is_some_and(|&rows| rows > 0 && have(&[&[rows, channels]]))
            }
            (LayerKind::Lstm, [gates, hidden, cell, starts]) => {
                is_vector
                    && self.lstm_units() == Some(channels)
                    && gates.is_layer(LayerKind::Linear)
                    && [gates, hidden, cell, starts].map(|x| x.shape)
                        == [[4 * channels, 1, 1], shape, shape, [1; 3]]
                    && have(&[&[channels, 4 * channels]])
            }
            _ => false,
        }
    }

    /// Whether a layer reads its tensors as any before it did, since a backend lays each out in one way.
    fn shares_alike(
        &self,
        node: &Node,
        x: &[&Node],
        readings: &mut HashMap<usize, Reading>,
    ) -> bool {
        let Some(Layer { kind, tensor, .. }) = node.layer() else { return true };
        let flattens = kind == LayerKind::Linear && !node.is_image() && x[0].is_image();
        let reading = (std::mem::discriminant(&kind), tensor, flattens.then(|| x[0].shape));
        (tensor..tensor + kind.tensors())
            .all(|each| *readings.entry(each).or_insert(reading) == reading)
    }
}

/// A kind of layer, its first tensor, and any image that it flattens.
type Reading = (std::mem::Discriminant<LayerKind>, usize, Option<Shape>);

fn window_fits(
    window @ Window { kernel, stride, padding }: Window,
    input: Shape,
    output: Shape,
) -> bool {
    let along = |axis: usize| {
        [kernel[axis], stride[axis]].iter().all(|side| (1..=MAX_WINDOW).contains(side))
            && padding[axis] < kernel[axis]
            && kernel[axis] <= input[1 + axis] + 2 * padding[axis]
    };
    (0..2).all(along)
        && window.output(output[0], input) == output
        && size(&[output[1], output[2], kernel[0], kernel[1]]) <= MAX_NUMBERS
}
