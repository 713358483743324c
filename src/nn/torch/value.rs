//! A node's value, and the elementwise operations.

use tch::{Device, Kind, Tensor};

use super::library::Result;
use crate::config::Activation;
use crate::nn::graph::op::{Binary, Unary};

pub(super) enum Value {
    /// It stays on the host, and reaches the device as an argument of a kernel.
    Number(f64),
    /// It has a row for each sample, or one for all.
    Tensor(Tensor),
}

impl Value {
    pub fn tensor(&self, device: Device) -> Result<Tensor> {
        match self {
            Self::Number(number) => Tensor::f_full([1, 1], *number, (Kind::Float, device)),
            Self::Tensor(tensor) => Ok(tensor.shallow_clone()),
        }
    }

    /// As an operand of an elementwise operation that gives an image, or a vector.
    pub fn operand(&self, is_image: bool) -> Result<Self> {
        Ok(match self {
            Self::Number(number) => Self::Number(*number),
            Self::Tensor(x) if is_image && x.dim() == 2 => {
                Self::Tensor(x.f_reshape([-1, 1, 1, 1])?)
            }
            Self::Tensor(x) => Self::Tensor(x.shallow_clone()),
        })
    }

    pub fn unary(&self, op: Unary, device: Device) -> Result<Self> {
        let x = match self {
            Self::Number(x) => return Ok(Self::Number(op.apply(*x))),
            Self::Tensor(_) => self.floats(device)?,
        };
        let y = match op {
            Unary::Activation(Activation::Tanh) => x.f_tanh(),
            Unary::Activation(Activation::Relu) => x.f_relu(),
            // libtorch's default slope is `LEAKY_SLOPE`.
            Unary::Activation(Activation::LeakyRelu) => x.f_leaky_relu(),
            Unary::Activation(Activation::Elu) => x.f_elu(),
            Unary::Activation(Activation::Silu) => x.f_silu(),
            Unary::Activation(Activation::Gelu) => x.f_gelu("none"),
            Unary::Neg => x.f_neg(),
            Unary::Abs => x.f_abs(),
            Unary::Exp => x.f_exp(),
            Unary::Ln => x.f_log(),
            Unary::Sigmoid => x.f_sigmoid(),
            Unary::LogSigmoid => x.f_log_sigmoid(),
            Unary::Sqrt => x.f_sqrt(),
            Unary::Sin => x.f_sin(),
            Unary::Erf => x.f_erf(),
            Unary::Floor => x.f_floor(),
            Unary::Round => x.f_round(),
        };
        y.map(Self::Tensor)
    }

    pub fn binary(&self, op: Binary, other: &Self, device: Device) -> Result<Self> {
        use Value::Number;
        let (a, b) = (|| self.floats(device), || other.floats(device));
        let y = match (op, self, other) {
            (_, Number(a), Number(b)) => return Ok(Number(op.apply(*a, *b))),
            (Binary::Add, _, Number(c)) => a()?.f_add_scalar(*c),
            (Binary::Add, Number(c), _) => b()?.f_add_scalar(*c),
            (Binary::Mul, _, Number(c)) => a()?.f_mul_scalar(*c),
            (Binary::Mul, Number(c), _) => b()?.f_mul_scalar(*c),
            (Binary::Sub, _, Number(c)) => a()?.f_sub_scalar(*c),
            (Binary::Sub, Number(c), _) => b()?.f_rsub_scalar(*c),
            (Binary::Min, _, Number(c)) => a()?.f_clamp_max(*c),
            (Binary::Max, _, Number(c)) => a()?.f_clamp_min(*c),
            (Binary::Greater, _, Number(c)) => a()?.f_gt(*c),
            _ => {
                let (a, b) = (a()?, b()?);
                match op {
                    Binary::Add => a.f_add(&b),
                    Binary::Sub => a.f_sub(&b),
                    Binary::Mul => a.f_mul(&b),
                    Binary::Div => a.f_div(&b),
                    // libtorch's own would split the gradient in a tie.
                    Binary::Min => b.f_where_self(&b.f_lt_tensor(&a)?, &a),
                    Binary::Max => b.f_where_self(&b.f_gt_tensor(&a)?, &a),
                    Binary::Greater => a.f_gt_tensor(&b),
                    Binary::Equal => a.f_eq_tensor(&b),
                }
            }
        };
        y.map(Self::Tensor)
    }

    pub fn select(&self, yes: &Self, no: &Self, device: Device) -> Result<Self> {
        let condition = self.tensor(device)?.f_to_kind(Kind::Bool)?;
        let y = match (yes, no) {
            (_, Self::Number(no)) => {
                Tensor::f_where_scalarother(&yes.floats(device)?, &condition, *no)
            }
            (Self::Number(yes), _) => {
                Tensor::f_where_scalarself(&condition, *yes, &no.floats(device)?)
            }
            _ => yes.floats(device)?.f_where_self(&condition, &no.floats(device)?),
        };
        y.map(Self::Tensor)
    }

    /// Flags and comparisons stay bools until something computes with them.
    pub fn floats(&self, device: Device) -> Result<Tensor> {
        let tensor = self.tensor(device)?;
        if tensor.kind() == Kind::Float { Ok(tensor) } else { tensor.f_to_kind(Kind::Float) }
    }
}
