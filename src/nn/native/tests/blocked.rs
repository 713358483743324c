//! Each engine against three loops, and bf16's against a scalar model of its instruction.

use rand::RngExt;

use crate::math::random::{Purpose, Stream, stream};
use crate::nn::native::blocked::engine::{Generic, WithLanes};
use crate::nn::native::blocked::pack::{Packed, rows_of_words};
use crate::nn::native::blocked::{Engine, Gathered, Into, Job, Offsets, Panels, multiply};
use crate::nn::native::buffer::{Buffer, LINE, Shape, padded, stride};
use crate::nn::native::simd::{FullWidth, InstructionSet, SixteenLanes, baseline};

fn numbers(random: &mut Stream, count: usize) -> Vec<f32> {
    (0..count).map(|_| random.random_range(-1.0..1.0)).collect()
}

fn listed(offsets: Offsets) -> Vec<usize> {
    let length = offsets.table.len();
    (0..offsets.count).map(|i| offsets.table[i % length] + i / length * offsets.period).collect()
}

#[test]
fn products_of_gathered_matrices_match_three_loops() {
    let (mut random, sets) = (stream(0, 0, Purpose::Weights), InstructionSet::available());
    let engines = sets.iter().map(|&set| Engine::Plain(set)).chain([Engine::widest(sets[0])]);
    // None stands for AVX-512's shapes on any CPU.
    let engines = Vec::from_iter(engines.map(Some).chain([None]));
    let sizes =
        [(1, 1, 16), (7, 5, 32), (9, 33, 48), (13, 17, 112), (20, 1100, 144), (6, 40, 1040)];
    for (rows, depth, columns) in sizes {
        let [values, b, bias, before] =
            [5000, (depth + 1) * columns, columns, (rows + 1) * (columns + 16)]
                .map(|count| numbers(&mut random, count));
        let a = Gathered {
            values: &values,
            rows: Offsets { table: &[5, 0, 11], period: 13, count: rows },
            depth: Offsets { table: &[0, 9, 2, 1], period: 7, count: depth },
        };
        let b = Panels { values: &b, depth_step: LINE, panel_step: (depth + 1) * LINE, columns };
        for (into, step) in [
            (Into::Product, columns + 16),
            (Into::Biased { bias: &bias, relu: false }, columns),
            (Into::Biased { bias: &bias, relu: true }, columns),
            (Into::Sum, columns + 16),
            (Into::Overlapping, 16),
        ] {
            let (mut expected, along) = (before.clone(), listed(a.depth));
            for (row, first) in listed(a.rows).into_iter().enumerate() {
                for (column, c) in expected[row * step..][..columns].iter_mut().enumerate() {
                    let of_b = &b.values[column / LINE * b.panel_step + column % LINE..];
                    let sum: f32 =
                        (0..depth).map(|k| values[first + along[k]] * of_b[k * LINE]).sum();
                    *c = match into {
                        Into::Product => sum,
                        Into::Biased { relu: false, .. } => sum + bias[column],
                        Into::Biased { relu: true, .. } => (sum + bias[column]).max(0.0),
                        Into::Sum | Into::Overlapping => sum + *c,
                    };
                }
            }
            for engine in &engines {
                let mut c = before.clone();
                let job = Job::new(a, b, into, &mut c, Offsets::every(step, rows));
                match engine {
                    Some(engine) => engine.dispatch(job),
                    None => job.run(Generic::<_, false>(SixteenLanes(baseline()))),
                }
                let close = c.iter().zip(&expected).all(|(got, right)| (got - right).abs() < 2e-4);
                assert!(close, "{rows}x{depth}x{columns} on {engine:?}");
            }
        }
    }
}

/// The nearest number with eight significant bits; of two, the even one.
fn nearest_bf16(x: f32) -> f32 {
    let unit = (f64::from(x).abs().log2().floor() - 7.0).exp2();
    if x == 0.0 { x } else { ((f64::from(x) / unit).round_ties_even() * unit) as f32 }
}

/// `vdpbf16ps` as Intel's manual defines it: of each pair, the later product is added first.
fn dot_in_bf16(a: impl Fn(usize) -> f32, b: impl Fn(usize) -> f32, depth: usize) -> f32 {
    let order = (0..depth.next_multiple_of(2)).map(|k| k ^ 1).filter(|&k| k < depth);
    order.fold(0.0, |sum, k| nearest_bf16(a(k)).mul_add(nearest_bf16(b(k)), sum))
}

#[test]
fn bf16_rounds_each_factor_to_even_and_sums_in_f32() {
    let (isa, mut random) = (FullWidth::<_, 16>(baseline()), stream(0, 0, Purpose::Weights));
    let emulated = InstructionSet::available().into_iter().map(Engine::Emulated);
    for engine in emulated.chain(Engine::bf16()) {
        for (rows, depth, width) in [(1, 1, 1), (7, 33, 20), (18, 64, 70), (5, 1101, 17)] {
            let mut a = numbers(&mut random, rows * depth);
            // Exactly between two, of which the lower and then the upper is even.
            a.iter_mut()
                .zip([1.0 + 1.0 / 256.0, -1.0 - 3.0 / 256.0])
                .for_each(|(to, tie)| *to = tie);
            let b = numbers(&mut random, depth * width);
            let (a, b) =
                (|i: usize, k: usize| a[i * depth + k], |k: usize, j: usize| b[k * width + j]);
            let matrix = |rows: usize, width: usize, entry: &dyn Fn(usize, usize) -> f32| {
                let mut matrix = Buffer::zeros(padded(rows) * stride(width));
                (0..rows * width).for_each(|at| {
                    matrix[at / width * stride(width) + at % width] = entry(at / width, at % width)
                });
                (matrix, Shape { rows, width })
            };
            let (on, [mut left, mut right, mut turned]) = ((isa, engine), <[Packed; 3]>::default());
            let mut scratch = Buffer::default();
            let (values, shape) = matrix(depth, rows, &|k, i| a(i, k));
            left.fill(on, (&values, shape.stride()), shape);
            let (values, shape) = matrix(depth, width, &b);
            right.fill(on, (&values, shape.stride()), shape);
            let (values, shape) = matrix(width, depth, &|j, k| b(k, j));
            turned.fill_transposed(on, &values, shape, &mut scratch);
            let (values, shape) = matrix(rows, depth, &a);
            let by_rows = rows_of_words(on, (&values, shape.stride()), shape, &mut scratch);

            for factors in [(by_rows, turned.panels()), (left.transposed(), right.panels())] {
                let mut c = vec![f32::NAN; rows * padded(width)];
                multiply(
                    engine,
                    factors,
                    Into::Product,
                    (&mut c, Offsets::every(padded(width), rows)),
                );
                for (at, &got) in c.iter().enumerate() {
                    let (i, j) = (at / padded(width), at % padded(width));
                    let right =
                        if j < width { dot_in_bf16(|k| a(i, k), |k| b(k, j), depth) } else { 0.0 };
                    // Only Intel says in which order its CPUs round.
                    let slack = if matches!(engine, Engine::Emulated(_)) { 0.0 } else { 1e-4 };
                    assert!((got - right).abs() <= slack, "{got}, not {right}, on {engine:?}");
                }
            }
        }
    }
}
