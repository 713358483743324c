//! Values as a register for each column. Slices and repeats cost nothing here, and a column that
//! nobody asks for is never computed.

use std::f32::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};
use std::ops::Range;

use super::super::lanewise::Function;
use super::super::matrix::{Class, Slot};
use super::super::placed::Kernel;
use super::super::step::{Instruction, Step};
use super::Column::{self, Constant, Register};
use super::Compiler;
use crate::config::Activation;
use crate::nn::graph::op::Binary::{self, Add, Div, Greater, Max, Min, Mul, Sub};
use crate::nn::graph::op::{Id, LEAKY_SLOPE, Node, Op, Unary};
use crate::nn::native::buffer::stride;

impl Compiler<'_> {
    pub(super) fn register_of(&mut self, id: Id, index: usize) -> Slot {
        let column = self.column(id, index);
        self.register(column)
    }

    /// All of a value's columns, one after the other in a buffer.
    pub(super) fn column_buffer(&mut self, id: Id) -> Slot {
        if let Some(&known) = self.column_buffers.get(&id) {
            return known;
        }
        let width = self.nodes[id].width();
        let to = self.slot(Class::Scratch(width));
        for index in 0..width {
            let from = self.register_of(id, index);
            self.steps.push(Step::StoreColumn { from, to, index });
        }
        self.column_buffers.insert(id, to);
        to
    }

    /// The buffer of a matrix's columns.
    fn transposed(&mut self, id: Id) -> Slot {
        if let Some(&known) = self.column_buffers.get(&id) {
            return known;
        }
        let (from, to) = (self.matrix(id), self.slot(Class::Scratch(self.nodes[id].width())));
        self.steps.push(Step::ToColumns { from, to });
        self.column_buffers.insert(id, to);
        to
    }

    fn column(&mut self, id: Id, index: usize) -> Column {
        let index = if self.nodes[id].width() == 1 { 0 } else { index };
        if let Some(&known) = self.columns.get(&(id, index)) {
            return known;
        }
        let column = self.compute_column(id, index);
        self.columns.insert((id, index), column);
        column
    }

    fn compute_column(&mut self, id: Id, index: usize) -> Column {
        let node @ Node { op, inputs, .. } = &self.nodes[id];
        match *op {
            Op::Slice(start) => self.column(inputs[0], start + index),
            Op::Concat if !node.is_image() => {
                let mut index = index;
                for &part in inputs {
                    match index.checked_sub(self.nodes[part].width()) {
                        Some(rest) => index = rest,
                        None => return self.column(part, index),
                    }
                }
                unreachable!("a part has the column")
            }
            _ if self.is_matrix[id] && self.is_worth_transposing(id) => {
                let from = self.transposed(id);
                self.instruction(Instruction::Column { from, index })
            }
            _ if self.is_matrix[id] => {
                let from = self.matrix(id);
                self.instruction(Instruction::Load { from, offset: from.geometry.offset(index) })
            }
            Op::Constant(ref bits) => Constant(f32::from_bits(bits[index])),
            Op::Scalar(which) => self.instruction(Instruction::Scalar(which)),
            Op::RowShare => self.instruction(Instruction::RowShare),
            Op::Input(field) => {
                self.instruction(Instruction::Field { field, width: node.width(), column: index })
            }
            Op::Layer(_) => {
                let layer = self.layer(id);
                let (network, bias) = (layer.network, layer.bias.map(|bias| bias + index));
                let Kernel::Head { inputs: width, .. } = layer.kernel else {
                    return self.instruction(Instruction::Weight {
                        network,
                        offset: layer.weight + index,
                    });
                };
                let (x, weights) = (self.matrix(inputs[0]), layer.weight + index * stride(width));
                self.instruction(Instruction::Dot { x, network, weights, bias })
            }
            // An input's weights are a row, as a head's are for an output.
            Op::InputGradient(layer) => {
                let (layer, x) = (self.layer(layer), self.matrix(inputs[0]));
                let weights = layer.weight + index * x.step;
                self.instruction(Instruction::Dot {
                    x,
                    network: layer.network,
                    weights,
                    bias: None,
                })
            }
            Op::Unary(unary) => {
                let x = self.column(inputs[0], index);
                self.unary(unary, x)
            }
            Op::ActivationGradient(activation) => {
                let [dy, y, x] =
                    self.operands([inputs[0], inputs[1], self.nodes[inputs[1]].inputs[0]], index);
                let derivative = self.derivative_at(activation, x, y);
                self.binary(Mul, dy, derivative)
            }
            Op::Binary(binary) => {
                let [a, b] = self.operands([inputs[0], inputs[1]], index);
                self.binary(binary, a, b)
            }
            Op::Select => {
                let [condition, yes, no] = self.operands([inputs[0], inputs[1], inputs[2]], index);
                self.select(condition, yes, no)
            }
            Op::Repeat(times) => self.column(inputs[0], index / times),
            Op::Sum(run) => self.reduce(Add, inputs[0], index * run..(index + 1) * run),
            Op::LogSoftmax(run) => {
                self.log_softmax(id, index / run * run..(index / run + 1) * run);
                self.columns[&(id, index)]
            }
            Op::Sort => {
                self.sort(id);
                self.columns[&(id, index)]
            }
            Op::ArgMax => self.argmax(inputs[0]),
            _ => unreachable!("{op:?} has no columns"),
        }
    }

    /// They are computed in the graph's order, so that a target is done with before the pass that learns from it.
    fn operands<const N: usize>(&mut self, ids: [Id; N], index: usize) -> [Column; N] {
        let mut in_order = ids;
        in_order.sort_unstable();
        for id in in_order {
            self.column(id, index);
        }
        ids.map(|id| self.column(id, index))
    }

    fn instruction(&mut self, instruction: Instruction) -> Column {
        if let Some(&known) = self.instructions.get(&instruction) {
            return Register(known);
        }
        let to = self.slot(Class::Register);
        self.steps.push(Step::Register(to, instruction));
        self.instructions.insert(instruction, to);
        Register(to)
    }

    pub(super) fn register(&mut self, column: Column) -> Slot {
        match column {
            Register(slot) => slot,
            Constant(value) => {
                let filled = self.instruction(Instruction::Constant(value.to_bits()));
                self.register(filled)
            }
        }
    }

    fn function(&mut self, function: Function, x: Column) -> Column {
        let x = self.register(x);
        self.instruction(Instruction::Function(function, x))
    }

    fn binary(&mut self, op: Binary, a: Column, b: Column) -> Column {
        match (op, a, b) {
            (_, Constant(a), Constant(b)) => Constant(op.apply(a.into(), b.into()) as f32),
            (Add | Sub, x, Constant(0.0)) | (Add, Constant(0.0), x) => x,
            (Mul | Div, x, Constant(1.0)) | (Mul, Constant(1.0), x) => x,
            _ => {
                let operands = [a, b].map(|operand| self.register(operand));
                self.instruction(Instruction::Binary(op, operands))
            }
        }
    }

    fn select(&mut self, condition: Column, yes: Column, no: Column) -> Column {
        match condition {
            Constant(0.0) => no,
            Constant(_) => yes,
            Register(_) => {
                let operands = [condition, yes, no].map(|operand| self.register(operand));
                self.instruction(Instruction::Select(operands))
            }
        }
    }

    fn unary(&mut self, op: Unary, x: Column) -> Column {
        match op {
            Unary::Neg => self.binary(Mul, x, Constant(-1.0)),
            Unary::LogSigmoid => {
                let small = [Unary::Abs, Unary::Neg, Unary::Exp]
                    .into_iter()
                    .fold(x, |x, op| self.unary(op, x));
                let (sum, negative) =
                    (self.binary(Add, small, Constant(1.0)), self.binary(Min, x, Constant(0.0)));
                let log = self.function(Function::Ln, sum);
                self.binary(Sub, negative, log)
            }
            Unary::Activation(Activation::Relu) => self.binary(Max, x, Constant(0.0)),
            Unary::Activation(Activation::LeakyRelu) => {
                let leak = self.binary(Mul, x, Constant(LEAKY_SLOPE));
                self.binary(Max, x, leak)
            }
            Unary::Activation(Activation::Elu) => {
                let (is_positive, power) =
                    (self.binary(Greater, x, Constant(0.0)), self.unary(Unary::Exp, x));
                let below = self.binary(Sub, power, Constant(1.0));
                self.select(is_positive, x, below)
            }
            Unary::Activation(Activation::Silu) => {
                let share = self.function(Function::Sigmoid, x);
                self.binary(Mul, x, share)
            }
            Unary::Activation(Activation::Gelu) => {
                let share = self.normal_share(x);
                self.binary(Mul, x, share)
            }
            _ => self.function(Function::of(op).expect("it is one instruction"), x),
        }
    }

    /// Of a standard normal distribution, below `x`.
    fn normal_share(&mut self, x: Column) -> Column {
        let scaled = self.binary(Mul, x, Constant(FRAC_1_SQRT_2));
        let erf = self.function(Function::Erf, scaled);
        let twice = self.binary(Add, erf, Constant(1.0));
        self.binary(Mul, twice, Constant(0.5))
    }

    /// Of `y = activation(x)`.
    fn derivative_at(&mut self, activation: Activation, x: Column, y: Column) -> Column {
        let below_zero = match activation {
            Activation::Relu => Constant(0.0),
            Activation::LeakyRelu => Constant(LEAKY_SLOPE),
            Activation::Elu => self.unary(Unary::Exp, x),
            Activation::Tanh => {
                let square = self.binary(Mul, y, y);
                return self.binary(Sub, Constant(1.0), square);
            }
            Activation::Silu => {
                let share = self.function(Function::Sigmoid, x);
                let rest = self.binary(Sub, Constant(1.0), share);
                let product = self.binary(Mul, y, rest);
                return self.binary(Add, product, share);
            }
            Activation::Gelu => {
                let exponent =
                    [x, Constant(-0.5)].into_iter().fold(x, |y, by| self.binary(Mul, y, by));
                let (bell, share) = (self.function(Function::Exp, exponent), self.normal_share(x));
                let peak = Constant(0.5 * FRAC_2_SQRT_PI * FRAC_1_SQRT_2);
                let slope = [x, peak].into_iter().fold(bell, |y, by| self.binary(Mul, y, by));
                return self.binary(Add, slope, share);
            }
        };
        let is_positive = self.binary(Greater, x, Constant(0.0));
        self.select(is_positive, Constant(1.0), below_zero)
    }

    fn reduce(&mut self, op: Binary, id: Id, columns: Range<usize>) -> Column {
        let first = self.column(id, columns.start);
        columns.skip(1).fold(first, |so_far, index| {
            let next = self.column(id, index);
            self.binary(op, so_far, next)
        })
    }

    /// Gives every column of this run its value.
    fn log_softmax(&mut self, id: Id, run: Range<usize>) {
        let logits = self.nodes[id].inputs[0];
        let (largest, mut total, mut shifted) =
            (self.reduce(Max, logits, run.clone()), Constant(0.0), vec![]);
        for index in run.clone() {
            let logit = self.column(logits, index);
            let logit = self.binary(Sub, logit, largest);
            let weight = self.function(Function::Exp, logit);
            total = self.binary(Add, total, weight);
            shifted.push(logit);
        }
        let log_total = self.function(Function::Ln, total);
        for (index, logit) in run.zip(shifted) {
            let column = self.binary(Sub, logit, log_total);
            self.columns.insert((id, index), column);
        }
    }

    /// Gives every column its value, by a bitonic network whose comparisons all point the same way.
    /// Those with a column past the last are left out, as if it were infinite.
    fn sort(&mut self, id: Id) {
        let (input, width) = (self.nodes[id].inputs[0], self.nodes[id].width());
        let mut columns = Vec::from_iter((0..width).map(|index| self.column(input, index)));
        for level in 0..width.next_power_of_two().ilog2() {
            let mirror = (2 << level) - 1;
            for partner in [mirror].into_iter().chain((0..level).rev().map(|bit| 1 << bit)) {
                for low in (0..width).filter(|low| (low + 1..width).contains(&(low ^ partner))) {
                    let (a, b) = (columns[low], columns[low ^ partner]);
                    (columns[low], columns[low ^ partner]) =
                        (self.binary(Min, a, b), self.binary(Max, b, a));
                }
            }
        }
        self.columns
            .extend(columns.into_iter().enumerate().map(|(index, column)| ((id, index), column)));
    }

    fn argmax(&mut self, id: Id) -> Column {
        let (mut largest, mut best) = (self.column(id, 0), Constant(0.0));
        for index in 1..self.nodes[id].width() {
            let next = self.column(id, index);
            let is_larger = self.binary(Greater, next, largest);
            best = self.select(is_larger, Constant(index as f32), best);
            largest = self.binary(Max, largest, next);
        }
        best
    }
}
