//! Each kernel against a naive version, on each instruction set, at awkward sizes.

mod blocked;

use fearless_simd::prelude::*;
use rand::RngExt;

use super::buffer::{Buffer, Shape, padded, stride};
use super::linear::accumulate;
use super::product::{Finish, Product, Start, Strided, multiply};
use super::simd::{InstructionSet, Isa, WithIsa};
use super::sparse::Sparse;
use super::{TILE, math, narrow};
use crate::math::random::{Purpose, Stream, stream};

macro_rules! kernel_test {
    ($name:ident, |$isa:ident: $I:ident| $body:block) => {
        #[test]
        fn $name() {
            struct Test;
            impl WithIsa for Test {
                type Output = ();
                fn run<$I: Isa>(self, $isa: $I) $body
            }
            InstructionSet::tested().into_iter().for_each(|set| set.dispatch(Test));
        }
    };
}

fn matrix(random: &mut Stream, rows: usize, width: usize) -> Buffer {
    let mut matrix = Buffer::zeros(padded(rows) * stride(width));
    for row in matrix.chunks_mut(stride(width)).take(rows) {
        row[..width].fill_with(|| random.random_range(-1.0..1.0));
    }
    matrix
}

const WIDTHS: [usize; 9] = [1, 7, 16, 17, 33, 64, 70, 112, 150];

kernel_test!(products_match_three_loops, |isa: I| {
    let mut random = stream(0, 0, Purpose::Weights);
    for (rows, width) in (1..=15).chain([20, 37]).flat_map(|rows| WIDTHS.map(|width| (rows, width)))
    {
        let (depth, shape) = (random.random_range(1..20), Shape { rows, width });
        let [b, bias, before, y] =
            [depth, 1, rows, rows].map(|rows| matrix(&mut random, rows, width));
        let (plain, turned) = (matrix(&mut random, rows, depth), matrix(&mut random, depth, rows));
        let (plain, turned) = (
            Strided::rows(&plain, stride(depth)),
            Strided::rows(&turned, stride(rows)).transposed(),
        );
        for (a, start, finish) in [
            (plain, Start::Bias(&bias), Finish::Relu),
            (plain, Start::Bias(&bias), Finish::Leaky(0.25)),
            (turned, Start::Accumulate, Finish::Nothing),
            (plain, Start::Zero, Finish::ReluDerivative(&y)),
            (turned, Start::Zero, Finish::LeakyDerivative(&y, 0.25)),
            (plain, Start::Zero, Finish::TanhDerivative(&y)),
            (plain, Start::Zero, Finish::Times(&y)),
        ] {
            let mut c = before.clone();
            multiply(isa, &Product { a, b: &b, depth, shape, start, finish }, &mut c);
            for (at, &got) in c.iter().enumerate() {
                let (row, column) = (at / shape.stride(), at % shape.stride());
                if row >= rows || column >= width {
                    assert_eq!(got, 0.0, "padding must stay zero");
                    continue;
                }
                let term = |k| {
                    a.values[row * a.row_step + k * a.depth_step] * b[k * shape.stride() + column]
                };
                let x = (0..depth).map(term).sum::<f32>()
                    + match start {
                        Start::Zero => 0.0,
                        Start::Bias(_) => bias[column],
                        Start::Accumulate => before[at],
                    };
                let expected = match finish {
                    Finish::Relu if x < 0.0 => 0.0,
                    Finish::Leaky(slope) if x < 0.0 => slope * x,
                    Finish::ReluDerivative(_) if y[at] <= 0.0 => 0.0,
                    Finish::LeakyDerivative(_, slope) if y[at] <= 0.0 => slope * x,
                    Finish::TanhDerivative(_) => x * (1.0 - y[at] * y[at]),
                    Finish::Times(_) => x * y[at],
                    _ => x,
                };
                assert!(
                    (got - expected).abs() < 1e-5,
                    "{rows}x{depth}x{width}: {got} != {expected}"
                );
            }
        }
    }
});

kernel_test!(skipping_zeros_gives_the_bits_of_the_dense_products, |isa: I| {
    let (mut random, mut sparse) = (stream(0, 0, Purpose::Weights), Sparse::default());
    for ((rows, depth), width) in
        [(1, 64), (7, 100), (40, 203)].into_iter().flat_map(|x| WIDTHS.map(|width| (x, width)))
    {
        let (mut x, inputs) = (matrix(&mut random, rows, depth), Shape { rows, width: depth });
        assert!(!sparse.read(isa, Strided::rows(&x, stride(depth)), inputs));
        x.iter_mut().filter(|x| x.abs() < 0.96).for_each(|x| *x = 0.0);
        (x[0], x[(rows - 1) * stride(depth) + depth - 1]) = (1e-30, -3.0);
        let (a, shape) = (Strided::rows(&x, stride(depth)), Shape { rows, width });
        assert!(sparse.read(isa, a, inputs));
        let [b, bias, y] = [depth, 1, rows].map(|rows| matrix(&mut random, rows, width));
        for start in [Start::Zero, Start::Bias(&bias), Start::Accumulate] {
            let product = Product { a, b: &b, depth, shape, start, finish: Finish::Leaky(0.25) };
            let (mut expected, mut got) = (y.clone(), y.clone());
            multiply(isa, &product, &mut expected);
            sparse.multiply(isa, &product, &mut got);
            assert_eq!(*got, *expected);
        }
        let (mut expected, mut got, shape) = (b.clone(), b.clone(), Shape { rows: depth, width });
        accumulate(isa, a.transposed(), &y, rows, shape, (&mut expected, false));
        sparse.add_gradient(isa, &y, shape, &mut got);
        assert_eq!(*got, *expected);
    }
});

kernel_test!(projections_sums_and_transposes_match_loops, |isa: I| {
    let mut random = stream(0, 0, Purpose::Weights);
    for (rows, width) in
        [1, 2, 3, 7, 18, TILE].into_iter().flat_map(|rows| WIDTHS.map(|width| (rows, width)))
    {
        let (shape, step) = (Shape { rows, width }, stride(width));
        let (x, weights, bias) =
            (matrix(&mut random, rows, width), matrix(&mut random, 2, width), [0.5, -2.0]);
        for output in 0..2 {
            let mut got = vec![0.0; rows];
            narrow::project(isa, &x, shape, (&weights[output * step..], bias[output]), &mut got);
            for row in 0..rows {
                let dot: f32 =
                    (0..width).map(|k| x[row * step + k] * weights[output * step + k]).sum();
                assert!((got[row] - dot - bias[output]).abs() < 1e-4);
                let (mut alone, weights) = ([0.0], (&weights[output * step..], bias[output]));
                narrow::project(
                    isa,
                    &x[row * step..],
                    Shape { rows: 1, width },
                    weights,
                    &mut alone,
                );
                assert_eq!(got[row], alone[0]);
            }
            assert!((narrow::sum(isa, &got) - got.iter().sum::<f32>()).abs() < 1e-3);
        }

        let mut turned = Buffer::zeros(padded(width) * stride(rows));
        narrow::transpose(isa, &x, shape, &mut turned);
        assert!(
            (0..rows).all(|r| (0..width).all(|c| turned[c * stride(rows) + r] == x[r * step + c]))
        );
    }
});

kernel_test!(approximations_keep_their_stated_error, |isa: I| {
    let first = |vector: I::Vector| f64::from(vector.as_slice()[0]);
    let points: Vec<f32> = (-8008..8008).map(|i| i as f32 * 0.01).collect();
    for &point in &points {
        let (x, exact) = (isa.splat(point), f64::from(point));
        assert!(
            (first(math::exp(isa, x)) / exact.exp() - 1.0).abs() < 3e-7 + 1e-7 * exact.abs(),
            "{point}"
        );
        assert!((first(math::sigmoid(isa, x)) - 1.0 / (1.0 + (-exact).exp())).abs() < 2e-7);
    }
    for exponent in (-37_000..38_000).step_by(7) {
        let x = 10f32.powf(exponent as f32 * 1e-3);
        assert!((first(math::sqrt(isa, isa.splat(x))) / f64::from(x).sqrt() - 1.0).abs() < 2e-7);
        let logarithm = f64::from(x).ln();
        assert!(
            (first(math::ln(isa, isa.splat(x))) - logarithm).abs() < 2e-7 * (1.0 + logarithm.abs()),
            "{x}"
        );
    }
    let edges =
        [0.0, 1.0, f32::INFINITY, -1.0, f32::NAN].map(|x| first(math::ln(isa, isa.splat(x))));
    assert!(
        edges[..3] == [f64::NEG_INFINITY, 0.0, f64::INFINITY]
            && edges[3].is_nan()
            && edges[4].is_nan()
    );
    assert_eq!(first(math::sqrt(isa, isa.splat(0.0))), 0.0);
    let mut tanhs = points.clone();
    math::tanh_in_place(isa, &mut tanhs);
    assert!(
        points.iter().zip(tanhs).all(|(&x, y)| (f64::from(x).tanh() - f64::from(y)).abs() < 3e-7)
    );
    assert_eq!(first(math::tanh(isa, isa.splat(0.0))), 0.0);
    assert_eq!(first(math::exp(isa, isa.splat(-1e9))), 0.0);
});
