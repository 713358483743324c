//! The products of a first layer whose inputs are mostly zeros, as one-hot codes and boards are.

use fearless_simd::prelude::*;

use super::buffer::{Shape, padded};
use super::product::{Product, Start, Strided};
use super::simd::{Isa, vectorized};

/// Fewer inputs are not worth looking through.
pub(super) const LEAST_INPUTS: usize = 64;
/// An entry costs about so many times what it does in a dense product, which keeps weights in registers.
const COST: usize = 8;

/// The entries of a matrix that are not zero.
#[derive(Clone, Default)]
pub(super) struct Sparse {
    /// Each with its column, row after row.
    entries: Vec<(u32, f32)>,
    /// Where each row's begin, and where the last one's end.
    starts: Vec<usize>,
}

impl Sparse {
    /// Whether `x` has few enough. Its rows must be padded. A dense one shows by its first row.
    #[inline(never)]
    pub fn read<I: Isa>(&mut self, isa: I, x: Strided, Shape { rows, width }: Shape) -> bool {
        let Self { entries, starts } = self;
        entries.clear();
        starts.clear();
        starts.push(0);
        vectorized!(isa, {
            for row in 0..rows {
                let values = &x.values[row * x.row_step..][..padded(width)];
                for (block, values) in values.chunks(64).enumerate() {
                    let mut zeros = u64::MAX.unbounded_shl(values.len() as u32);
                    for at in (0..values.len()).step_by(I::LANES) {
                        zeros |= isa.load(values, at).simd_eq(isa.splat(0.0)).to_bitmask() << at;
                    }
                    while zeros != u64::MAX {
                        let at = zeros.trailing_ones() as usize;
                        entries.push(((64 * block + at) as u32, values[at]));
                        zeros |= zeros + 1;
                    }
                }
                starts.push(entries.len());
                // A few full rows may come first.
                if entries.len() * COST > (row + 4).min(rows) * width {
                    return false;
                }
            }
            true
        })
    }

    #[inline(always)]
    fn rows(&self) -> impl Iterator<Item = &[(u32, f32)]> {
        self.starts.windows(2).map(|ends| &self.entries[ends[0]..ends[1]])
    }

    /// The `product`, whose A has been read. It adds in the same order, and so gives the same bits.
    #[inline(never)]
    pub fn multiply<I: Isa>(&self, isa: I, product: &Product, c: &mut [f32]) {
        let (mut column, columns) = (0, product.shape.columns());
        while column < columns {
            column += I::LANES
                * match (columns - column) / I::LANES {
                    8.. => self.strip::<I, 8>(isa, product, column, c),
                    4.. => self.strip::<I, 4>(isa, product, column, c),
                    _ => self.strip::<I, 1>(isa, product, column, c),
                };
        }
        product.finish.apply(isa, product.shape, c);
    }

    /// Computes `V` vectors from `column` on, and returns `V`.
    fn strip<I: Isa, const V: usize>(
        &self,
        isa: I,
        &Product { b, shape, start, .. }: &Product,
        column: usize,
        c: &mut [f32],
    ) -> usize {
        let (stride, width) = (shape.stride(), V * I::LANES);
        vectorized!(isa, {
            for (row, entries) in self.rows().enumerate() {
                let (c, mut sums) = (&mut c[row * stride + column..][..width], [isa.splat(0.0); V]);
                for (v, sum) in sums.iter_mut().enumerate() {
                    match start {
                        Start::Zero => {}
                        Start::Bias(bias) => *sum = isa.load(bias, column + v * I::LANES),
                        Start::Accumulate => *sum = isa.load(c, v * I::LANES),
                    }
                }
                for &(k, x) in entries {
                    let (b, x) = (&b[k as usize * stride + column..][..width], isa.splat(x));
                    for (v, sum) in sums.iter_mut().enumerate() {
                        *sum = x.mul_add(isa.load(b, v * I::LANES), *sum);
                    }
                }
                for (v, &sum) in sums.iter().enumerate() {
                    isa.store(c, v * I::LANES, sum);
                }
            }
        });
        V
    }

    /// `gradient += xᵀ deltas`, for the `x` that has been read. `shape` is the gradient's.
    #[inline(never)]
    pub fn add_gradient<I: Isa>(&self, isa: I, deltas: &[f32], shape: Shape, gradient: &mut [f32]) {
        let (stride, columns) = (shape.stride(), shape.columns());
        vectorized!(isa, {
            for (entries, deltas) in self.rows().zip(deltas.chunks(stride)) {
                for &(k, x) in entries {
                    let (sums, x) = (&mut gradient[k as usize * stride..][..columns], isa.splat(x));
                    let pairs = sums.chunks_exact_mut(I::LANES).zip(deltas.chunks_exact(I::LANES));
                    for (sum, delta) in pairs {
                        isa.store(sum, 0, x.mul_add(isa.load(delta, 0), isa.load(sum, 0)));
                    }
                }
            }
        });
    }
}
