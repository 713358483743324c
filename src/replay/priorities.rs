//! A priority for each slot of the buffer, and drawing slots in proportion to them.

use super::segment::{Growing, Segment};
use crate::math::packed;

/// Children of a node: a cache line of them.
const FAN: usize = 16;

/// A tree of sums. Each is worked out anew from its children, so the leaves alone decide its bits.
pub(super) struct Priorities {
    /// The leaves first. The last has one group.
    levels: Vec<Vec<f32>>,
    /// The leaves as they once were, as f32; and the changes since, each a u32 slot and an f32.
    base: Segment,
    changes: Growing,
}

impl Priorities {
    pub fn new(slots: usize) -> Self {
        let fewer = |&nodes: &usize| (nodes > FAN).then(|| nodes.div_ceil(FAN));
        let levels = std::iter::successors(Some(slots), fewer);
        let levels = levels.map(|nodes| vec![0.0; nodes.next_multiple_of(FAN)]).collect();
        Self { levels, base: Segment::default(), changes: Growing::default() }
    }

    /// From what [`segments`](Self::segments) gave.
    pub fn restore(slots: usize, [base, changes]: &[Segment; 2]) -> Self {
        let (base, changes) = (base.clone(), Growing::after(changes));
        let mut tree = Self { base, changes, ..Self::new(slots) };
        let mut leaves = packed::from_bytes(&tree.base.bytes().joined());
        for &[a, b, c, d, priority @ ..] in tree.changes.bytes.as_chunks::<8>().0 {
            let slot = u32::from_le_bytes([a, b, c, d]) as usize;
            leaves.resize(leaves.len().max(slot + 1), 0.0);
            leaves[slot] = f32::from_le_bytes(priority);
        }
        tree.levels[0][..leaves.len()].copy_from_slice(&leaves);
        (0..leaves.len()).step_by(FAN).for_each(|slot| tree.sum_above(slot));
        tree
    }

    /// Only the first `used` slots have a priority. They are copied once the changes have grown as
    /// large as they are, so the cost of a change does not depend on their number.
    pub fn segments(&mut self, used: usize) -> [Segment; 2] {
        if self.changes.bytes.len() >= 4 * used {
            self.base = Segment::new(packed::to_bytes(&self.levels[0][..used])[..].into());
            self.changes.clear();
        }
        [self.base.clone(), self.changes.segment()]
    }

    pub fn get(&self, slot: usize) -> f32 {
        self.levels[0][slot]
    }

    pub fn set(&mut self, slot: usize, priority: f32) {
        if std::mem::replace(&mut self.levels[0][slot], priority) != priority {
            let change = [(slot as u32).to_le_bytes(), priority.to_le_bytes()];
            self.changes.bytes.extend_from_slice(change.as_flattened());
            self.sum_above(slot);
        }
    }

    fn sum_above(&mut self, mut node: usize) {
        for level in 1..self.levels.len() {
            node /= FAN;
            self.levels[level][node] = sum(&self.levels[level - 1].as_chunks().0[node]);
        }
    }

    pub fn total(&self) -> f32 {
        sum(&self.levels[self.levels.len() - 1].as_chunks().0[0])
    }

    /// The slot that lies `share` of the way through the priorities' total, and never one of zero.
    pub fn find(&self, share: f64) -> usize {
        let (mut left, mut node) = (share * f64::from(self.total()), 0);
        for level in self.levels.iter().rev() {
            let children: &[f32; FAN] = &level.as_chunks().0[node];
            // Without branches, which would be mispredicted at every level.
            let (mut chosen, mut before, mut passed) = (0, 0.0, 0.0);
            for (child, &child_sum) in children.iter().enumerate() {
                let reached = (passed <= left) & (child_sum > 0.0);
                (chosen, before) =
                    std::hint::select_unpredictable(reached, (child, passed), (chosen, before));
                passed += f64::from(child_sum);
            }
            (left, node) = (left - before, node * FAN + chosen);
        }
        node
    }
}

fn sum(children: &[f32; FAN]) -> f32 {
    let [a, b, c, d] = std::array::from_fn(|i| {
        (children[i] + children[i + 4]) + (children[i + 8] + children[i + 12])
    });
    (a + b) + (c + d)
}
