//! Taking numbers from elsewhere in a sample or from a table, and adding them back.

use std::sync::Arc;

use fearless_simd::prelude::*;

use super::super::buffer::padded;
use super::super::matrix::{Geometry, Matrix};
use super::super::simd::{Isa, vectorized};
use super::Rows;
use crate::nn::graph::places::{Picks, Reduction};

/// Neighbouring numbers of the value that picks, whose picks lie `step` apart.
#[derive(Clone, Copy)]
struct Run {
    picker: usize,
    picked: usize,
    length: usize,
    step: usize,
}

/// [`Picks`] between two matrices.
#[derive(Clone)]
pub(in super::super) struct Moves(Arc<[Run]>);

impl Moves {
    pub fn new(picks: &Picks, picker: Geometry, picked: Geometry) -> Self {
        let mut runs: Vec<Run> = vec![];
        for (index, pick) in picks.indices().into_iter().enumerate() {
            let (picker, picked) = (picker.offset_by_place(index), picked.offset_by_place(pick));
            let last = runs.last_mut().filter(|run| run.picker + run.length == picker);
            match last {
                Some(run) if run.length == 1 && picked >= run.picked => {
                    (run.length, run.step) = (2, picked - run.picked)
                }
                Some(run) if run.picked + run.length * run.step == picked => run.length += 1,
                _ => runs.push(Run { picker, picked, length: 1, step: 1 }),
            }
        }
        Self(runs.into())
    }

    pub(super) fn take<I: Isa>(&self, isa: I, x: Rows, (out, to): (&mut [f32], Matrix)) {
        vectorized!(isa, {
            for (sample, out) in out.chunks_exact_mut(to.step).enumerate() {
                let x = x.of(sample);
                for &Run { picker, picked, length, step } in &*self.0 {
                    let (x, out) = (&x[picked..], &mut out[picker..][..length]);
                    match step {
                        0 if length >= I::LANES => cover(
                            isa,
                            out,
                            #[inline(always)]
                            |_| isa.splat(x[0]),
                        ),
                        1 if length >= I::LANES => cover(
                            isa,
                            out,
                            #[inline(always)]
                            |at| isa.load(x, at),
                        ),
                        _ => (0..length).for_each(|at| out[at] = x[at * step]),
                    }
                }
            }
        });
    }

    pub(super) fn fold<I: Isa>(
        &self,
        isa: I,
        (reduction, goes_on): (Reduction, bool),
        x: Rows,
        (out, to): (&mut [f32], Matrix),
    ) {
        match reduction {
            Reduction::Sum => {
                if !goes_on {
                    out.fill(0.0);
                }
                self.fold_by::<I, false>(isa, x, (out, to));
            }
            Reduction::Max => {
                let place = to.by_place(1);
                let places = out.chunks_exact_mut(place.stride());
                places.for_each(|numbers| numbers[..place.width].fill(f32::NEG_INFINITY));
                self.fold_by::<I, true>(isa, x, (out, to));
            }
        }
    }

    /// A NaN stays one, also in a maximum.
    fn fold_by<I: Isa, const IS_MAX: bool>(
        &self,
        isa: I,
        x: Rows,
        (out, to): (&mut [f32], Matrix),
    ) {
        let of_two = |a: f32, b: f32| match IS_MAX {
            true if b > a || b.is_nan() => b,
            true => a,
            false => a + b,
        };
        vectorized!(isa, {
            for (sample, out) in out.chunks_exact_mut(to.step).enumerate() {
                let x = x.of(sample);
                for &Run { picker, picked, length, step } in &*self.0 {
                    let (x, out) = (&x[picker..][..length], &mut out[picked..]);
                    let mut done = 0;
                    while step == 1 && done + I::LANES <= length {
                        let (a, b) = (isa.load(out, done), isa.load(x, done));
                        let larger = b.simd_eq(b).select(b.simd_gt(a).select(b, a), b);
                        isa.store(out, done, if IS_MAX { larger } else { a + b });
                        done += I::LANES;
                    }
                    if step == 0 && !IS_MAX && length >= I::LANES {
                        let mut total = isa.splat(0.0);
                        while done + I::LANES <= length {
                            total += isa.load(x, done);
                            done += I::LANES;
                        }
                        out[0] += total.reduce_sum();
                    }
                    match step {
                        0 => out[0] = x[done..].iter().copied().fold(out[0], of_two),
                        _ => (done..length)
                            .for_each(|at| out[at * step] = of_two(out[at * step], x[at])),
                    }
                }
            }
        });
    }
}

/// Writes all of `out`, which is at least a vector long. Its last vector may overlap the one before.
#[inline(always)]
fn cover<I: Isa>(isa: I, out: &mut [f32], vector_at: impl Fn(usize) -> I::Vector) {
    let (last, mut at) = (out.len() - I::LANES, 0);
    loop {
        // The bound keeps this from becoming a call to `memcpy`, which would take longer.
        isa.store(out, at.min(last), vector_at(at.min(last)));
        if at >= last {
            return;
        }
        at += I::LANES;
    }
}

/// The row that an index names, in a table of so many.
#[inline(always)]
fn row_at(index: f32, rows: usize) -> Option<usize> {
    (index >= 0.0 && (index as usize) < rows).then_some(index as usize)
}

/// The table's rows are padded.
pub(super) fn look_up<I: Isa>(
    isa: I,
    indices: Rows,
    (table, rows): (&[f32], usize),
    (out, to): (&mut [f32], Matrix),
) {
    let place = to.by_place(1);
    let width = padded(place.width);
    vectorized!(isa, {
        for (sample, out) in out.chunks_exact_mut(to.step).enumerate() {
            for (&index, out) in indices.of(sample).iter().zip(out.chunks_exact_mut(place.stride()))
            {
                match row_at(index, rows) {
                    Some(row) => cover(
                        isa,
                        &mut out[..width],
                        #[inline(always)]
                        |at| isa.load(table, row * width + at),
                    ),
                    None => out[..place.width].fill(f32::NAN),
                }
            }
        }
    });
}

pub(super) fn add_to_table<I: Isa>(
    isa: I,
    (indices, samples): (Rows, usize),
    (dy, matrix): (Rows, Matrix),
    (table, rows): (&mut [f32], usize),
) {
    let place = matrix.by_place(1);
    let width = padded(place.width);
    vectorized!(isa, {
        for sample in 0..samples {
            let indices = &indices.of(sample)[..place.rows];
            for (&index, dy) in indices.iter().zip(dy.of(sample).chunks_exact(place.stride())) {
                let Some(row) = row_at(index, rows) else { continue };
                let sums = table[row * width..][..width].chunks_exact_mut(I::LANES);
                for (sum, dy) in sums.zip(dy.chunks_exact(I::LANES)) {
                    isa.store(sum, 0, isa.load(sum, 0) + isa.load(dy, 0));
                }
            }
        }
    });
}
