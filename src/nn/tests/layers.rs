//! Networks that between them have every layer, in every place that the compiler treats apart.

use super::*;
use crate::config::Activation::{self, Elu, LeakyRelu, Relu, Silu, Tanh};
use crate::env::ObservationSpace::{Image, Mixed, Stack, Vector};
use crate::nn::native::TILE;

type Build = for<'g> fn(&'g Graph) -> Value<'g>;

fn numbers(graph: &Graph) -> Value<'_> {
    graph.observation(0).numbers()
}

fn dense(x: Value, width: usize, activation: Activation) -> Value {
    x.linear("dense", width, 1.0).activation(activation)
}

fn heads<'g>(x: Value<'g>, widths: &[usize]) -> Value<'g> {
    Value::concat(&Vec::from_iter(widths.iter().map(|&width| x.linear("head", width, 1.0))))
}

fn lstm(x: Value, units: usize, field: usize) -> (Value, Value) {
    x.lstm("lstm", x.graph.input(field, 2 * units), x.graph.input(1, 1))
}

fn cnn<'g>(x: Value<'g>, shapes: &[[usize; 3]], features: usize) -> Value<'g> {
    dense(
        shapes.iter().fold(x, |x, &shape| x.convolution("conv", shape, 1.0).activation(Relu)),
        features,
        Relu,
    )
}

fn small_cnn(graph: &Graph) -> Value<'_> {
    cnn(graph.observation(0).pixels(0), &[[4, 4, 2], [5, 2, 1]], 6)
}

/// Two frames of three numbers and two images.
fn mixed() -> FrameStack {
    let image = |start, [height, width, channels]: [usize; 3], channels_first| crate::env::Image {
        start,
        frames: 1,
        height,
        width,
        channels,
        channels_first,
    };
    let images = vec![image(12, [5, 7, 3], false), image(117, [6, 4, 1], true)];
    FrameStack {
        images,
        pixels: (87.0, 150.0),
        ..frame_stack(Mixed { numbers: 3, pixels: 129 }, 2)
    }
}

/// Each with its rows.
fn networks() -> Vec<(FrameStack, usize, Build)> {
    let vector = |size| frame_stack(Vector(size), 1);
    let image = |channels_first| {
        frame_stack(Image { height: 13, width: 10, channels: 2, channels_first }, 2)
    };
    let stacked = |channels_first| {
        frame_stack(Stack { frames: 3, height: 9, width: 8, channels: 2, channels_first }, 2)
    };
    vec![
        (vector(3), 1, |g| heads(dense(dense(numbers(g), 17, Tanh), 5, Tanh), &[1])),
        (frame_stack(Vector(10), 2), 2 * TILE + 5, |g| {
            heads(dense(dense(numbers(g), 70, Relu), 81, LeakyRelu), &[2, 1])
        }),
        (vector(37), 35, |g| {
            heads(dense(dense(numbers(g), 19, Relu).layer_norm("a"), 9, Tanh).layer_norm("b"), &[1])
        }),
        (vector(5), 18, |g| {
            let first = heads(dense(numbers(g), 8, LeakyRelu).layer_norm("a"), &[3]);
            Value::concat(&[
                first,
                heads(dense(numbers(g), 33, Tanh), &[1]),
                g.parameter("free", 2, 0.5),
            ])
        }),
        (vector(9), 21, |g| {
            Value::concat(&[
                heads(numbers(g), &[4]),
                heads(dense(numbers(g), 4, Relu), &[19, 40, 1]),
            ])
        }),
        (vector(6), 9, |g| {
            let some = Value::concat(&[numbers(g).slice(0..2), numbers(g).slice(4..5)]);
            let smooth = dense(dense(dense(numbers(g), 18, Silu), 7, Elu).layer_norm("a"), 5, Silu)
                .layer_norm("b");
            Value::concat(&[heads(dense(some, 4, Elu), &[2]), heads(smooth, &[1])])
        }),
        // A residual block, with its norm before the activation.
        (vector(4), 11, |g| {
            let x = numbers(g).linear("in", 20, 1.0);
            heads(x + dense(x.layer_norm("a").activation(Relu), 20, Silu), &[2])
        }),
        (vector(3), 10, |g| {
            let ((first, state), (second, _)) =
                (lstm(dense(numbers(g), 6, Tanh), 3, 2), lstm(numbers(g), 3, 3));
            Value::concat(&[heads(first, &[3]), heads(second, &[1]), state])
        }),
        (vector(4), 180, |g| {
            heads(lstm(dense(numbers(g), 5, Silu).layer_norm("a"), 18, 2).0, &[2, 1])
        }),
        (mixed(), 6, |g| {
            let [a, b, c] =
                [0, 1, 1].map(|image| cnn(g.observation(0).pixels(image), &[[3, 3, 2]], 5 + image));
            let both = Value::concat(&[
                a,
                b,
                numbers(g).slice(0..2),
                numbers(g).slice(5..6),
                g.parameter("free", 2, 0.5),
            ]);
            Value::concat(&[
                heads(dense(both, 7, Elu), &[2]),
                heads(Value::concat(&[c, numbers(g).slice(1..2)]), &[1]),
            ])
        }),
        (image(false), 4, |g| {
            let many_filters = cnn(g.observation(0).pixels(0), &[[17, 2, 3], [66, 3, 2]], 6);
            Value::concat(&[heads(small_cnn(g), &[3, 1]), heads(many_filters, &[1])])
        }),
        (image(true), 10, |g| heads(lstm(small_cnn(g), 3, 2).0, &[2])),
        // Other activations, an image that two layers read, and a choice among observations.
        (image(true), 5, |g| {
            let observation = g.observation_among(0, 3, g.input(4, 3).argmax());
            let x = observation.pixels(0).convolution("a", [3, 3, 2], 1.0).activation(Silu);
            Value::concat(&[heads(x.convolution("b", [2, 2, 1], 1.0).tanh(), &[2]), heads(x, &[1])])
        }),
        (stacked(false), 2, |g| heads(small_cnn(g), &[2])),
        (stacked(true), 2, |g| heads(small_cnn(g), &[2])),
        // Its samples go through in groups of three.
        (
            frame_stack(Image { height: 90, width: 80, channels: 2, channels_first: true }, 1),
            4,
            |g| heads(cnn(g.observation(0).pixels(0), &[[2, 3, 3], [2, 4, 9]], 3), &[1]),
        ),
    ]
}

/// Those with an LSTM come twice: with a step of each sequence, and with several.
pub(super) fn trials(seed: u64) -> Vec<Trial> {
    let trials = networks().into_iter().flat_map(|(frame_stack, rows, build)| {
        let single = trial_of(frame_stack.clone(), (rows, false), seed, build);
        let through_time = single.networks[0]
            .lstm_units()
            .map(|_| trial_of(frame_stack, (rows, true), seed, build));
        [single].into_iter().chain(through_time)
    });
    trials.collect()
}

#[test]
fn outputs_and_gradients_are_right_also_after_the_weights_change() {
    for (index, (first, second)) in trials(0).iter().zip(&trials(1)).enumerate() {
        let mut all = executors(first);
        assert_right(first, &mut all, index);
        all.iter_mut().for_each(|executor| second.load(&mut **executor).unwrap());
        assert_right(second, &mut all, index);
    }
}

#[test]
fn blocked_products_give_the_bits_of_direct_ones_however_wide_their_vectors() {
    let wide = trial_of(frame_stack(Vector(5), 1), (141, false), 0, |g| {
        let layers = [(530, Tanh), (130, Relu), (70, LeakyRelu), (20, Silu)];
        heads(
            layers
                .into_iter()
                .fold(numbers(g), |x, (width, activation)| dense(x, width, activation)),
            &[2],
        )
    });
    for trial in trials(0).iter().chain([&wide]) {
        for set in InstructionSet::available() {
            let [direct, blocked] = [None, Some(Engine::widest(set))]
                .map(|engine| trial.run(&mut *native(trial, blocked_on(set, engine))).unwrap());
            assert!(direct == blocked, "{set:?}");
        }
    }
}

#[test]
fn shards_give_the_same_bits_on_any_number_of_threads() {
    // It has eight shards, of which the last is shorter.
    let trial = trial_of(frame_stack(Vector(9), 1), (1030, false), 0, |g| {
        heads(dense(dense(numbers(g), 70, Relu), 70, Tanh), &[3])
    });
    let after_steps = |threads| {
        let mut executor =
            native(&trial, Options { threads, ..options(InstructionSet::available()[0]) });
        for _ in 0..2 {
            let program = executor.compile(&trial.program).unwrap();
            trial.with_feed(|feed| executor.run(program, feed)).unwrap();
            executor.step(0, &Adam { lr: 0.01, epsilon: 1e-5, max_grad_norm: None }, None).unwrap();
        }
        (trial.run(&mut *executor).unwrap(), executor.weights(0).unwrap())
    };
    let (alone, unsharded) = (after_steps(Some(1)), after_steps(None));
    assert!([2, 3, 8, 20].into_iter().all(|threads| after_steps(Some(threads)) == alone));
    assert!(alone.1 != unsharded.1);
    assert_close(&alone.0.results, &widened(&unsharded.0.results), "one shard");
}

#[test]
fn bf16_is_near_f32_and_follows_a_change_of_the_weights() {
    assert_near_f32((15, true), |g| {
        heads(lstm(dense(dense(numbers(g), 45, Tanh), 33, Silu), 35, 2).0, &[2])
    });
}

#[test]
fn a_wide_network_in_bf16_takes_more_than_a_tile_of_rows() {
    assert_near_f32((3 * TILE, false), |g| {
        heads(dense(dense(numbers(g), 300, Tanh).layer_norm("a"), 260, Elu), &[2])
    });
}

fn assert_near_f32(rows: (usize, bool), build: Build) {
    let (set, trials) = (
        InstructionSet::available()[0],
        [0, 1].map(|seed| trial_of(frame_stack(Vector(37), 1), rows, seed, build)),
    );
    for halved in [Engine::Emulated(set)].into_iter().chain(Engine::bf16()) {
        let engines = Engines { halved: Some(halved), ..options(set).engines };
        let mut rounding = native(&trials[0], Options { engines, ..options(set) });
        for trial in &trials {
            trial.load(&mut *rounding).unwrap();
            let rough = trial.run(&mut *rounding).unwrap().gradients.remove(0);
            let exact =
                trial.run(&mut *native(trial, blocked_on(set, None))).unwrap().gradients.remove(0);
            let error = |(_, range): (usize, std::ops::Range<usize>)| {
                let squares = |term: &dyn Fn(usize) -> f32| {
                    range.clone().map(|at| term(at).powi(2)).sum::<f32>()
                };
                (squares(&|at| rough[at] - exact[at]) / squares(&|at| exact[at])).sqrt()
            };
            let worst = trial.tensors().map(error).max_by(f32::total_cmp).unwrap();
            assert!((1e-3..2e-2).contains(&worst), "{worst} on {halved:?}");
        }
    }
}
