//! GFLOP/s of the native backend's matrix products on each instruction set: `cargo bench`.
//!
//! The kernels are private to the library, so their source is compiled in here.
#![allow(dead_code, reason = "only the products are measured")]

#[path = "../src/nn/native/blocked/mod.rs"]
mod blocked;
#[path = "../src/nn/native/buffer.rs"]
mod buffer;
#[path = "../src/error.rs"]
mod error;
#[path = "../src/nn/native/linear.rs"]
mod linear;
#[path = "../src/nn/native/narrow.rs"]
mod narrow;
#[path = "../src/nn/native/product.rs"]
mod product;
#[path = "../src/nn/native/simd.rs"]
mod simd;
#[path = "../src/nn/native/sparse.rs"]
mod sparse;

use std::hint::black_box;
use std::time::{Duration, Instant};

use blocked::Engine;
use buffer::{Buffer, Parameters, Shape, TILE, padded, stride};
use error::{Error, Result};
use fearless_simd::prelude::*;
use linear::Linear;
use product::{Finish, Start, Strided};
use simd::{InstructionSet, Isa, WithIsa, vectorized};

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

/// Prints the rates of a layer's three products, by the direct kernel or else on `engine`.
fn row<I: Isa>(isa: I, shape @ Shape { rows: inputs, width }: Shape, engine: Option<Engine>) {
    let mut parameters = Parameters::zeros(padded(inputs) * shape.stride());
    parameters.change().fill(0.01);
    let mut values = Buffer::zeros(TILE.max(inputs) * stride(width.max(inputs)));
    values.fill(0.01);
    let (deltas, mut out, mut linear) =
        (values.clone(), values.clone(), Linear::new(shape, 0, engine));
    let (on, x) = ((isa, &parameters), (Strided::rows(&values, stride(inputs)), TILE));
    let flops = 2 * TILE * inputs * width;
    let rates = [
        gigaflops(flops, || {
            linear.forward(on, x, (Start::Bias(&parameters), Finish::Relu), &mut out)
        }),
        gigaflops(flops, || {
            let below = (&mut *out, stride(inputs));
            linear.pass_down(on, (&deltas, TILE), Finish::ReluDerivative(&values), below)
        }),
        gigaflops(flops, || linear.add_gradient(isa, x, &deltas, (&mut out, false))),
    ];
    rates.iter().for_each(|rate| print!(" {rate:>8.0}"));
}

struct Table(InstructionSet);

impl WithIsa for Table {
    type Output = ();

    fn run<I: Isa>(self, isa: I) {
        let (plain, widest) = (Engine::Plain(self.0), Engine::widest(self.0));
        let mut kernels = vec![("direct", None), ("blocked", Some(plain))];
        if !matches!(widest, Engine::Plain(_)) {
            kernels.push(("blocked, AVX-512F", Some(widest)));
        }
        kernels
            .extend(Engine::bf16().filter(|_| I::LANES == 16).map(|engine| ("bf16", Some(engine))));
        print!("\n{}: ceiling {:.0} GFLOP/s\n{:9}", self.0.name(), ceiling(isa), "");
        kernels.iter().for_each(|(name, _)| print!("{name:>27}"));
        println!("\n{:>9}{}", "layer", "  forward backward  weights".repeat(kernels.len()));
        let square = [64, 100, 128, 256, 512, 1024].map(|side| (side, side));
        for (rows, width) in [(3, 64), (17, 64)].into_iter().chain(square) {
            print!("{:>9}", format!("{rows}x{width}"));
            kernels.iter().for_each(|&(_, engine)| row(isa, Shape { rows, width }, engine));
            println!();
        }
    }
}

fn main() {
    println!("GFLOP/s on one core, for tiles of {TILE} samples");
    for set in InstructionSet::available() {
        set.dispatch(Table(set));
    }
}
