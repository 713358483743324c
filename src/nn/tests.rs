//! One suite for every backend, with a naive f64 network and finite differences as its answers.

use super::Operation::Norm;
use super::native::simd::{InstructionSet, on_each};
use super::native::{Build, Engine, Engines};
use super::reference::{Trial, widened};
use super::*;
use crate::config::Activation::{self, Elu, LeakyRelu, Relu, Silu, Tanh};
use crate::config::Precision;
use crate::env::ObservationSpace::{self, Image, Mixed, Stack, Vector};
use crate::env::{ActionSpace, Spec};
use crate::math::random::{Purpose, stream};

/// libtorch on the CPU, and on every GPU that there is.
#[cfg(feature = "torch")]
pub(crate) fn torch_placements(envs: usize) -> Vec<Placement> {
    let gpus = torch::survey().gpus().map(|gpu| gpu.device);
    let place = |device| Placement::new(Backend::Torch, device, envs);
    [crate::config::Device::Cpu].into_iter().chain(gpus).map(place).collect()
}

/// As training would make it on this CPU.
pub(crate) fn native_build(architecture: &Architecture, envs: usize) -> Build<'_> {
    let engines = Engines::new(InstructionSet::available()[0], Precision::F32).unwrap();
    Build { architecture, envs, engines, acting: None }
}

/// On `set`, with every product blocked on this engine, or else with as few as can be.
fn native_with(trial: &Trial, set: InstructionSet, blocked: Option<Engine>) -> Box<dyn Network> {
    let (exact, most_direct) = blocked.map_or((Engine::Plain(set), usize::MAX), |own| (own, 0));
    let engines = Engines { exact, halved: None, most_direct };
    let mut network =
        set.dispatch(Build { engines, ..native_build(trial.architecture, trial.envs) });
    network.set_weights(&trial.weights).unwrap();
    network.set_readings(&trial.readings).unwrap();
    network
}

/// The trial's network on every backend, instruction set and device that can run it here.
fn networks(trial: &Trial) -> Vec<Box<dyn Network>> {
    let (build, sets) = (native_build(trial.architecture, trial.envs), InstructionSet::available());
    let mut all = on_each(build);
    all.push(sets[0].dispatch(Build { acting: sets[0].gentler(), ..build }));
    all.extend(sets.iter().map(|&set| native_with(trial, set, Some(Engine::Plain(set)))));
    #[cfg(feature = "torch")]
    all.extend(
        torch_placements(trial.envs).into_iter().map(|at| open(trial.architecture, at).unwrap()),
    );
    all.iter_mut().for_each(|network| network.set_weights(&trial.weights).unwrap());
    all.iter_mut().for_each(|network| network.set_readings(&trial.readings).unwrap());
    all
}

fn stack(all: &mut Architecture, layers: &[Operation]) -> Option<usize> {
    layers.iter().fold(None, |below, layer| all.push("layer", below, layer.clone(), 1.0))
}

/// Adds trunks of these layers, each with heads of these widths, and then a constant.
fn with_trunks(mut all: Architecture, trunks: &[(&[Operation], &[usize])]) -> Architecture {
    for (layers, heads) in trunks {
        let top = stack(&mut all, layers);
        for (index, &width) in heads.iter().enumerate() {
            all.push("head", top, Operation::Head { width, shared: index > 0 }, 1.0);
        }
    }
    all.push("constant", None, Operation::Constant { width: 2 }, 0.5);
    all
}

fn empty(input: ObservationSpace, frames: usize) -> Architecture {
    Architecture::new(&Spec::new(input, ActionSpace::Discrete(1), false), frames)
}

fn network(
    input: ObservationSpace,
    frames: usize,
    trunks: &[(&[Operation], &[usize])],
) -> Architecture {
    with_trunks(empty(input, frames), trunks)
}

fn dense(width: usize, activation: Activation) -> Operation {
    Operation::Dense { width, activation }
}

fn convolution(filters: usize, kernel: usize, stride: usize) -> Operation {
    Operation::Convolution { filters, kernel, stride, image: 0 }
}

/// Two frames of three numbers and two images, and then two more numbers.
fn mixed() -> Architecture {
    let images = vec![
        crate::env::Image {
            start: 12,
            frames: 1,
            height: 5,
            width: 7,
            channels: 3,
            channels_first: false,
        },
        crate::env::Image {
            start: 117,
            frames: 1,
            height: 6,
            width: 4,
            channels: 1,
            channels_first: true,
        },
    ];
    let mut all = Architecture {
        images,
        extra: 2,
        pixels: (87.0, 150.0),
        ..empty(Mixed { numbers: 3, pixels: 129 }, 2)
    };
    let tops = [0, 1, 1].map(|image| {
        let first = Operation::Convolution { filters: 3, kernel: 3, stride: 2, image };
        stack(&mut all, &[first, dense(5 + image, Relu)]).unwrap()
    });
    let both = Operation::Join { tops: tops[..2].into(), numbers: vec![0..2, 5..8] };
    let one = Operation::Join { tops: tops[2..].into(), numbers: vec![1..2, 4..5] };
    with_trunks(all, &[(&[both, dense(7, Elu)], &[2]), (&[one], &[1])])
}

/// Between them they have every layer. Each comes with its environments and steps. All but the last
/// five read numbers.
fn architectures() -> Vec<(Architecture, usize, usize)> {
    let image = |channels_first| Image { height: 13, width: 10, channels: 2, channels_first };
    let lstm = |units| Operation::Lstm { units };
    let cnn = [convolution(4, 4, 2), convolution(5, 2, 1), dense(6, Relu)];
    let many_filters = [convolution(17, 2, 3), convolution(66, 3, 2), dense(6, Relu)];
    let large = Image { height: 90, width: 80, channels: 2, channels_first: true };
    let stacked =
        |channels_first| Stack { frames: 3, height: 9, width: 8, channels: 2, channels_first };
    let some = Operation::Join { tops: vec![], numbers: vec![0..2, 4..5] };
    let smooth = [dense(18, Silu), dense(7, Elu), Norm, dense(5, Silu), Norm];
    vec![
        (network(Vector(3), 1, &[(&[dense(17, Tanh), dense(5, Tanh)], &[1])]), 1, 1),
        (network(Vector(10), 2, &[(&[dense(70, Relu), dense(81, LeakyRelu)], &[2, 1])]), 48, 3),
        (network(Vector(37), 1, &[(&[dense(19, Relu), Norm, dense(9, Tanh), Norm], &[1])]), 7, 5),
        (
            network(
                Vector(5),
                1,
                &[(&[dense(8, LeakyRelu), Norm], &[3]), (&[dense(33, Tanh)], &[1])],
            ),
            3,
            6,
        ),
        (network(Vector(9), 1, &[(&[], &[4]), (&[dense(4, Relu)], &[19])]), 3, 7),
        (network(Vector(6), 1, &[(&[some, dense(4, Elu)], &[2]), (&smooth, &[1])]), 3, 3),
        (network(Vector(3), 1, &[(&[dense(6, Tanh), lstm(3)], &[3]), (&[lstm(3)], &[1])]), 2, 5),
        (network(Vector(4), 1, &[(&[dense(5, Silu), Norm, lstm(18)], &[2, 1])]), 30, 6),
        (mixed(), 3, 2),
        (network(image(false), 2, &[(&cnn, &[3, 1]), (&many_filters, &[1])]), 2, 2),
        (network(image(true), 2, &[(&[&cnn[..], &[lstm(3)]].concat(), &[2])]), 2, 5),
        (network(stacked(false), 2, &[(&cnn, &[2])]), 2, 1),
        (network(stacked(true), 2, &[(&cnn, &[2])]), 2, 1),
        // Its samples go through in groups of three.
        (
            network(
                large,
                1,
                &[(&[convolution(2, 3, 3), convolution(2, 4, 9), dense(3, Relu)], &[1])],
            ),
            4,
            1,
        ),
    ]
}

#[track_caller]
pub(crate) fn assert_close(got: &[f32], expected: &[f64], what: impl std::fmt::Debug) {
    assert_eq!(got.len(), expected.len(), "{what:?}");
    for (index, (&got, expected)) in got.iter().zip(expected).enumerate() {
        let close = (f64::from(got) - expected).abs() <= 2e-5 * (1.0 + expected.abs());
        assert!(close, "entry {index} is {got}, not {expected}, for {what:?}");
    }
}

#[track_caller]
fn assert_right(trial: &Trial, network: &mut dyn Network) {
    let (answers, mut random) = (trial.run(network).unwrap(), stream(0, 0, Purpose::Weights));
    assert_close(&answers.outputs, &trial.outputs(0, &[]).concat(), trial.architecture);
    for part in trial.parts() {
        let error = trial.slope_error(&answers.gradient, part.clone(), &mut random);
        assert!(error < 1e-4, "{part:?} is off by {error} in {:?}", trial.architecture);
    }
}

#[test]
fn outputs_and_gradients_by_weights_and_inputs_are_right_also_after_blending() {
    for (architecture, envs, steps) in &architectures() {
        let [mut trial, other] = [0, 1].map(|seed| Trial::new(architecture, *envs, *steps, seed));
        let (before, pairs) =
            (trial.weights.clone(), networks(&trial).into_iter().zip(networks(&other)));
        let blend = |(&own, &other): (&f32, &f32)| 0.75 * f64::from(own) + 0.25 * f64::from(other);
        let blended: Vec<f64> = before.iter().zip(&other.weights).map(blend).collect();
        for (mut network, mut target) in pairs {
            trial.weights.clone_from(&before);
            assert_right(&trial, &mut *network);
            network.blend_towards(&*target, 0.25).unwrap();
            trial.weights = network.weights().unwrap();
            assert_close(&trial.weights, &blended, architecture);
            assert_right(&trial, &mut *network);
            assert_eq!(target.weights().unwrap(), other.weights);
            network.blend_towards(&*target, 1.0).unwrap();
            assert_eq!(network.weights().unwrap(), other.weights);
        }
    }
}

#[test]
fn a_backward_pass_does_only_what_is_wanted_and_gradients_add_up() {
    for (architecture, envs, steps) in &architectures()[..9] {
        let trial = Trial::new(architecture, *envs, *steps, 0);
        for mut network in networks(&trial) {
            let mut once = trial.run(&mut *network).unwrap().gradient;
            let by_inputs = widened(&once.split_off(trial.weights.len()));
            let some =
                network.backward(&trial.slopes, Wanted { weights: false, inputs: 1..3 }).unwrap();
            let last: Vec<f64> =
                by_inputs.chunks(architecture.numbers()).map(|row| row[2]).collect();
            assert_close(&some.column(1)[..last.len()], &last, architecture);
            assert_eq!(network.gradient().unwrap(), once);
            network.backward(&trial.slopes, Wanted::WEIGHTS).unwrap();
            let twice: Vec<f64> = once.iter().map(|&g| 2.0 * f64::from(g)).collect();
            assert_close(&network.gradient().unwrap(), &twice, architecture);
        }
    }
}

#[test]
fn acting_a_step_at_a_time_gives_the_same_outputs_also_after_a_restore() {
    for (architecture, envs, steps) in &architectures() {
        let trial = Trial::new(architecture, *envs, *steps, 0);
        let expected = trial.outputs(0, &[]);
        for (first, second) in networks(&trial).into_iter().zip(networks(&trial)) {
            let (mut network, mut spare) = (first, second);
            for rows in (0..*steps).map(|step| step * envs..(step + 1) * envs) {
                let chosen: Vec<u32> = rows.clone().map(|row| row as u32).collect();
                let (values, starts) = (&trial.inputs, &trial.starts[rows.clone()]);
                // An estimate must leave an LSTM where it was.
                for (pass, these) in [
                    (Pass::Estimate(0), Rows::Chosen(&chosen)),
                    (Pass::Act(0), Rows::Range(rows.clone())),
                ] {
                    let outputs = network
                        .forward(Input { starts, ..Input::new(values, these, pass) })
                        .unwrap();
                    for column in [0, architecture.outputs() - 1] {
                        let right: Vec<f64> =
                            rows.clone().map(|row| expected[row][column]).collect();
                        assert_close(&outputs.column(column)[..*envs], &right, architecture);
                    }
                }
                spare.set_state(&network.state().unwrap()).unwrap();
                std::mem::swap(&mut network, &mut spare);
            }
        }
    }
}

#[test]
fn steps_follow_adam_with_clipping_also_after_a_restore() {
    let (beta1, beta2) = (f64::from(Adam::BETAS.0), f64::from(Adam::BETAS.1));
    for (architecture, envs, steps) in &architectures() {
        let trial = Trial::new(architecture, *envs, *steps, 0);
        for (mut network, mut spare) in networks(&trial).into_iter().zip(networks(&trial)) {
            let mut weights = widened(&trial.weights);
            let mut moments = vec![(0.0, 0.0); weights.len()];
            for (step, max_grad_norm) in [(1, Some(0.05)), (2, None), (3, Some(1e3))] {
                trial.run(&mut *network).unwrap();
                let gradient = network.gradient().unwrap();
                spare.set_weights(&network.weights().unwrap()).unwrap();
                spare.set_state(&network.state().unwrap()).unwrap();
                spare.set_gradient(&gradient).unwrap();
                let adam = Adam { lr: 0.01, epsilon: 1e-5, max_grad_norm };
                network.step(&adam).and(spare.step(&adam)).unwrap();

                let norm = gradient.iter().map(|&g| f64::from(g).powi(2)).sum::<f64>().sqrt();
                let scale =
                    max_grad_norm.map_or(1.0, |max| (f64::from(max) / (norm + 1e-6)).min(1.0));
                for ((weight, (m, v)), &g) in weights.iter_mut().zip(&mut moments).zip(&gradient) {
                    let g = f64::from(g) * scale;
                    (*m, *v) = (beta1 * *m + (1.0 - beta1) * g, beta2 * *v + (1.0 - beta2) * g * g);
                    let (m, v) = (*m / (1.0 - beta1.powi(step)), *v / (1.0 - beta2.powi(step)));
                    *weight -= 0.01 * m / (v.sqrt() + 1e-5);
                }
                assert_close(&network.weights().unwrap(), &weights, architecture);
                // Equal bits also show that no gradient hides in padding, where a restore loses it.
                assert_eq!(spare.weights().unwrap(), network.weights().unwrap());
            }
        }
    }
}

#[test]
fn blocked_products_give_the_bits_of_direct_ones_however_wide_their_vectors() {
    let layers = [dense(530, Tanh), dense(130, Relu), dense(70, LeakyRelu), dense(20, Silu)];
    let wide = network(Vector(5), 1, &[(&layers, &[2])]);
    for (architecture, envs, steps) in architectures().iter().chain([&(wide, 47, 3)]) {
        let trial = Trial::new(architecture, *envs, *steps, 0);
        for set in InstructionSet::available() {
            let [direct, blocked] = [None, Some(Engine::widest(set))]
                .map(|engine| trial.run(&mut *native_with(&trial, set, engine)).unwrap());
            assert!(
                direct.outputs == blocked.outputs && direct.gradient == blocked.gradient,
                "{set:?}"
            );
        }
    }
}

#[test]
fn bf16_is_near_f32_and_follows_a_change_of_the_weights() {
    let layers = [dense(45, Tanh), dense(33, Silu), Operation::Lstm { units: 35 }];
    assert_near_f32(&network(Vector(37), 1, &[(&layers, &[2])]), 5);
}

#[test]
fn a_wide_network_in_bf16_takes_more_than_a_tile_of_rows() {
    let layers = [dense(300, Tanh), Norm, dense(260, Elu)];
    assert_near_f32(&network(Vector(37), 1, &[(&layers, &[2])]), TILE);
}

/// For so many steps of three environments, in one pass.
fn assert_near_f32(architecture: &Architecture, steps: usize) {
    let set = InstructionSet::available()[0];
    for halved in [Engine::Emulated(set)].into_iter().chain(Engine::bf16()) {
        let build = native_build(architecture, 3);
        let mut rounding = set.dispatch(Build {
            engines: Engines { halved: Some(halved), ..build.engines },
            ..build
        });
        assert!(rounding.max_rows() >= 3 * steps);
        for trial in [0, 1].map(|seed| Trial::new(architecture, 3, steps, seed)) {
            rounding.set_weights(&trial.weights).unwrap();
            let rough = trial.run(&mut *rounding).unwrap().gradient;
            let exact = trial.run(&mut *native_with(&trial, set, None)).unwrap().gradient;
            let squares = |part: &Range<usize>, term: &dyn Fn(usize) -> f32| {
                part.clone().map(|at| term(at).powi(2)).sum::<f32>()
            };
            let error = |part| {
                (squares(&part, &|at| rough[at] - exact[at]) / squares(&part, &|at| exact[at]))
                    .sqrt()
            };
            let worst = trial.parts().into_iter().map(error).max_by(f32::total_cmp).unwrap();
            assert!((1e-3..2e-2).contains(&worst), "{worst} on {halved:?}");
        }
    }
}
