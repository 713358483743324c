//! GFLOP/s of the native backend's matrix product on each instruction set: `cargo bench`.
//!
//! The kernels are private to the library, so their source is compiled in here.
#![allow(dead_code, reason = "only the product is measured")]

#[path = "../src/nn/native/buffer.rs"]
mod buffer;
#[path = "../src/error.rs"]
mod error;
#[path = "../src/nn/native/product.rs"]
mod product;
#[path = "../src/nn/native/simd.rs"]
mod simd;

use std::hint::black_box;
use std::time::{Duration, Instant};

use buffer::{Buffer, Shape, stride};
use error::{Error, Result};
use fearless_simd::prelude::*;
use product::{Finish, Product, Start, Strided, multiply};
use simd::{InstructionSet, Isa, WithIsa, vectorized};

const SAMPLES: usize = 144;

/// The best of many short trials, since noise only ever slows one down.
fn gigaflops(flops: usize, mut work: impl FnMut()) -> f64 {
    let (repeats, started) = ((20_000_000 / flops).max(1), Instant::now());
    let mut best = Duration::MAX;
    while started.elapsed() < Duration::from_millis(150) {
        let trial = Instant::now();
        (0..repeats).for_each(|_| work());
        best = best.min(trial.elapsed());
    }
    (flops * repeats) as f64 / best.as_secs_f64() / 1e9
}

/// Independent multiply-adds and nothing else.
fn ceiling<I: Isa>(isa: I) -> f64 {
    const CHAINS: usize = 12;
    const TURNS: usize = 100_000;
    gigaflops(2 * I::LANES * CHAINS * TURNS, || {
        vectorized!(isa, {
            let (scale, shift) = (isa.splat(black_box(0.999)), isa.splat(black_box(1e-3)));
            let mut sums = black_box([shift; CHAINS]);
            for _ in 0..TURNS {
                for sum in &mut sums {
                    *sum = sum.mul_add(scale, shift);
                }
            }
            black_box(sums);
        })
    })
}

struct Table(&'static str);

impl WithIsa for Table {
    type Output = ();

    fn run<I: Isa>(self, isa: I) {
        let ceiling = ceiling(isa);
        println!("\n{}: ceiling {ceiling:.0} GFLOP/s", self.0);
        println!("{:>9} {:>14} {:>14} {:>14}", "layer", "forward", "backward", "weights");
        for (inputs, width) in
            [(3, 64), (17, 64), (64, 64), (100, 100), (128, 128), (256, 256), (512, 512)]
        {
            let mut values = Buffer::zeros(width.max(SAMPLES) * stride(width));
            values.fill(0.01);
            let (x, weights, mut out) = (values.clone(), values.clone(), values.clone());
            let by_sample = Shape { rows: SAMPLES, width };
            let a = Strided::rows(&x, stride(inputs));
            let forward = Product {
                a,
                b: &weights,
                depth: inputs,
                shape: by_sample,
                start: Start::Bias(&values),
                finish: Finish::Relu,
            };
            let backward =
                Product { start: Start::Zero, finish: Finish::ReluSlope(&values), ..forward };
            let gradient = Product {
                a: a.transposed(),
                depth: SAMPLES,
                shape: Shape { rows: inputs, width },
                start: Start::Accumulate,
                finish: Finish::Nothing,
                ..forward
            };
            print!("{:>9}", format!("{inputs}x{width}"));
            for product in [forward, backward, gradient] {
                let rate = gigaflops(2 * SAMPLES * inputs * width, || {
                    multiply(isa, black_box(&product), &mut out)
                });
                print!(" {:>14}", format!("{rate:.0} ({:.0}%)", 100.0 * rate / ceiling));
            }
            println!();
        }
    }
}

fn main() {
    println!("GFLOP/s on one core, and the share of its ceiling, for tiles of {SAMPLES} samples");
    for set in InstructionSet::available() {
        set.dispatch(Table(set.name()));
    }
}
