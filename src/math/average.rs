//! Averaging weights or gradients over workers.

/// `Σ n_w x_w / Σ n_w`, summed in the order given so that the bits repeat.
pub(crate) fn weighted<'a>(parts: impl Iterator<Item = (&'a [f32], usize)> + Clone) -> Vec<f32> {
    let total: usize = parts.clone().map(|(_, samples)| samples).sum();
    let mut parts = (parts.filter(|(_, samples)| *samples > 0))
        .map(|(values, samples)| (values, (samples as f64 / total as f64) as f32));
    let Some((first, _)) = parts.next() else { return vec![] };
    // Summing differences keeps a value that all workers agree on exactly as it is.
    let mut average = first.to_vec();
    for (values, share) in parts {
        for ((sum, x), base) in average.iter_mut().zip(values).zip(first) {
            *sum += share * (x - base);
        }
    }
    average
}

#[cfg(test)]
mod tests {
    #[test]
    fn workers_count_by_their_samples() {
        let parts: [(&[f32], usize); 3] = [(&[9.0, 9.0], 0), (&[0.0, 0.1], 1), (&[4.0, 0.1], 3)];
        assert_eq!(super::weighted(parts.into_iter()), [3.0, 0.1]);
    }
}
