//! Arithmetic on values, which adds operations to their graph.

use std::ops::{Add, Div, Mul, Neg, Range, Sub};

use super::builder::{Graph, Value};
use super::op::{Binary, Op, Shape, Unary};
use super::places::{Picks, Reduction, Transposed, places};
use crate::config::Activation;

/// A value, or a number that stands for a constant.
pub(crate) trait Operand<'g> {
    fn on(self, graph: &'g Graph) -> Value<'g>;
}

impl<'g> Operand<'g> for Value<'g> {
    fn on(self, _: &'g Graph) -> Value<'g> {
        self
    }
}

impl<'g> Operand<'g> for f32 {
    fn on(self, graph: &'g Graph) -> Value<'g> {
        graph.constant(self)
    }
}

/// The shape of an elementwise result.
fn broadcast(operands: &[Value]) -> Shape {
    let mut wide = operands.iter().filter(|operand| operand.width() != 1).map(|x| x.shape());
    let shape = wide.next().unwrap_or([1; 3]);
    assert!(wide.all(|other| other == shape), "operands have one shape, or a width of 1");
    shape
}

impl<'g> Value<'g> {
    /// Side by side.
    pub fn concat(parts: &[Self]) -> Self {
        let parts: Vec<Self> = parts.iter().copied().filter(|part| part.width() > 0).collect();
        let width = parts.iter().fold(0, |width: usize, part| width.saturating_add(part.columns()));
        match parts[..] {
            [only] => only,
            _ => parts[0].graph.push(Op::Concat, &parts, [width, 1, 1]),
        }
    }

    /// Its width, for an operation that cannot read an image.
    fn columns(self) -> usize {
        assert_eq!(self.shape()[1..], [1, 1], "this operation takes a vector");
        self.width()
    }

    fn then(self, op: Op, width: usize) -> Self {
        self.graph.push(op, &[self], [width, 1, 1])
    }

    pub fn unary(self, op: Unary) -> Self {
        self.graph.push(Op::Unary(op), &[self], self.shape())
    }

    /// A term whose coefficient is the constant 0 drops out, and costs nothing.
    pub fn binary(self, op: Binary, other: impl Operand<'g>) -> Self {
        let (a, b) = (self, other.on(self.graph));
        match op {
            Binary::Add | Binary::Sub if b.is_constant(0.0) => a,
            Binary::Mul | Binary::Div if b.is_constant(1.0) => a,
            Binary::Mul if a.is_constant(1.0) => b,
            Binary::Mul if a.is_constant(0.0) && b.width() == 1 => a,
            _ => self.graph.push(Op::Binary(op), &[a, b], broadcast(&[a, b])),
        }
    }

    /// `yes` where this is not zero, and elsewhere `no`.
    pub fn select(self, yes: impl Operand<'g>, no: impl Operand<'g>) -> Self {
        let operands = [self, yes.on(self.graph), no.on(self.graph)];
        self.graph.push(Op::Select, &operands, broadcast(&operands))
    }

    pub fn activation(self, activation: Activation) -> Self {
        self.unary(Unary::Activation(activation))
    }

    pub fn tanh(self) -> Self {
        self.activation(Activation::Tanh)
    }

    pub fn abs(self) -> Self {
        self.unary(Unary::Abs)
    }

    pub fn exp(self) -> Self {
        self.unary(Unary::Exp)
    }

    pub fn log_sigmoid(self) -> Self {
        self.unary(Unary::LogSigmoid)
    }

    pub fn square(self) -> Self {
        self * self
    }

    pub fn min(self, other: impl Operand<'g>) -> Self {
        self.binary(Binary::Min, other)
    }

    pub fn max(self, other: impl Operand<'g>) -> Self {
        self.binary(Binary::Max, other)
    }

    pub fn clamp(self, low: f32, high: f32) -> Self {
        self.max(low).min(high)
    }

    pub fn greater(self, other: impl Operand<'g>) -> Self {
        self.binary(Binary::Greater, other)
    }

    pub fn detach(self) -> Self {
        self.graph.push(Op::Detach, &[self], self.shape())
    }

    pub fn slice(self, columns: Range<usize>) -> Self {
        assert!(columns.end <= self.columns());
        if columns.len() == self.width() {
            return self;
        }
        self.then(Op::Slice(columns.start), columns.len())
    }

    pub fn column(self, index: usize) -> Self {
        self.slice(index..index + 1)
    }

    /// Each column so many times in a row.
    pub fn repeat(self, times: usize) -> Self {
        if times == 1 { self } else { self.then(Op::Repeat(times), self.columns() * times) }
    }

    /// Of each row.
    pub fn sum(self) -> Self {
        self.sum_runs(self.width())
    }

    /// Of each run of so many columns.
    pub fn sum_runs(self, run: usize) -> Self {
        assert!(self.columns().is_multiple_of(run));
        if run == 1 { self } else { self.then(Op::Sum(run), self.width() / run) }
    }

    /// Of each row.
    pub fn mean(self) -> Self {
        self.sum() * (1.0 / self.width() as f32)
    }

    /// Within each run of so many columns.
    pub fn log_softmax(self, run: usize) -> Self {
        assert!(self.columns().is_multiple_of(run));
        self.then(Op::LogSoftmax(run), self.width())
    }

    pub fn argmax(self) -> Self {
        assert!(self.columns() > 0);
        self.then(Op::ArgMax, 1)
    }

    #[cfg_attr(not(test), expect(dead_code, reason = "it is for quantile critics"))]
    pub fn sort(self) -> Self {
        self.then(Op::Sort, self.columns())
    }

    /// Cuts a row into a run for each column of `indices`, and takes that entry of the run.
    pub fn gather(self, indices: Self) -> Self {
        let run = self.columns() / indices.width();
        if run == 1 {
            return self;
        }
        let places = self.graph.constants((0..self.width()).map(|column| (column % run) as f32));
        let indices = if indices.width() == 1 { indices } else { indices.repeat(run) };
        indices.binary(Binary::Equal, places).select(self, 0.0).sum_runs(run)
    }
}

macro_rules! operators {
    ($($operator:ident::$method:ident),*) => {$(
        impl<'g, B: Operand<'g>> $operator<B> for Value<'g> {
            type Output = Self;

            fn $method(self, other: B) -> Self {
                self.binary(Binary::$operator, other)
            }
        }

        impl<'g> $operator<Value<'g>> for f32 {
            type Output = Value<'g>;

            fn $method(self, other: Value<'g>) -> Value<'g> {
                other.graph.constant(self).binary(Binary::$operator, other)
            }
        }
    )*};
}
operators!(Add::add, Sub::sub, Mul::mul, Div::div);

impl Neg for Value<'_> {
    type Output = Self;

    fn neg(self) -> Self {
        self.unary(Unary::Neg)
    }
}

/// These count [by place](super::places).
impl Value<'_> {
    pub fn take(self, picks: Picks, shape: Shape) -> Self {
        self.graph.push(Op::Take(picks), &[self], shape)
    }

    /// As a vector, by place.
    pub fn flatten(self) -> Self {
        let all = Picks::Strided { start: 0, sides: vec![(self.width(), 1)] };
        if places(self.shape()) == 1 { self } else { self.take(all, [self.width(), 1, 1]) }
    }

    /// Each of its `sides` is a length, and whether it is summed over.
    pub fn sum_over(self, sides: &[(usize, bool)], shape: Shape) -> Self {
        self.graph.push(Op::Reduce(Reduction::Sum, sides.into()), &[self], shape)
    }

    pub fn product(self, other: Self, count: usize, transposed: Transposed, shape: Shape) -> Self {
        self.graph.push(Op::Product { count, transposed }, &[self, other], shape)
    }
}
