//! The operations that become [passes](super::super::pass).

use super::super::buffer::padded;
use super::super::lanewise::Function;
use super::super::matrix::{Class, Geometry, Matrix};
use super::super::pass::{Kind, Moves, Operand, Pass, Rule};
use super::super::step::Step;
use super::{Column, Compiler};
use crate::config::Activation;
use crate::nn::graph::op::{Binary, Id, LEAKY_SLOPE, LayerKind, Node, Op, Unary};
use crate::nn::graph::places::{Picks, Reduction};

impl Compiler<'_> {
    /// Adds one that gives a matrix as node `id` has.
    pub(super) fn pass(&mut self, id: Id, kind: Kind, inputs: Vec<Operand>) -> Matrix {
        let to = self.new_matrix(Class::Assembled, Geometry::of(self.nodes[id].shape));
        self.push_pass(kind, inputs, Some(to));
        to
    }

    pub(super) fn push_pass(&mut self, kind: Kind, inputs: Vec<Operand>, to: Option<Matrix>) {
        self.steps.push(Step::Pass(Pass { kind, inputs, to }.into()));
    }

    /// What is the same in every row is read where it lies.
    fn operand(&mut self, id: Id) -> Operand {
        let node = &self.nodes[id];
        match &node.op {
            _ if node.width() == 1 => Operand::Register(self.register_of(id, 0)),
            Op::Constant(bits) => {
                let values = bits.iter().copied().map(f32::from_bits).chain(std::iter::repeat(0.0));
                Operand::Constant(values.take(padded(bits.len())).collect())
            }
            _ if node.is_layer(LayerKind::Parameter) => self.weights(id),
            _ => Operand::Matrix(self.matrix(id)),
        }
    }

    pub(super) fn weights(&self, id: Id) -> Operand {
        Operand::Weights { network: self.layer(id).network, offset: self.layer(id).weight }
    }

    pub(super) fn matrices_of(&mut self, ids: &[Id]) -> Vec<Operand> {
        ids.iter().map(|&id| Operand::Matrix(self.matrix(id))).collect()
    }

    fn number(&mut self, value: f32) -> Operand {
        Operand::Register(self.register(Column::Constant(value)))
    }

    /// `picker` has a number for each of the `picks`, which are among those of `picked`.
    fn moves(&self, picks: &Picks, picker: Id, picked: Id) -> Moves {
        let [picker, picked] = [picker, picked].map(|id| Geometry::of(self.nodes[id].shape));
        Moves::new(picks, picker, picked)
    }

    pub(super) fn as_pass(&mut self, id: Id) -> Matrix {
        let node @ Node { op, inputs, .. } = &self.nodes[id];
        let fold = |moves, reduction| Kind::Fold { moves, reduction, goes_on: false };
        let kind = match *op {
            Op::Unary(unary) => {
                let x = self.operand(inputs[0]);
                return self.unary_pass(id, unary, x);
            }
            Op::Concat => return self.join(id),
            Op::Binary(binary) => Kind::Elementwise(Rule::Binary(binary)),
            Op::Select => Kind::Elementwise(Rule::Select),
            Op::Take(ref picks) => Kind::Take(self.moves(picks, id, inputs[0])),
            Op::TakeGradient(ref picks) => fold(self.moves(picks, inputs[0], id), Reduction::Sum),
            Op::Reduce(reduction, ref sides) => {
                fold(self.moves(&Picks::of_reduction(sides), inputs[0], id), reduction)
            }
            Op::Pool(reduction, window) => {
                Kind::Pool(reduction, window, self.nodes[inputs[0]].shape)
            }
            Op::PoolGradient(reduction, window) => {
                Kind::PoolGradient(reduction, window, node.shape)
            }
            Op::Softmax => Kind::Softmax,
            Op::Product { count, transposed } => Kind::Product { count, transposed },
            _ => unreachable!("{op:?} is no pass"),
        };
        let operands = match kind {
            Kind::Elementwise(_) | Kind::Take(_) => {
                inputs.iter().map(|&input| self.operand(input)).collect()
            }
            _ => self.matrices_of(inputs),
        };
        self.pass(id, kind, operands)
    }

    /// Adds node `id`, which is a `TakeGradient` of these `picks`, to a matrix.
    pub(super) fn fold_into(&mut self, id: Id, picks: &Picks, to: Matrix) {
        let inputs = &self.nodes[id].inputs;
        let (moves, operands) = (self.moves(picks, inputs[0], id), self.matrices_of(inputs));
        self.push_pass(
            Kind::Fold { moves, reduction: Reduction::Sum, goes_on: true },
            operands,
            Some(to),
        );
    }

    /// Images, by their channels.
    fn join(&mut self, id: Id) -> Matrix {
        let (node, mut start) = (&self.nodes[id], 0);
        let to = self.new_matrix(Class::Assembled, Geometry::of(node.shape));
        for (index, &part) in node.inputs.iter().enumerate() {
            let channels = self.nodes[part].shape[0];
            let sides = vec![(node.width() / node.shape[0], node.shape[0]), (channels, 1)];
            let (moves, operands) =
                (self.moves(&Picks::Strided { start, sides }, part, id), self.matrices_of(&[part]));
            let kind = Kind::Fold { moves, reduction: Reduction::Sum, goes_on: index > 0 };
            self.push_pass(kind, operands, Some(to));
            start += channels;
        }
        to
    }

    fn binary_pass(&mut self, id: Id, op: Binary, a: Operand, b: Operand) -> Matrix {
        self.pass(id, Kind::Elementwise(Rule::Binary(op)), vec![a, b])
    }

    fn with_number(&mut self, id: Id, op: Binary, x: Operand, number: f32) -> Matrix {
        let number = self.number(number);
        self.binary_pass(id, op, x, number)
    }

    fn unary_pass(&mut self, id: Id, unary: Unary, x: Operand) -> Matrix {
        if let Some(function) = Function::of(unary) {
            return self.pass(id, Kind::Elementwise(Rule::Function(function)), vec![x]);
        }
        match unary {
            Unary::Neg => self.with_number(id, Binary::Mul, x, -1.0),
            Unary::Activation(Activation::Relu) => self.with_number(id, Binary::Max, x, 0.0),
            Unary::Activation(Activation::LeakyRelu) => {
                let leak = self.with_number(id, Binary::Mul, x.clone(), LEAKY_SLOPE);
                self.binary_pass(id, Binary::Max, x, Operand::Matrix(leak))
            }
            Unary::LogSigmoid => {
                let small = [Unary::Abs, Unary::Neg, Unary::Exp]
                    .into_iter()
                    .fold(x.clone(), |x, op| Operand::Matrix(self.unary_pass(id, op, x)));
                let sum = Operand::Matrix(self.with_number(id, Binary::Add, small, 1.0));
                let terms = [
                    self.with_number(id, Binary::Min, x, 0.0),
                    self.unary_pass(id, Unary::Ln, sum),
                ];
                let [negative, log] = terms.map(Operand::Matrix);
                self.binary_pass(id, Binary::Sub, negative, log)
            }
            _ => unreachable!("{unary:?} keeps its derivative, and so is done in place"),
        }
    }
}
