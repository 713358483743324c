//! Holding a traced graph's outputs and gradients to PyTorch's.

use super::sample::{ROWS, Seen};
use crate::algorithm::LossArgument;
use crate::nn::graph::{Goals, Graph, Network, Program};
use crate::nn::{Feed, Field, Rows};
use crate::policy::{RESULT, Visible, check_call};
use crate::terminal::one_line;
use crate::{Error, Result};

/// The batch is cut into so many parts, each with a gradient of its own. Now and then rounding puts a
/// number on the other side of a ReLU, which shows in one part. A fault shows in all.
const PARTS: usize = 4;
/// A fault gives errors near 1, and rounding ones near 1e-6.
const MOST_FOR_OUTPUTS: f64 = 1e-3;
const MOST_FOR_GRADIENTS: f64 = 1e-2;
/// A gradient counts as at least this share of the whole one, since the right one may be zero.
const LEAST_SHARE: f64 = 1e-2;

/// A traced graph, with a loss that is a weighted sum of its outputs.
pub(super) struct Case<'a> {
    seen: &'a Seen,
    network: Network,
    program: Program,
    /// Those of the fields after the observations. The last has the weights of that sum.
    widths: Vec<usize>,
}

/// The outputs' is relative to the largest of PyTorch's, and the gradients' to each tensor's length.
pub(super) struct Errors {
    pub outputs: f64,
    pub gradients: f64,
    worst_tensor: String,
}

impl<'a> Case<'a> {
    /// Says what is wrong, if the graph cannot take these arguments.
    pub fn new(
        traced: &Network,
        seen: &'a Seen,
        visible: &Visible,
        more: &[LossArgument],
    ) -> Result<Self, String> {
        let graph = Graph::new(traced.frame_stack.clone());
        // The gradient at an argument shows in a parameter that is added to it.
        let inputs = (1..).zip(more).map(|(field, argument)| match argument.has_gradient {
            true => {
                graph.input(field, argument.width)
                    + graph.parameter(argument.name, argument.width, 0.0)
            }
            false => graph.input(field, argument.width),
        });
        let arguments = Vec::from_iter(visible.arguments(&graph).into_iter().chain(inputs));
        check_call(traced, &arguments)?;
        let result = graph.include(traced, "", &arguments).output(RESULT);
        let (network, loss) = (
            Network::new(&graph, &[]),
            (result * graph.input(1 + more.len(), result.width())).sum(),
        );
        let program = graph.program(Goals {
            output: Some(result),
            loss: Some((loss, vec![0])),
            ..Goals::default()
        });
        let widths = more.iter().map(|argument| argument.width).chain([result.width()]).collect();
        Ok(Self { seen, network, program, widths })
    }

    /// PyTorch's `answers` are the weights, each field, the outputs, and each part's gradient.
    pub fn errors(&self, mut answers: &[f32]) -> Result<Errors> {
        let mut take = |count: usize| {
            answers.split_off(..count).ok_or_else(|| Error::failed("Python's reply is cut short"))
        };
        let (mut executor, parameters) =
            (self.seen.executor(&self.network)?, self.network.parameters());
        executor.set_weights(0, take(parameters)?)?;
        let mut fields = vec![(&self.seen.observations).into()];
        for width in &self.widths {
            fields.push(Field::Floats(take(ROWS * width)?));
        }
        let (outputs, program) =
            (take(ROWS * self.widths[self.widths.len() - 1])?, executor.compile(&self.program)?);
        let mut parts = vec![];
        for part in 0..PARTS {
            let rows = Rows::Range(part * ROWS / PARTS..(part + 1) * ROWS / PARTS);
            executor.run(program, &Feed { rows, ..Feed::new(&fields, 0) })?;
            parts.push(self.worst_tensor(&executor.gradient(0)?, take(parameters)?));
        }
        let (gradients, worst_tensor) =
            parts.into_iter().min_by(|a, b| a.0.total_cmp(&b.0)).expect("there are parts");
        let misses = executor.take_output(program)?.iter().zip(outputs).map(|(a, b)| a - b);
        let outputs = largest(misses) / largest(outputs.iter().copied()).max(f64::MIN_POSITIVE);
        Ok(Errors { outputs, gradients, worst_tensor })
    }

    /// Its error and its name.
    fn worst_tensor(&self, found: &[f32], expected: &[f32]) -> (f64, String) {
        let least = (LEAST_SHARE * length(expected.iter().copied())).max(f64::MIN_POSITIVE);
        let errors = self.network.tensors.iter().map(|tensor| {
            let (found, expected) = (&found[tensor.range.clone()], &expected[tensor.range.clone()]);
            let miss = length(found.iter().zip(expected).map(|(a, b)| a - b));
            ((miss / length(expected.iter().copied()).max(least)).abs(), tensor.name.clone())
        });
        errors.max_by(|a, b| a.0.total_cmp(&b.0)).unwrap_or_default()
    }
}

/// In size. A NaN is larger than any.
fn largest(values: impl Iterator<Item = f32>) -> f64 {
    values.map(f32::abs).max_by(f32::total_cmp).unwrap_or_default().into()
}

fn length(values: impl Iterator<Item = f32>) -> f64 {
    values.map(|x| f64::from(x).powi(2)).sum::<f64>().sqrt()
}

impl Errors {
    pub fn problem(&self) -> Option<String> {
        let (what, error) = if !(..=MOST_FOR_OUTPUTS).contains(&self.outputs) {
            ("its outputs differ".into(), self.outputs)
        } else if !(..=MOST_FOR_GRADIENTS).contains(&self.gradients) {
            (format!("its gradient for `{}` differs", one_line(&self.worst_tensor)), self.gradients)
        } else {
            return None;
        };
        Some(format!("once it is traced, {what} from PyTorch's by {:.1}%", 100.0 * error))
    }
}
