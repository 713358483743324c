//! The matrix product for layers that fit in cache: `C = finish(start + A B)`.
//!
//! A tile of C stays in registers for the whole sum. A's entries are broadcast one at a time, so A
//! may be transposed, narrow or unpadded for free; B and C are read and written as whole vectors.

use fearless_simd::prelude::*;

use super::buffer::Shape;
use super::simd::{Isa, vectorized};

/// A matrix whose entry `(row, k)` is `values[row * row_step + k * depth_step]`.
#[derive(Clone, Copy)]
pub(super) struct Strided<'a> {
    pub values: &'a [f32],
    pub row_step: usize,
    pub depth_step: usize,
}

impl<'a> Strided<'a> {
    pub fn rows(values: &'a [f32], stride: usize) -> Self {
        Self { values, row_step: stride, depth_step: 1 }
    }

    pub fn transposed(self) -> Self {
        Self { row_step: self.depth_step, depth_step: self.row_step, ..self }
    }
}

#[derive(Clone, Copy)]
pub(super) enum Start<'a> {
    Zero,
    /// This row, in every row.
    Bias(&'a [f32]),
    /// What C holds.
    Accumulate,
}

/// The `Derivative` forms multiply by an activation's derivative, given its outputs shaped like C.
#[derive(Clone, Copy)]
pub(super) enum Finish<'a> {
    Nothing,
    Relu,
    Leaky(f32),
    ReluDerivative(&'a [f32]),
    LeakyDerivative(&'a [f32], f32),
    TanhDerivative(&'a [f32]),
    /// By the derivative itself.
    Times(&'a [f32]),
}

impl Finish<'_> {
    /// By itself, as a product with no depth.
    pub fn apply<I: Isa>(self, isa: I, shape: Shape, c: &mut [f32]) {
        if !matches!(self, Self::Nothing) {
            let (a, start) = (Strided::rows(&[0.0], 0), Start::Accumulate);
            multiply(isa, &Product { a, b: &[], depth: 0, shape, start, finish: self }, c);
        }
    }
}

#[derive(Clone, Copy)]
pub(super) struct Product<'a> {
    pub a: Strided<'a>,
    /// `depth` rows, as wide as C's.
    pub b: &'a [f32],
    pub depth: usize,
    /// C's.
    pub shape: Shape,
    pub start: Start<'a>,
    pub finish: Finish<'a>,
}

pub(super) fn multiply<I: Isa>(isa: I, product: &Product, c: &mut [f32]) {
    let Product { a, b, depth, shape, start, finish } = *product;
    let (rows, columns, stride) = (shape.rows, shape.columns(), shape.stride());
    assert!(rows > 0);
    let extent = |rows: usize| (rows - 1) * stride + columns;
    assert!(a.values.len() > (rows - 1) * a.row_step + depth.saturating_sub(1) * a.depth_step);
    assert!((depth == 0 || b.len() >= extent(depth)) && c.len() >= extent(rows));
    if let Start::Bias(bias) = start {
        assert!(bias.len() >= columns);
    }
    if let Finish::ReluDerivative(y)
    | Finish::LeakyDerivative(y, _)
    | Finish::TanhDerivative(y)
    | Finish::Times(y) = finish
    {
        assert!(y.len() >= extent(rows));
    }

    // Six rows at a time fill the registers best. What is left over goes in shorter, wider tiles,
    // which keep enough sums in flight to hide the latency of a multiply-add.
    let c = c.as_mut_ptr();
    let tall = if rows % 6 == 2 && rows >= 8 { rows - 8 } else { rows - rows % 6 };
    let fours = rows - (rows - tall) % 4;
    let twos = rows - rows % 2;
    // SAFETY: the assertions above cover every row below `rows`, and the ranges end there.
    unsafe {
        if I::REGISTERS >= 32 {
            band::<I, 6, 4>(isa, product, c, 0..tall);
            band::<I, 4, 4>(isa, product, c, tall..fours);
        } else {
            band::<I, 6, 2>(isa, product, c, 0..tall);
            band::<I, 4, 2>(isa, product, c, tall..fours);
        }
        if I::REGISTERS >= 32 && rows - fours == 3 {
            return band::<I, 3, 4>(isa, product, c, fours..rows);
        }
        band::<I, 2, 4>(isa, product, c, fours..twos);
        band::<I, 1, 8>(isa, product, c, twos..rows);
    }
}

/// Computes `rows`, a multiple of `R` many, in tiles `V` vectors wide and then in narrower ones.
///
/// # Safety
/// The product must have passed [`multiply`]'s assertions for `c`, and `rows` lie within it.
#[inline(always)]
unsafe fn band<I: Isa, const R: usize, const V: usize>(
    isa: I,
    product: &Product,
    c: *mut f32,
    rows: std::ops::Range<usize>,
) {
    if rows.is_empty() {
        return;
    }
    let (mut column, columns) = (0, product.shape.columns());
    while column < columns {
        let left = (columns - column) / I::LANES;
        // SAFETY: the caller's promise; each panel is at most `left` vectors wide. Padded rows are
        // a multiple of 16 floats, so only 16-lane vectors can leave a single one.
        column += I::LANES
            * unsafe {
                match left {
                    _ if left >= V => panel::<I, R, V>(isa, product, c, rows.clone(), column),
                    4.. if V > 4 => panel::<I, R, 4>(isa, product, c, rows.clone(), column),
                    1 if I::LANES == 16 => panel::<I, R, 1>(isa, product, c, rows.clone(), column),
                    _ => panel::<I, R, 2>(isa, product, c, rows.clone(), column),
                }
            };
    }
}

/// Computes `V` vectors from `column` on, in each of `rows`, and returns `V`. That strip of B
/// stays in L1 while the rows of A stream past.
///
/// # Safety
/// As for [`band`], and the strip must lie within the padded width.
#[inline(never)]
#[expect(clippy::needless_range_loop, reason = "constant bounds unroll into registers")]
unsafe fn panel<I: Isa, const R: usize, const V: usize>(
    isa: I,
    product: &Product,
    c: *mut f32,
    rows: std::ops::Range<usize>,
    column: usize,
) -> usize {
    // SAFETY: every pointer below is at a row in `rows` or a `k` below `depth`, within the strip.
    vectorized!(isa, unsafe {
        let Product { a, b, depth, shape, start, finish } = *product;
        let (stride, zero) = (shape.stride(), isa.splat(0.0));
        let mut row = rows.start;
        while row < rows.end {
            let corner = row * stride + column;
            let mut sums = [[zero; V]; R];
            macro_rules! each {
                (|$sum:ident, $r:ident, $v:ident| $body:expr) => {
                    for $r in 0..R {
                        for $v in 0..V {
                            let $sum = &mut sums[$r][$v];
                            $body;
                        }
                    }
                };
            }
            macro_rules! at {
                ($base:expr, $r:ident, $v:ident) => {
                    $base.add(corner + $r * stride + $v * I::LANES)
                };
            }
            match start {
                Start::Zero => {}
                Start::Bias(bias) => {
                    each!(|sum, r, v| *sum = isa.read(bias.as_ptr().add(column + v * I::LANES)))
                }
                Start::Accumulate => each!(|sum, r, v| *sum = isa.read(at!(c, r, v))),
            }

            let (mut from_a, mut from_b) =
                (a.values.as_ptr().add(row * a.row_step), b.as_ptr().wrapping_add(column));
            for _ in 0..depth {
                let mut strip = [zero; V];
                for v in 0..V {
                    strip[v] = isa.read(from_b.add(v * I::LANES));
                }
                for r in 0..R {
                    let factor = isa.splat(*from_a.add(r * a.row_step));
                    for v in 0..V {
                        sums[r][v] = factor.mul_add(strip[v], sums[r][v]);
                    }
                }
                (from_a, from_b) = (from_a.wrapping_add(a.depth_step), from_b.wrapping_add(stride));
            }

            macro_rules! store {
                (|$sum:ident| $value:expr) => {
                    each!(|sum, r, v| {
                        let $sum = *sum;
                        isa.write(at!(c, r, v), $value)
                    })
                };
                ($outputs:ident, |$sum:ident, $y:ident| $value:expr) => {
                    each!(|sum, r, v| {
                        let ($sum, $y) = (*sum, isa.read(at!($outputs.as_ptr(), r, v)));
                        isa.write(at!(c, r, v), $value)
                    })
                };
            }
            match finish {
                Finish::Nothing => store!(|x| x),
                Finish::Relu => store!(|x| zero.max(x)),
                Finish::Leaky(slope) => store!(|x| x.max(x * slope)),
                Finish::ReluDerivative(ys) => store!(ys, |x, y| y.simd_gt(zero).select(x, zero)),
                Finish::LeakyDerivative(ys, slope) => {
                    store!(ys, |x, y| y.simd_gt(zero).select(x, x * slope))
                }
                Finish::TanhDerivative(ys) => store!(ys, |x, y| (-(x * y)).mul_add(y, x)),
                Finish::Times(ys) => store!(ys, |x, y| x * y),
            }
            row += R;
        }
    });
    V
}
