//! Logs a supervised model, a logistic regression, so that `rlkit logs` and `rlkit plot` read it.
//!
//! ```sh
//! cargo run --example log_your_own_loop
//! rlkit logs show latest
//! rlkit plot curve latest --y loss -o loss.png
//! ```

use rand::{RngExt, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus;

#[derive(serde::Serialize)]
struct Config {
    seed: u64,
    lr: f64,
    epochs: u64,
}

fn main() -> rlkit::Result<()> {
    let config = Config { seed: 0, lr: 2.0, epochs: 200 };
    let mut log = rlkit::Logger::builder("logistic-regression")
        .config(&config)
        .code("source", include_str!("log_your_own_loop.rs"))
        .start()?;

    // Points with a constant feature, labelled by their side of a line.
    let mut rng = Xoshiro256PlusPlus::seed_from_u64(config.seed);
    let mut point = || [rng.random_range(-1.0..1.0), rng.random_range(-1.0..1.0), 1.0];
    let points: Vec<[f64; 3]> = (0..500).map(|_| point()).collect();
    let share = 1.0 / points.len() as f64;

    let mut weights = [0.0; 3];
    for epoch in 1..=config.epochs {
        let (mut loss, mut accuracy, mut gradient) = (0.0, 0.0, [0.0; 3]);
        for point in &points {
            let label = 2.0 * point[0] - point[1] > 0.3;
            let logit: f64 = point.iter().zip(weights).map(|(x, weight)| x * weight).sum();
            let error = 1.0 / (1.0 + (-logit).exp()) - f64::from(label);
            loss -= share * (1.0 - error.abs()).ln();
            accuracy += share * f64::from(error.abs() < 0.5);
            gradient = std::array::from_fn(|i| gradient[i] + share * error * point[i]);
        }
        weights = std::array::from_fn(|i| weights[i] - config.lr * gradient[i]);
        log.progress(epoch, &[("loss", loss), ("accuracy", accuracy)])?;
    }

    rlkit::files::write(log.dir().join("weights.txt"), format!("{weights:?}\n"))?;
    println!("see it with `rlkit logs show {}`", log.id());
    log.finished(config.epochs)
}
