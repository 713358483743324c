//! Initial weights, the same on every backend.

use rand::RngExt;
use rand_distr::StandardNormal;

use super::graph::{Init, Network};
use crate::math::random::{Purpose, Stream, stream};

/// Past this many multiplications, a matrix keeps its random unit vectors: in so many dimensions
/// they are close to orthogonal already, and the exact thing would take many seconds.
const MAX_ORTHOGONAL_WORK: usize = 2_000_000_000;

pub(crate) fn initial_weights(network: &Network, seed: u64) -> Vec<f32> {
    let mut random = stream(seed, 0, Purpose::Weights);
    let mut weights = vec![0.0; network.parameters()];
    for tensor in &network.tensors {
        let values = &mut weights[tensor.range.clone()];
        match tensor.init {
            Init::Constant(value) => values.fill(value),
            Init::Orthogonal(gain) => orthogonal(values, tensor.shape[0], gain, &mut random),
        }
    }
    weights
}

/// Fills a matrix whose rows or columns, whichever are fewer, are orthogonal and `gain` long.
fn orthogonal(matrix: &mut [f32], rows: usize, gain: f32, random: &mut Stream) {
    let columns = matrix.len() / rows;
    let (count, length) = (rows.min(columns), rows.max(columns));
    let exact = count.saturating_mul(matrix.len()) <= MAX_ORTHOGONAL_WORK;
    let mut basis: Vec<f32> = (0..matrix.len()).map(|_| random.sample(StandardNormal)).collect();
    for index in 0..count {
        let (done, rest) = basis.split_at_mut(index * length);
        let vector = &mut rest[..length];
        for earlier in done.chunks_exact(length).take_while(|_| exact) {
            let overlap = dot(vector, earlier);
            vector.iter_mut().zip(earlier).for_each(|(x, e)| *x -= overlap * e);
        }
        let norm = dot(vector, vector).sqrt().max(f32::MIN_POSITIVE);
        vector.iter_mut().for_each(|x| *x /= norm);
    }
    for (index, value) in matrix.iter_mut().enumerate() {
        let transposed = || index % columns * rows + index / columns;
        *value = gain * basis[if rows <= columns { index } else { transposed() }];
    }
}

fn dot(a: &[f32], b: &[f32]) -> f32 {
    let ((a, a_rest), (b, b_rest)) = (a.as_chunks::<16>(), b.as_chunks::<16>());
    let mut sums = [0.0; 16];
    for (a, b) in a.iter().zip(b) {
        (0..16).for_each(|lane| sums[lane] += a[lane] * b[lane]);
    }
    sums.iter().sum::<f32>() + a_rest.iter().zip(b_rest).map(|(a, b)| a * b).sum::<f32>()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn wide_and_tall_matrices_are_orthogonal() {
        for (rows, columns) in [(3, 37), (37, 3), (20, 20)] {
            let mut m = vec![0.0; rows * columns];
            orthogonal(&mut m, rows, 2.0, &mut stream(0, 0, Purpose::Weights));
            let at = |v: usize, i: usize| {
                if rows <= columns { m[v * columns + i] } else { m[i * columns + v] }
            };
            let count = rows.min(columns);
            for (a, b) in (0..count).flat_map(|a| (0..count).map(move |b| (a, b))) {
                let product: f32 = (0..rows.max(columns)).map(|i| at(a, i) * at(b, i)).sum();
                assert!((product - if a == b { 4.0 } else { 0.0 }).abs() < 1e-3);
            }
        }
    }
}
