//! A dense layer, and the norm after it.

use super::buffer::{Buffer, Parameters, Shape};
use super::chain::Builder;
use super::linear::Linear;
use super::math::{elu_in_place, silu_in_place, tanh_in_place};
use super::narrow::add_rows;
use super::norm::Norm;
use super::product::{Finish, Start, Strided};
use super::simd::Isa;
use crate::config::Activation;
use crate::nn::Layer;
use crate::nn::architecture::LEAKY_SLOPE;

pub(super) struct Dense {
    pub linear: Linear,
    /// Where it is in the parameters.
    bias: usize,
    activation: Activation,
    activations: Buffer,
    /// The activation's, for those whose slope is not found from their value.
    slopes: Buffer,
    /// With the offset of its parameters.
    norm: Option<(Norm, usize)>,
}

impl Dense {
    pub fn new(layer: &Layer, activation: Activation, builder: &mut Builder) -> Self {
        let width = layer.output[0];
        Self {
            linear: builder.input_weights(layer, (1, width)),
            bias: builder.layout.add(&layer.tensors[1]),
            activation,
            activations: Buffer::default(),
            slopes: Buffer::default(),
            norm: None,
        }
    }

    pub fn add_norm(&mut self, layer: &Layer, builder: &mut Builder) {
        let [gain, _] = [0, 1].map(|index| builder.layout.add(&layer.tensors[index]));
        self.norm = Some((Norm::new(layer.output[0]), gain));
    }

    #[inline(always)]
    pub fn outputs(&self) -> Strided<'_> {
        let values = self.norm.as_ref().map_or(&self.activations, |(norm, _)| &norm.outputs);
        Strided::rows(values, self.linear.shape.stride())
    }

    #[inline(always)]
    pub fn forward<I: Isa>(
        &mut self,
        on @ (isa, parameters): (I, &Parameters),
        x: (Strided, usize),
    ) {
        let shape = Shape { rows: x.1, ..self.linear.shape };
        let finish = match self.activation {
            Activation::Relu => Finish::Relu,
            Activation::LeakyRelu => Finish::Leaky(LEAKY_SLOPE),
            _ => Finish::Nothing,
        };
        let out = self.activations.grow(shape.rows * shape.stride());
        self.linear.forward(on, x, (Start::Bias(&parameters[self.bias..]), finish), out);
        match self.activation {
            Activation::Tanh => tanh_in_place(isa, out),
            Activation::Elu => elu_in_place(isa, out, self.slopes.grow(out.len())),
            Activation::Silu => silu_in_place(isa, out, self.slopes.grow(out.len())),
            Activation::Relu | Activation::LeakyRelu => {}
        }
        if let Some((norm, offset)) = &mut self.norm {
            norm.forward(isa, out, shape, &parameters[*offset..]);
        }
    }

    fn activation_slope(&self) -> Finish<'_> {
        match self.activation {
            Activation::Tanh => Finish::TanhSlope(&self.activations),
            Activation::Relu => Finish::ReluSlope(&self.activations),
            Activation::LeakyRelu => Finish::LeakySlope(&self.activations, LEAKY_SLOPE),
            Activation::Elu | Activation::Silu => Finish::Times(&self.slopes),
        }
    }

    /// What the product that gives the deltas at its outputs does to them.
    pub fn finish(&self) -> Finish<'_> {
        if self.norm.is_some() { Finish::Nothing } else { self.activation_slope() }
    }

    /// Turns those into the deltas before its activation, and adds to any gradient.
    pub fn backward<I: Isa>(
        &mut self,
        (isa, parameters): (I, &Parameters),
        x: (Strided, usize),
        deltas: &mut [f32],
        mut gradient: Option<&mut [f32]>,
    ) {
        let shape = Shape { rows: x.1, ..self.linear.shape };
        if let Some((norm, offset)) = &self.norm {
            let own = (&parameters[*offset..], gradient.as_mut().map(|all| &mut all[*offset..]));
            norm.backward(isa, (&self.activations, self.activation_slope()), shape, own, deltas);
        }
        if let Some(gradient) = gradient {
            self.linear.add_gradient(isa, x, deltas, gradient);
            add_rows(isa, deltas, shape, &mut gradient[self.bias..]);
        }
    }
}
