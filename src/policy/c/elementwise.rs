//! The operations on one number at a time.

use super::source::{Pointer, Source, literal};
use crate::config::Activation;
use crate::nn::graph::op::{Binary, LEAKY_SLOPE, Node, Op, Shape, Unary, size};

pub(super) fn print(source: &mut Source, node: &Node, x: &[(&Pointer, Shape)], y: &Pointer) {
    let operand = |(name, (x, shape)): (&str, &(&Pointer, Shape))| {
        format!("{name} = {}", x.at(if size(shape) == 1 { "0" } else { "i" }))
    };
    let operands = Vec::from_iter(["a", "b", "c"].into_iter().zip(x).map(operand)).join(", ");
    let leaky = format!("a < 0.0f ? {} * a : a", literal(LEAKY_SLOPE));
    let result = match node.op {
        Op::Unary(Unary::Activation(activation)) => match activation {
            Activation::Tanh => "$_tanh(a)",
            Activation::Relu => "a < 0.0f ? 0.0f : a",
            Activation::LeakyRelu => &leaky,
            Activation::Elu => "a < 0.0f ? expm1f(a) : a",
            Activation::Silu => "a * $_sigmoid(a)",
            Activation::Gelu => "0.5f * a * (1.0f + erff(0.70710678f * a))",
        },
        Op::Unary(Unary::Neg) => "-a",
        Op::Unary(Unary::Abs) => "fabsf(a)",
        Op::Unary(Unary::Exp) => "expf(a)",
        Op::Unary(Unary::Ln) => "logf(a)",
        Op::Unary(Unary::Sigmoid) => "$_sigmoid(a)",
        Op::Unary(Unary::LogSigmoid) => "(a < 0.0f ? a : 0.0f) - log1pf(expf(-fabsf(a)))",
        Op::Unary(Unary::Sqrt) => "sqrtf(a)",
        Op::Unary(Unary::Sin) => "sinf(a)",
        Op::Unary(Unary::Erf) => "erff(a)",
        Op::Unary(Unary::Floor) => "floorf(a)",
        Op::Unary(Unary::Round) => "rintf(a)",
        Op::Binary(Binary::Add) => "a + b",
        Op::Binary(Binary::Sub) => "a - b",
        Op::Binary(Binary::Mul) => "a * b",
        Op::Binary(Binary::Div) => "a / b",
        Op::Binary(Binary::Min) => "b < a ? b : a",
        Op::Binary(Binary::Max) => "b > a ? b : a",
        Op::Binary(Binary::Greater) => "a > b ? 1.0f : 0.0f",
        Op::Binary(Binary::Equal) => "a == b ? 1.0f : 0.0f",
        _ => "a != 0.0f ? b : c",
    };
    source.loops(&[("i", node.width())], |source| {
        source.line(format_args!("const float {operands};"));
        source.line(format_args!("{} = {result};", y.at("i")));
    });
}
