//! Elementwise operations as ONNX operators.

use std::f32::consts::FRAC_1_SQRT_2;

use super::builder::{Builder, Value};
use super::proto::{Attribute, DataType};
use crate::config::Activation;
use crate::nn::graph::op::{Binary, LEAKY_SLOPE, Unary};

impl Builder {
    pub(super) fn cast(&mut self, x: Value, to: DataType) -> Value {
        self.apply_with("Cast", &[x], [Attribute::of_int("to", to as i64)])
    }

    pub(super) fn unary(&mut self, op: Unary, x: Value) -> Value {
        let operator = match op {
            Unary::Activation(Activation::Tanh) => "Tanh",
            Unary::Activation(Activation::Relu) => "Relu",
            Unary::Activation(Activation::Elu) => "Elu",
            Unary::Neg => "Neg",
            Unary::Abs => "Abs",
            Unary::Exp => "Exp",
            Unary::Ln => "Log",
            Unary::Sigmoid => "Sigmoid",
            Unary::Sqrt => "Sqrt",
            Unary::Sin => "Sin",
            Unary::Erf => "Erf",
            Unary::Floor => "Floor",
            Unary::Round => "Round",
            Unary::Activation(Activation::LeakyRelu) => {
                return self.apply_with(
                    "LeakyRelu",
                    &[x],
                    [Attribute::of_float("alpha", LEAKY_SLOPE)],
                );
            }
            Unary::Activation(Activation::Silu) => {
                let share = self.apply("Sigmoid", &[x]);
                return self.apply("Mul", &[x, share]);
            }
            Unary::Activation(Activation::Gelu) => {
                let (scaled, half) =
                    (self.combine("Mul", x, &[FRAC_1_SQRT_2]), self.combine("Mul", x, &[0.5]));
                let erf = self.apply("Erf", &[scaled]);
                let twice = self.combine("Add", erf, &[1.0]);
                return self.apply("Mul", &[half, twice]);
            }
            Unary::LogSigmoid => {
                return ["Neg", "Softplus", "Neg"]
                    .into_iter()
                    .fold(x, |x, operator| self.apply(operator, &[x]));
            }
        };
        self.apply(operator, &[x])
    }

    pub(super) fn binary(&mut self, op: Binary, operands: &[Value]) -> Value {
        let operator = match op {
            Binary::Add => "Add",
            Binary::Sub => "Sub",
            Binary::Mul => "Mul",
            Binary::Div => "Div",
            Binary::Min => "Min",
            Binary::Max => "Max",
            Binary::Greater => "Greater",
            Binary::Equal => "Equal",
        };
        let y = self.apply(operator, operands);
        if matches!(op, Binary::Greater | Binary::Equal) {
            self.cast(y, DataType::Float)
        } else {
            y
        }
    }

    pub(super) fn select(&mut self, operands: &[Value]) -> Value {
        let condition = self.cast(operands[0], DataType::Bool);
        self.apply("Where", &[condition, operands[1], operands[2]])
    }
}
