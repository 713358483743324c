//! The operations that count [by place](crate::nn::graph::places). An image's tensor has its channels
//! first among its sides and mostly last in memory, so counting by place seldom takes a copy.

use tch::Tensor;

use super::library::Result;
use crate::nn::graph::op::{Node, Op, Shape};
use crate::nn::graph::places::{Picks, Reduction, Transposed, Window};

pub(super) fn pair(sides: [usize; 2]) -> [i64; 2] {
    sides.map(|side| side as i64)
}

/// A vector becomes an image of one place.
pub(super) fn as_image(x: &Tensor) -> Result<Tensor> {
    if x.dim() == 2 { x.f_unflatten(1, [-1, 1, 1]) } else { Ok(x.shallow_clone()) }
}

/// With its channels as the last side.
pub(super) fn by_place(x: &Tensor) -> Result<Tensor> {
    if x.dim() == 2 { Ok(x.shallow_clone()) } else { x.f_permute([0, 2, 3, 1]) }
}

/// The inverse, of a tensor with any sides.
pub(super) fn from_places(x: &Tensor, shape: Shape) -> Result<Tensor> {
    match shape.map(|side| side as i64) {
        [width, 1, 1] => x.f_reshape([-1, width]),
        [channels, height, width] => {
            x.f_reshape([-1, height, width, channels])?.f_permute([0, 3, 1, 2])
        }
    }
}

/// `listed` is what a `Take` has of indices, on the device.
pub(super) fn compute(node: &Node, inputs: &[Tensor], listed: Option<&Tensor>) -> Result<Tensor> {
    let x = by_place(&inputs[0])?;
    let y = match node.op {
        Op::Take(Picks::Strided { start, ref sides }) => {
            let all = x.f_contiguous()?.f_flatten(1, -1)?;
            let ((rows, width), start) = (all.size2()?, start as i64);
            let sides = sides.iter().map(|&(length, step)| (length as i64, step as i64));
            let (lengths, steps): (Vec<i64>, Vec<i64>) =
                [(rows, width)].into_iter().chain(sides).unzip();
            let rest = if start > 0 { all.f_narrow(1, start, width - start)? } else { all };
            rest.f_as_strided(lengths, steps, None)?
        }
        Op::Take(_) => {
            x.f_flatten(1, -1)?.f_index_select(1, listed.expect("it has been uploaded"))?
        }
        Op::Reduce(reduction, ref sides) => {
            let lengths =
                Vec::from_iter([-1].into_iter().chain(sides.iter().map(|side| side.0 as i64)));
            let axes =
                Vec::from_iter((1..).zip(sides).filter(|(_, side)| side.1).map(|(axis, _)| axis));
            match reduction {
                Reduction::Sum => {
                    x.f_reshape(lengths)?.f_sum_dim_intlist(&axes[..], false, None)?
                }
                Reduction::Max => x.f_reshape(lengths)?.f_amax(&axes[..], false)?,
            }
        }
        Op::Pool(reduction, Window { kernel, stride, padding }) => {
            let (x, [kernel, stride, padding]) =
                (as_image(&inputs[0])?, [kernel, stride, padding].map(pair));
            by_place(&match reduction {
                Reduction::Sum => x.f_avg_pool2d(kernel, stride, padding, false, true, 1)?,
                Reduction::Max => x.f_max_pool2d(kernel, stride, padding, [1; 2], false)?,
            })?
        }
        Op::Softmax => x.f_internal_safe_softmax(-1, None)?,
        Op::Product { count, transposed } => {
            let matrices = |x: Tensor, flipped_by: Transposed| {
                let sides = x.size();
                let all = x.f_reshape([sides[0] * count as i64, -1, sides[sides.len() - 1]])?;
                if transposed == flipped_by { all.f_transpose(1, 2) } else { Ok(all) }
            };
            let second = matrices(by_place(&inputs[1])?, Transposed::Second)?;
            matrices(x, Transposed::First)?.f_bmm(&second)?
        }
        _ => unreachable!("{:?} is not computed here", node.op),
    };
    from_places(&y, node.shape)
}
