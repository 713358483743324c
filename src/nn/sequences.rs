//! The order in which an LSTM meets a minibatch's samples.

use std::ops::Range;

/// Sequences of different lengths, without padding: first step 0 of each, longest first, then step 1
/// of each that has one, and so on.
#[derive(Default)]
pub(super) struct Sequences {
    pub rows: Vec<u32>,
    /// How many sequences are still going at each step.
    pub widths: Vec<usize>,
}

impl Sequences {
    /// Takes these `parts` of `rows`, of which the longest come first.
    pub fn pack(&mut self, rows: &[u32], parts: &[Range<usize>]) {
        self.rows.clear();
        self.widths.clear();
        for step in 0..parts[0].len() {
            let before = self.rows.len();
            self.rows.extend(parts.iter().map_while(|part| rows[part.clone()].get(step)));
            self.widths.push(self.rows.len() - before);
        }
    }

    /// Takes rows that each begin a sequence.
    #[inline]
    pub fn single_steps(&mut self, rows: impl Iterator<Item = u32>) {
        self.rows.clear();
        self.rows.extend(rows);
        self.widths.clear();
        self.widths.push(self.rows.len());
    }
}

#[cfg(test)]
mod tests {
    use super::Sequences;

    #[test]
    fn sequences_are_packed_step_by_step() {
        let mut packed = Sequences::default();
        packed.pack(&[7, 0, 2, 4, 1, 3], &[1..4, 4..6, 0..1]);
        assert_eq!((packed.rows, packed.widths), (vec![0, 1, 7, 2, 3, 4], vec![3, 2, 1]));
    }
}
