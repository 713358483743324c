//! From a program's nodes to steps. A value is compiled when it is first asked for, either as a
//! matrix (`matrices.rs`, `layers.rs`, `passes.rs`) or column by column (`columns.rs`).

mod columns;
mod layers;
mod matrices;
mod passes;

use std::collections::{BTreeSet, HashMap};
use std::ops::Range;

use super::allocate::Pool;
use super::buffer::LINE;
use super::matrix::{Class, Matrix, Slot};
use super::placed::{Kernel, Placed, PlacedLayer, WIDEST_HEAD};
use super::step::{Code, Destination, Instruction, Recurrence, Step};
use crate::nn::graph::op::{Binary, Id, LayerKind, Node, Op, Unary, needed_for};
use crate::nn::graph::{FrameStack, LayerGradient, Program};
use crate::{Error, Result};

/// Within a network, narrower values are computed column by column.
const LEAST_WIDE: usize = 8;
/// The compiler recurses along the graph. Up to so many nodes, any thread's stack holds that.
const SHALLOW: usize = 500;
const STACK_FOR_A_NODE: usize = 8 << 10;

pub(super) fn compile(
    program: &Program,
    frame_stack: &FrameStack,
    placed: &Placed,
    pool: &mut Pool,
) -> Result<Code> {
    let mut work = || compile_here(program, frame_stack, placed, pool);
    if program.nodes.len() <= SHALLOW {
        return Ok(work());
    }
    std::thread::scope(|scope| {
        let builder =
            std::thread::Builder::new().stack_size(program.nodes.len() * STACK_FOR_A_NODE);
        let thread = builder
            .spawn_scoped(scope, work)
            .map_err(|error| Error::starting("a thread", &error))?;
        Ok(thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
    })
}

fn compile_here(
    program: &Program,
    frame_stack: &FrameStack,
    placed: &Placed,
    pool: &mut Pool,
) -> Code {
    let program = &program.without_detach();
    let mut compiler = Compiler::new(program, frame_stack, placed);
    // A norm's gradient comes with the one at its input, which the layer below asks for.
    let is_norm = |gradient: &&LayerGradient| {
        matches!(placed.layer(&program.nodes, gradient.layer).kernel, Kernel::Norm(_))
    };
    let (norms, others): (Vec<_>, Vec<_>) = program.gradients.iter().partition(is_norm);
    others.into_iter().chain(norms).for_each(|gradient| compiler.weight_gradient(gradient));
    for (index, &sum) in program.sums.iter().enumerate() {
        let from = compiler.register_of(sum, 0);
        compiler.steps.push(Step::Sum { from, index });
    }
    let output_width = program.output.map_or(0, |output| program.nodes[output].width());
    if let Some(output) = program.output {
        compiler.write(
            output,
            0..output_width,
            Destination { slot: None, step: output_width, column: 0 },
        );
    }
    let Compiler { mut steps, classes, .. } = compiler;
    let cleared = mark_first_gradients(&mut steps, &program.learners, placed);
    let (registers, buffers) = pool.allocate(&mut steps, &classes);
    let (sums, learners) = (program.sums.len(), program.learners.clone());
    let frozen =
        placed.frozen.iter().filter(|(network, _)| learners.contains(network)).cloned().collect();
    Code { steps, registers, buffers, output_width, sums, learners, cleared, frozen }
}

/// Gives the parts of the `learners`' gradients that are left to be cleared.
fn mark_first_gradients(
    steps: &mut [Step],
    learners: &[usize],
    placed: &Placed,
) -> Vec<(usize, Range<usize>)> {
    let mut replaced = BTreeSet::new();
    for step in steps {
        if let Step::LinearGradient { layer, is_first, .. } = step
            && let Kernel::Linear { index, .. } = layer.kernel
        {
            let shape = placed.kernels.linears[index].shape;
            *is_first = replaced.insert((
                layer.network,
                layer.weight,
                layer.weight + shape.rows * shape.stride(),
            ));
        }
    }
    let mut cleared = vec![];
    for &network in learners {
        let mut first = 0;
        for &(_, start, end) in replaced.iter().filter(|part| part.0 == network) {
            cleared.push((network, std::mem::replace(&mut first, end)..start));
        }
        cleared.push((network, first..placed.layouts[network].size));
    }
    cleared
}

/// One column of a value.
#[derive(Clone, Copy, PartialEq)]
enum Column {
    Constant(f32),
    Register(Slot),
}

struct Compiler<'a> {
    program: &'a Program,
    nodes: &'a [Node],
    frame_stack: &'a FrameStack,
    placed: &'a Placed,
    /// How often each node is read. One that is read once may be overwritten, or fused with its reader.
    readers: Vec<usize>,
    /// Whether each node is best computed as a matrix.
    is_matrix: Vec<bool>,
    steps: Vec<Step>,
    /// One for each slot.
    classes: Vec<Class>,

    // What has been compiled so far.
    matrices: HashMap<Id, Matrix>,
    columns: HashMap<(Id, usize), Column>,
    instructions: HashMap<Instruction, Slot>,
    /// Values as all of their columns, one after the other in a buffer.
    column_buffers: HashMap<Id, Slot>,
    /// What a forward step keeps for the backward one: a derivative, or a norm's statistics.
    kept: HashMap<Id, Slot>,
    recurrences: HashMap<Id, Recurrence>,
    /// The norms and convolutions whose backward step has been added, with the gradient at their input.
    backward: HashMap<Id, Option<Matrix>>,
}

impl<'a> Compiler<'a> {
    fn new(program: &'a Program, frame_stack: &'a FrameStack, placed: &'a Placed) -> Self {
        let mut compiler = Self {
            program,
            nodes: &program.nodes,
            frame_stack,
            placed,
            readers: readers(program),
            is_matrix: vec![],
            steps: vec![],
            classes: vec![],
            matrices: HashMap::new(),
            columns: HashMap::new(),
            instructions: HashMap::new(),
            column_buffers: HashMap::new(),
            kept: HashMap::new(),
            recurrences: HashMap::new(),
            backward: HashMap::new(),
        };
        for id in 0..program.nodes.len() {
            compiler.is_matrix.push(compiler.suits_matrix(id));
        }
        compiler
    }

    fn suits_matrix(&self, id: Id) -> bool {
        let node @ Node { op, inputs, shape } = &self.nodes[id];
        let is_matrix = |input: &Id| self.is_matrix[*input];
        let is_wide = |input: &Id| is_matrix(input) || self.nodes[*input].width() > WIDEST_HEAD;
        let is_inner = self.program.inner.contains(&id) && node.width() >= LEAST_WIDE;
        match *op {
            _ if node.is_image() => true,
            Op::Unary(_) | Op::Binary(_) | Op::Select if is_inner && inputs.iter().any(is_wide) => {
                true
            }
            Op::Numbers | Op::Pixels(_) | Op::LstmCell | Op::Softmax | Op::Product { .. } => true,
            Op::Take(_)
            | Op::TakeGradient(_)
            | Op::Reduce(..)
            | Op::Pool(..)
            | Op::PoolGradient(..) => true,
            Op::Layer(_) => {
                !matches!(self.layer(id).kernel, Kernel::Parameter | Kernel::Head { .. })
            }
            Op::InputGradient(layer) => {
                !matches!(self.layer(layer).kernel, Kernel::Linear { padded: false, .. })
            }
            Op::Unary(Unary::Activation(_)) | Op::Slice(_) | Op::Concat => {
                inputs.iter().any(is_matrix)
            }
            Op::ActivationGradient(_) => is_matrix(&inputs[1]),
            Op::Binary(Binary::Add) => {
                inputs.iter().all(|input| is_matrix(input) && self.nodes[*input].shape == *shape)
            }
            _ => false,
        }
    }

    /// Whether it goes between a matrix and columns faster as a whole than number by number.
    fn is_worth_transposing(&self, id: Id) -> bool {
        let node = &self.nodes[id];
        let is_read_in_place =
            matches!(node.op, Op::Input(_) | Op::Numbers | Op::Slice(_) | Op::Concat);
        node.width() > LINE
            && node.width().is_multiple_of(LINE)
            && !node.is_image()
            && !is_read_in_place
    }

    fn layer(&self, id: Id) -> PlacedLayer {
        self.placed.layer(self.nodes, id)
    }

    fn slot(&mut self, class: Class) -> Slot {
        self.classes.push(class);
        self.classes.len() - 1
    }
}

fn readers(program: &Program) -> Vec<usize> {
    let mut readers = vec![0; program.nodes.len()];
    let mut roots: Vec<Id> = program.results().chain(program.loss).collect();
    roots.iter().for_each(|&root| readers[root] += 1);
    for &LayerGradient { layer, at_output, at_input } in &program.gradients {
        match (program.nodes[layer].layer().map(|layer| layer.kind), at_input) {
            // These work out their weights' gradient along with the one at their input.
            (Some(LayerKind::Norm { .. } | LayerKind::Convolution(_)), Some(at_input)) => {
                roots.push(at_input)
            }
            (Some(LayerKind::Lstm), Some(read)) => {
                roots.push(read);
                readers[read] += 1;
            }
            _ => {
                roots.push(at_output);
                readers[at_output] += 1;
            }
        }
    }
    for id in needed_for(&program.nodes, roots) {
        program.nodes[id].inputs.iter().for_each(|&input| readers[input] += 1);
    }
    readers
}
