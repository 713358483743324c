//! The order in which an LSTM meets a minibatch's samples.

/// Sequences of different lengths, without padding: first step 0 of each, longest first, then step 1
/// of each that has one, and so on.
pub(crate) struct Sequences {
    pub samples: Vec<u32>,
    /// How many sequences are still going at each step.
    pub widths: Vec<usize>,
}

impl Sequences {
    /// Cuts `order` wherever a sample is not the `next` of the one before. The longest come first.
    pub fn runs(order: &[u32], next: impl Fn(usize) -> usize) -> Vec<&[u32]> {
        let mut runs: Vec<&[u32]> =
            order.chunk_by(|&a, &b| next(a as usize) == b as usize).collect();
        runs.sort_by_key(|run| std::cmp::Reverse(run.len()));
        runs
    }

    pub fn new(runs: &[&[u32]]) -> Self {
        let (mut samples, mut widths) = (vec![], vec![]);
        for step in 0..runs.first().map_or(0, |longest| longest.len()) {
            let before = samples.len();
            samples.extend(runs.iter().map_while(|run| run.get(step)));
            widths.push(samples.len() - before);
        }
        Self { samples, widths }
    }
}

#[cfg(test)]
mod tests {
    use super::Sequences;

    #[test]
    fn runs_are_packed_longest_first() {
        let packed = Sequences::new(&Sequences::runs(&[7, 0, 2, 4, 1, 3], |sample| sample + 2));
        assert_eq!((packed.samples, packed.widths), (vec![0, 1, 7, 2, 3, 4], vec![3, 2, 1]));
    }
}
