//! The elementwise operations on vectors, for registers and for matrices alike.

use fearless_simd::prelude::*;

use super::math::{erf, exp, ln, sigmoid, sin, tanh};
use super::simd::Isa;
use crate::config::Activation;
use crate::nn::graph::op::{Binary, Unary};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Function {
    Abs,
    Exp,
    Ln,
    Sigmoid,
    Tanh,
    Sqrt,
    Sin,
    Erf,
    Floor,
    Round,
}

impl Function {
    /// Any other is made of several operations.
    pub fn of(unary: Unary) -> Option<Self> {
        Some(match unary {
            Unary::Abs => Self::Abs,
            Unary::Exp => Self::Exp,
            Unary::Ln => Self::Ln,
            Unary::Sigmoid => Self::Sigmoid,
            Unary::Activation(Activation::Tanh) => Self::Tanh,
            Unary::Sqrt => Self::Sqrt,
            Unary::Sin => Self::Sin,
            Unary::Erf => Self::Erf,
            Unary::Floor => Self::Floor,
            Unary::Round => Self::Round,
            Unary::Activation(_) | Unary::Neg | Unary::LogSigmoid => return None,
        })
    }
}

/// Where `N` operands come from, and where their result goes.
pub(super) trait Operands<I: Isa, const N: usize> {
    fn map(self, isa: I, rule: impl Fn([I::Vector; N]) -> I::Vector);
}

macro_rules! map {
    ($isa:ident, $operands:ident, |$($x:ident),*| $rule:expr) => {
        $operands.map(
            $isa,
            #[inline(always)]
            |[$($x),*]| $rule,
        )
    };
}

#[inline(always)]
pub(super) fn function<I: Isa>(isa: I, function: Function, on: impl Operands<I, 1>) {
    match function {
        Function::Abs => map!(isa, on, |x| x.abs()),
        Function::Exp => map!(isa, on, |x| exp(isa, x)),
        Function::Ln => map!(isa, on, |x| ln(isa, x)),
        Function::Sigmoid => map!(isa, on, |x| sigmoid(isa, x)),
        Function::Tanh => map!(isa, on, |x| tanh(isa, x)),
        Function::Sqrt => map!(isa, on, |x| x.sqrt()),
        Function::Sin => map!(isa, on, |x| sin(isa, x)),
        Function::Erf => map!(isa, on, |x| erf(isa, x)),
        Function::Floor => map!(isa, on, |x| x.floor()),
        Function::Round => map!(isa, on, |x| x.round_ties_even()),
    }
}

#[inline(always)]
pub(super) fn binary<I: Isa>(isa: I, op: Binary, on: impl Operands<I, 2>) {
    let (zero, one) = (isa.splat(0.0), isa.splat(1.0));
    match op {
        Binary::Add => map!(isa, on, |a, b| a + b),
        Binary::Sub => map!(isa, on, |a, b| a - b),
        Binary::Mul => map!(isa, on, |a, b| a * b),
        Binary::Div => map!(isa, on, |a, b| a / b),
        Binary::Min => map!(isa, on, |a, b| b.simd_lt(a).select(b, a)),
        Binary::Max => map!(isa, on, |a, b| b.simd_gt(a).select(b, a)),
        Binary::Greater => map!(isa, on, |a, b| a.simd_gt(b).select(one, zero)),
        Binary::Equal => map!(isa, on, |a, b| a.simd_eq(b).select(one, zero)),
    }
}

#[inline(always)]
pub(super) fn select<I: Isa>(isa: I, on: impl Operands<I, 3>) {
    let zero = isa.splat(0.0);
    map!(isa, on, |condition, yes, no| condition.simd_eq(zero).select(no, yes));
}
