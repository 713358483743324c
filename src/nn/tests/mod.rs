//! One suite for every backend, with the naive f64 reference and finite differences as its answers.

mod layers;
mod operations;
mod optimiser;
mod places;

use super::graph::{FrameStack, Goals, Graph, Network, Value};
use super::native::simd::InstructionSet;
use super::native::{Engine, Engines, Native, Options};
use super::reference::{Reference, widened};
use super::trial::{Answers, Trial};
use super::*;
use crate::config::{Device, Precision};
use crate::env::{ActionSpace, ObservationSpace, Spec};

/// The native backend, and libtorch on the CPU and on every GPU that there is.
pub(crate) fn placements() -> Vec<Placement> {
    let native = std::iter::once(Placement::new(Backend::Native, Device::Cpu));
    #[cfg(feature = "torch")]
    let native = native.chain(torch_placements());
    native.collect()
}

#[cfg(feature = "torch")]
pub(crate) fn torch_placements() -> Vec<Placement> {
    let gpus = torch::survey().gpus().map(|gpu| gpu.device);
    [Device::Cpu]
        .into_iter()
        .chain(gpus)
        .map(|device| Placement::new(Backend::Torch, device))
        .collect()
}

/// These outputs of a network, side by side for each row, by the reference.
pub(crate) fn naive_outputs(
    network: &Network,
    weights: &[f64],
    names: &[&str],
    feed: &Feed,
) -> Vec<Vec<f64>> {
    let graph = Graph::new(network.frame_stack.clone());
    let sums = Vec::from_iter(names.iter().filter_map(|name| network.output(name)));
    let program =
        &graph::Program { nodes: network.nodes.clone(), sums, ..graph.program(Goals::default()) };
    let (networks, pixel_scales) =
        (std::slice::from_ref(network), &network.frame_stack.pixel_scales());
    let values = Reference { networks, weights: vec![weights.into()], pixel_scales, program, feed }
        .values(None);
    let mut rows = vec![vec![]; feed.rows.len()];
    for &id in &program.sums {
        rows.iter_mut()
            .zip(values.of(id).chunks(network.nodes[id].width()))
            .for_each(|(row, part)| row.extend(part));
    }
    rows
}

#[track_caller]
pub(crate) fn assert_close(got: &[f32], expected: &[f64], what: impl std::fmt::Debug) {
    assert_eq!(got.len(), expected.len(), "{what:?}");
    for (index, (&got, expected)) in got.iter().zip(expected).enumerate() {
        let close = (f64::from(got) - expected).abs() <= 2e-5 * (1.0 + expected.abs());
        assert!(close, "entry {index} is {got}, not {expected}, for {what:?}");
    }
}

/// As training would have them on a CPU whose best is `set`.
fn options(set: InstructionSet) -> Options {
    let engines = Engines::new(InstructionSet::available()[0], Precision::F32).unwrap();
    Options { set, acting: set, engines, threads: None }
}

/// With every product blocked on this engine, or else with as few as can be.
fn blocked_on(set: InstructionSet, engine: Option<Engine>) -> Options {
    let (exact, most_direct) =
        engine.map_or((Engine::Plain(set), usize::MAX), |engine| (engine, 0));
    Options { engines: Engines { exact, halved: None, most_direct }, ..options(set) }
}

fn native(trial: &Trial, options: Options) -> Box<dyn Executor> {
    let mut executor = Box::new(Native::new(&Vec::from_iter(&trial.networks), options));
    trial.load(&mut *executor).unwrap();
    executor
}

/// The trial's networks on every backend, instruction set and device that can run them here.
fn executors(trial: &Trial) -> Vec<Box<dyn Executor>> {
    let plain = InstructionSet::tested().into_iter().map(options);
    let blocked = InstructionSet::available()
        .into_iter()
        .map(|set| blocked_on(set, Some(Engine::Plain(set))));
    let sharded = Options { threads: Some(2), ..options(InstructionSet::available()[0]) };
    let all = plain.chain(blocked).chain([sharded]).map(|options| native(trial, options));
    #[cfg(feature = "torch")]
    let all = all.chain(torch_placements().into_iter().map(|placement| {
        let mut executor = open(&Vec::from_iter(&trial.networks), placement).unwrap();
        trial.load(&mut *executor).unwrap();
        executor
    }));
    all.collect()
}

/// Holds each executor to the reference and to finite differences, and its whole gradient to the last
/// one's. In a build with libtorch, that is PyTorch's autograd.
#[track_caller]
fn assert_right(trial: &Trial, executors: &mut [Box<dyn Executor>], what: impl std::fmt::Debug) {
    let (results, differences) = (trial.results(), trial.differences());
    let answers =
        Vec::from_iter(executors.iter_mut().map(|executor| trial.run(&mut **executor).unwrap()));
    let last = answers[answers.len() - 1].gradients.concat();
    let largest = last.iter().fold(0.0f32, |most, g| most.max(g.abs()));
    for (index, Answers { results: got, gradients }) in answers.iter().enumerate() {
        assert_close(got, &results, (index, &what));
        for difference in &differences {
            let error = difference.error(gradients);
            assert!(
                error < 1e-4,
                "{:?} is off by {error} on executor {index} for {what:?}",
                difference.range
            );
        }
        let is_alike = gradients
            .concat()
            .iter()
            .zip(&last)
            .all(|(a, b)| (a - b).abs() <= 1e-4 * largest + 1e-7);
        assert!(is_alike, "executor {index} has another gradient for {what:?}");
    }
}

fn frame_stack(space: ObservationSpace, frames: usize) -> FrameStack {
    FrameStack::new(&Spec::new(space, ActionSpace::Discrete(1), false), frames)
}

/// A trial of the one network that `build` makes, with a loss that is a random weighted sum of its
/// outputs. Fields from 10 on are the trial's. With `in_sequences` the outputs are given as means.
fn trial_of(
    frame_stack: FrameStack,
    (rows, in_sequences): (usize, bool),
    seed: u64,
    build: impl for<'g> Fn(&'g Graph) -> Value<'g>,
) -> Trial {
    let graph = Graph::new(frame_stack);
    let outputs = build(&graph);
    let (network, terms) = (Network::new(&graph, &[]), outputs * graph.input(10, outputs.width()));
    let means = (0..outputs.width()).map(|column| terms.column(column) / rows as f32);
    let (output, sums) =
        if in_sequences { (None, means.collect()) } else { (Some(outputs), vec![]) };
    let program =
        graph.program(Goals { output, sums, loss: Some((terms.sum(), vec![0])), acts: false });
    Trial::new(vec![network], program, rows, seed)
}
