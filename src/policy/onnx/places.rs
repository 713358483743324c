//! The operations that count [by place](crate::nn::graph::places). In ONNX, a vector has the axes batch
//! and column, and an image has batch, channel, row and column.

use super::builder::{Builder, Value};
use super::proto::Attribute;
use crate::nn::graph::op::{Node, Op, Shape, size};
use crate::nn::graph::places::{Picks, Reduction, Transposed, Window, places};

impl Builder {
    fn transpose(&mut self, x: Value, order: &[i64]) -> Value {
        self.apply_with("Transpose", &[x], [Attribute::of_ints("perm", order)])
    }

    /// With its channels as the last axis.
    pub(super) fn by_place(&mut self, x: Value, shape: Shape) -> Value {
        if places(shape) == 1 { x } else { self.transpose(x, &[0, 2, 3, 1]) }
    }

    /// The inverse, of a value with any axes.
    pub(super) fn by_channel(
        &mut self,
        x: Value,
        shape @ [channels, height, width]: Shape,
    ) -> Value {
        if places(shape) == 1 {
            return self.reshape(x, &[channels]);
        }
        let x = self.reshape(x, &[height, width, channels]);
        self.transpose(x, &[0, 3, 1, 2])
    }

    /// An `operator` that slides a window over its first operand, which has the first of the `shapes`.
    pub(super) fn windowed(
        &mut self,
        (operator, more): (&str, Option<Attribute>),
        Window { kernel, stride, padding }: Window,
        operands: &[Value],
        [input, output]: [Shape; 2],
    ) -> Value {
        let mut operands = operands.to_vec();
        if places(input) == 1 {
            operands[0] = self.reshape(operands[0], &input);
        }
        let sides =
            [("kernel_shape", &kernel[..]), ("strides", &stride), ("pads", &padding.repeat(2))]
                .map(|(name, sides)| {
                    Attribute::of_ints(name, &Vec::from_iter(sides.iter().map(|&side| side as i64)))
                });
        let y = self.apply_with(operator, &operands, Vec::from_iter(sides.into_iter().chain(more)));
        if places(output) == 1 { self.reshape(y, &output[..1]) } else { y }
    }

    /// Each input comes with its shape.
    pub(super) fn over_places(&mut self, node: &Node, inputs: &[(Value, Shape)]) -> Value {
        let (x, input) = inputs[0];
        if let Op::Pool(reduction, window) = node.op {
            let shapes = [input, node.shape];
            if reduction == Reduction::Max {
                return self.windowed(("MaxPool", None), window, &[x], shapes);
            }
            let with_padding = Some(Attribute::of_int("count_include_pad", 1));
            let mean = self.windowed(("AveragePool", with_padding), window, &[x], shapes);
            return self.combine("Mul", mean, &[size(&window.kernel) as f32]);
        }
        let x = self.by_place(x, input);
        let y = match node.op {
            Op::Take(ref picks) => self.take(x, size(&input), picks),
            Op::Reduce(reduction, ref sides) => {
                let x = self.reshape(x, &Vec::from_iter(sides.iter().map(|side| side.0)));
                let axes = Vec::from_iter(
                    (1..).zip(sides).filter(|(_, side)| side.1).map(|(axis, _)| axis),
                );
                match reduction {
                    Reduction::Max => {
                        self.apply_with("ReduceMax", &[x], [Attribute::of_ints("axes", &axes)])
                    }
                    Reduction::Sum => {
                        let axes = self.ints(&axes);
                        self.apply("ReduceSum", &[x, axes])
                    }
                }
            }
            Op::Softmax => {
                let (finite, least) =
                    (self.combine("Max", x, &[f32::MIN]), self.floats(&[f32::MIN]));
                let (shares, zero) = (self.apply("Softmax", &[finite]), self.floats(&[0.0]));
                let is_ruled_out = self.apply("Less", &[x, least]);
                self.apply("Where", &[is_ruled_out, zero, shares])
            }
            Op::Product { count, transposed } => {
                let second = self.by_place(inputs[1].0, inputs[1].1);
                let factors =
                    [(x, input, Transposed::First), (second, inputs[1].1, Transposed::Second)];
                let factors = factors.map(|(x, shape, flipped_by)| {
                    let matrices = self.reshape(x, &[count, places(shape) / count, shape[0]]);
                    if transposed == flipped_by {
                        self.transpose(matrices, &[0, 1, 3, 2])
                    } else {
                        matrices
                    }
                });
                self.apply("MatMul", &factors)
            }
            _ => unreachable!("{:?} counts by channel", node.op),
        };
        self.by_channel(y, node.shape)
    }

    /// From `width` numbers.
    fn take(&mut self, x: Value, width: usize, picks: &Picks) -> Value {
        let x = self.reshape(x, &[width]);
        if let Picks::Strided { start, sides } = picks
            && let [(length, 1)] = sides[..]
        {
            return self.columns(x, *start, length);
        }
        let indices =
            self.ints(&Vec::from_iter(picks.indices().into_iter().map(|index| index as i64)));
        self.apply_with("Gather", &[x, indices], [Attribute::of_int("axis", 1)])
    }
}
