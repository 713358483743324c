//! What users' modules are made of: operations on values with many places, within a network.

use rand::RngExt;
use rand::seq::IndexedRandom;

use super::operations::{OPERATIONS, Operation};
use super::*;
use crate::config::Activation::{Gelu, Relu};
use crate::env::ObservationSpace::{Image, Vector};
use crate::math::random::{Purpose, Stream, stream};
use crate::nn::graph::op::{Layer, LayerKind, Op, Shape, Unary, size};
use crate::nn::graph::places::{Picks, Reduction, Transposed, Window, places};
use crate::nn::graph::{AN_OBSERVATION, Init};

fn with_channels(x: Value, channels: usize) -> Shape {
    [channels, x.shape()[1], x.shape()[2]]
}

impl Value<'_> {
    fn mean_of_all(self) -> Self {
        self.sum_over(&[(self.width(), true)], [1; 3]) / self.width() as f32
    }
}

/// Its tensors have these shapes, and every fifth of a network is frozen.
fn layer<'g>(x: Value<'g>, kind: LayerKind, tensors: &[&[usize]], shape: Shape) -> Value<'g> {
    let first = x.graph.tensors.borrow().len();
    for (index, sides) in (first..).zip(tensors) {
        let init = if sides.len() == 1 { Init::Constant(0.5) } else { Init::Orthogonal(1.0) };
        x.graph.add_tensor_that(format!("t{index}"), sides.to_vec(), init, index % 5 == 3);
    }
    x.graph.push(Op::Layer(Layer { kind, network: 0, tensor: first }), &[x], shape)
}

fn linear(x: Value, width: usize) -> Value {
    layer(x, LayerKind::Linear, &[&[x.shape()[0], width], &[width]], with_channels(x, width))
}

fn convolution(x: Value, filters: usize, window: Window) -> Value {
    let weight = [filters, x.shape()[0], window.kernel[0], window.kernel[1]];
    layer(
        x,
        LayerKind::Convolution(window),
        &[&weight, &[filters]],
        window.output(filters, x.shape()),
    )
}

/// Once more, with the weights of the `layer` that it is.
fn again<'g>(layer: Value<'g>, x: Value<'g>, shape: Shape) -> Value<'g> {
    let op = Network::new(x.graph, &[]).nodes[layer.id].op.clone();
    x.graph.push(op, &[x], shape)
}

const SAME: Window = Window { kernel: [3; 2], stride: [1; 2], padding: [1; 2] };
const UNEVEN: Window = Window { kernel: [2, 3], stride: [2, 1], padding: [1, 0] };

fn pool(x: Value, reduction: Reduction, window: Window) -> Value {
    x.graph.push(Op::Pool(reduction, window), &[x], window.output(x.shape()[0], x.shape()))
}

fn product<'g>(a: Value<'g>, b: Value<'g>, transposed: Transposed) -> Value<'g> {
    let [channels, count, rows] = a.shape();
    let (b, shape) = match transposed {
        Transposed::Second => (b, [rows, count, rows]),
        Transposed::First => (b, [channels, count, channels]),
        Transposed::Neither => (product(b, b, Transposed::First).tanh(), a.shape()),
    };
    a.product(b, count, transposed, shape) * 0.2
}

/// Their operands have at least three columns.
const OVER_PLACES: [(&str, Operation); 19] = [
    ("linear", |a, _| linear(linear(a, 1 + a.width() % 70).activation(Gelu), 5)),
    ("residual", |a, b| a + linear((a + b).activation(Relu), a.shape()[0])),
    ("shared", |a, b| {
        let (first, other) = (linear(a, 9), pool(b, Reduction::Sum, UNEVEN));
        first * again(first, other, with_channels(other, 9)).mean_of_all()
    }),
    ("shared convolution", |a, b| {
        let (first, other) = (convolution(a, 3, SAME), pool(b, Reduction::Max, UNEVEN));
        first * again(first, other, with_channels(other, 3)).mean_of_all()
    }),
    ("padding", |a, _| convolution(convolution(a, 13, SAME).activation(Relu), 4, SAME)),
    ("uneven", |a, _| convolution(a, 6, UNEVEN)),
    ("rms norm", |a, _| {
        let (kind, sides) =
            (LayerKind::Norm { epsilon: 0.1f32.to_bits(), is_centred: false }, [a.shape()[0]]);
        layer(a.tanh(), kind, &[&sides, &sides], a.shape())
    }),
    ("layer norm", |a, b| layer(a + b, LayerKind::LAYER_NORM, &[&a.shape()[..1]; 2], a.shape())),
    ("embedding", |a, b| {
        let indices =
            (1.5 + 1.4 * b.flatten().slice(0..places(a.shape())).tanh()).unary(Unary::Floor);
        a * layer(indices, LayerKind::Embedding, &[&[3, a.shape()[0]]], a.shape())
    }),
    ("transpose", |a, _| {
        let (channels, count) = (a.shape()[0], places(a.shape()));
        a.take(
            Picks::Strided { start: 0, sides: vec![(channels, 1), (count, channels)] },
            [count, 1, channels],
        )
    }),
    ("spread", |a, b| {
        let sides = vec![(places(a.shape()), 0), (a.shape()[0], 1)];
        let gains = a.graph.parameter(&format!("gains{}", a.id), a.shape()[0] + 1, 0.7);
        a * gains.take(Picks::Strided { start: 1, sides: sides.clone() }, a.shape())
            + b.take(Picks::Strided { start: 0, sides }, a.shape())
    }),
    ("list", |a, _| {
        let indices = (0..a.width()).map(|index| (index * index % a.width()) as u32);
        a + a.take(Picks::Listed(indices.collect()), a.shape())
    }),
    ("sum", |a, _| {
        a.sum_over(&[(places(a.shape()), false), (a.shape()[0], true)], with_channels(a, 1)) * 0.1
    }),
    ("max", |a, _| {
        let [channels, height, width] = a.shape();
        a.graph.push(
            Op::Reduce(Reduction::Max, vec![(height, true), (width * channels, false)]),
            &[a],
            [channels, 1, width],
        )
    }),
    ("pools", |a, b| pool(a, Reduction::Max, SAME) + 0.2 * pool(b, Reduction::Sum, SAME)),
    ("softmax", |a, b| {
        a.graph.push(Op::Softmax, &[b.greater(0.3).select(f32::NEG_INFINITY, a)], a.shape())
    }),
    ("products", |a, b| {
        let sums = [Transposed::First, Transposed::Second]
            .map(|which| product(a, b, which).tanh().mean_of_all());
        product(a, b, Transposed::Neither) * (sums[0] + sums[1])
    }),
    ("join", |a, b| {
        a.graph.push(Op::Concat, &[a, linear(b, 2), a], with_channels(a, 2 * a.shape()[0] + 2))
    }),
    ("gate", |a, b| a * b.flatten().column(1).tanh()),
];

/// Those of [`OPERATIONS`] that come before any that takes only vectors.
fn elementwise() -> impl Iterator<Item = (&'static str, Operation)> {
    OPERATIONS.into_iter().take_while(|(name, _)| *name != "broadcast")
}

/// Of an observation's numbers.
fn image(graph: &Graph, shape: Shape) -> Value<'_> {
    let name = format!("first{}", graph.tensors.borrow().len());
    let all = graph.observation(0).numbers().linear(
        &name,
        size(&shape),
        (size(&shape) as f32 / 8.0).sqrt(),
    );
    all.take(Picks::Strided { start: 0, sides: vec![(all.width(), 1)] }, shape)
}

fn module(frame_stack: FrameStack, build: impl for<'g> Fn(&'g Graph) -> Value<'g>) -> Network {
    let graph = Graph::new(frame_stack);
    Network::new(&graph, &[("y", build(&graph).flatten())])
}

/// With a loss that is a random weighted sum of its outputs.
fn trial_within(network: Network, rows: usize, seed: u64) -> Trial {
    let graph = Graph::new(network.frame_stack.clone());
    let y = graph.call(&network, 0, &[graph.observation(0)]).output("y");
    let loss = (y * graph.input(1, y.width())).sum();
    let program =
        graph.program(Goals { output: Some(y), loss: Some((loss, vec![0])), ..Goals::default() });
    Trial::new(vec![network.clone()], program, rows, seed)
}

#[track_caller]
fn assert_right_within(network: Network, rows: usize, what: impl std::fmt::Debug) {
    let trial = trial_within(network, rows, 0);
    let mut executors = executors(&trial);
    assert_right(&trial, &mut executors, &what);
    for executor in &mut executors {
        let gradient = executor.gradient(0).unwrap();
        let frozen = trial.networks[0].tensors.iter().filter(|tensor| tensor.is_frozen);
        assert!(
            frozen.flat_map(|tensor| &gradient[tensor.range.clone()]).all(|&g| g == 0.0),
            "{what:?}"
        );
    }
}

#[test]
fn each_operation_is_right_over_places() {
    // Their channels have padding, none, and a line to spare. The last has patches of Winograd's.
    for shape in [[3, 2, 4], [16, 1, 3], [82, 2, 3], [13, 6, 5]] {
        for (name, operation) in OVER_PLACES {
            let network = module(frame_stack(Vector(4), 1), |graph| {
                operation(image(graph, shape), image(graph, shape))
            });
            assert_right_within(network, 5, (name, shape));
        }
    }
    for shape in [[3, 2, 2], [35, 1, 1]] {
        for (name, operation) in elementwise() {
            let network = module(frame_stack(Vector(4), 1), |graph| {
                operation(image(graph, shape), image(graph, shape))
            });
            assert_right_within(network, 3, (name, shape));
        }
    }
}

#[test]
fn pixels_can_be_padded_and_computed_with() {
    for channels_first in [false, true] {
        let space = Image { height: 7, width: 9, channels: 2, channels_first };
        let network = module(frame_stack(space, 2), |graph| {
            let pixels = graph.observation(0).pixels(0);
            let block = convolution(convolution(pixels, 14, SAME), 17, Window::square(3, 1));
            Value::concat(&[block, convolution(pixels.square(), 3, UNEVEN)].map(Value::flatten))
        });
        assert_right_within(network, 21, channels_first);
    }
}

fn random_module(seed: u64) -> Network {
    let pick =
        |graph, random: &mut Stream| image(graph, [*[2, 7, 16, 20].choose(random).unwrap(), 2, 3]);
    let graph = Graph::new(frame_stack(Vector(6), 1));
    let (random, all) = (
        &mut stream(seed, 0, Purpose::Shuffle),
        Vec::from_iter(elementwise().take(6).chain(OVER_PLACES)),
    );
    let mut values = vec![pick(&graph, random)];
    for _ in 0..random.random_range(3..7) {
        let usable =
            Vec::from_iter(values.iter().copied().filter(|x| x.shape()[2] >= 3 && x.width() < 300));
        let a = *usable[usable.len().saturating_sub(2)..].choose(random).unwrap();
        let b = usable.iter().copied().find(|b| b.shape() == a.shape() && b.id != a.id);
        let y = all.choose(random).unwrap().1(a, b.unwrap_or_else(|| linear(a, a.shape()[0])));
        values.push(y);
    }
    let ends = [values[values.len() - 1], *values.choose(random).unwrap()].map(Value::flatten);
    Network::new(&graph, &[("y", Value::concat(&ends))])
}

#[test]
fn random_modules_have_the_right_values_and_gradients() {
    for seed in 0..60 {
        assert_right_within(random_module(seed), [1, 7, 37][seed as usize % 3], seed);
    }
}

/// A stored graph may have been edited.
#[test]
fn a_network_that_passes_its_check_can_be_run() {
    let (mut passed, mut refused) = (0, 0);
    for seed in 0..1500 {
        let (mut network, random) =
            (random_module(seed % 50), &mut stream(seed, 1, Purpose::Shuffle));
        assert_eq!(network.check(&[AN_OBSERVATION]), Ok(()));
        let (count, other) = (network.nodes.len(), network.nodes.choose(random).unwrap().clone());
        let node = &mut network.nodes[random.random_range(0..count)];
        match random.random_range(0..4) {
            0 => node.op = other.op,
            1 => {
                node.shape[random.random_range(0..3)] =
                    *[0, 1, 2, 17, usize::MAX].choose(random).unwrap()
            }
            2 => node.inputs = other.inputs,
            _ => node
                .inputs
                .last_mut()
                .into_iter()
                .for_each(|input| *input = random.random_range(0..count + 1)),
        }
        if network.check(&[AN_OBSERVATION]).is_err() {
            refused += 1;
            continue;
        }
        let trial = trial_within(network, 2, seed);
        trial.run(&mut *native(&trial, options(InstructionSet::available()[0]))).unwrap();
        passed += 1;
    }
    assert!(passed > 50 && refused > 1000, "{passed} and {refused}");
}
