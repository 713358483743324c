//! The last few observations of each environment, oldest first.

use super::{ObservationSpace, Observations, each_type};

/// A row of `length` raw observations for each environment. A frame stack never reaches across an
/// episode's start: there, the first observation is repeated.
#[derive(Clone, Debug)]
pub(crate) struct Context {
    pub frame_stacks: Observations,
    pub size: usize,
    pub length: usize,
}

impl Context {
    pub fn new(space: ObservationSpace, length: usize, envs: usize) -> Self {
        Self { frame_stacks: Observations::zeros(space, envs * length), size: space.size(), length }
    }

    /// Numbers in one frame stack.
    #[inline]
    pub fn width(&self) -> usize {
        self.size * self.length
    }

    /// Moves every frame stack on to its row of `latest`.
    #[inline]
    pub fn advance(&mut self, latest: &Observations, starts: &[bool]) {
        self.advance_but(latest, starts, |_| false);
    }

    /// The same, but for the rows that stay, whose `latest` is what it was.
    #[inline]
    pub fn advance_but(
        &mut self,
        latest: &Observations,
        starts: &[bool],
        stays: impl Fn(usize) -> bool,
    ) {
        let (size, width) = (self.size, self.width());
        each_type!((frame_stacks = &mut self.frame_stacks, latest = latest) => {
            if size == width {
                return frame_stacks.copy_from_slice(latest);
            }
            let rows = frame_stacks.chunks_exact_mut(width).zip(latest.chunks_exact(size));
            for (row, (frame_stack, frame)) in rows.enumerate().filter(|(row, _)| !stays(*row)) {
                if starts[row] {
                    frame_stack.chunks_exact_mut(size).for_each(|slot| slot.copy_from_slice(frame));
                } else {
                    frame_stack.copy_within(size.., 0);
                    frame_stack[width - size..].copy_from_slice(frame);
                }
            }
        });
    }

    /// Appends the frame stack that environment `index` would have after its row of `latest`.
    pub fn peek(&self, index: usize, latest: &Observations, out: &mut Observations) {
        out.extend(
            &self.frame_stacks,
            index * self.width() + self.size..(index + 1) * self.width(),
        );
        out.extend(latest, index * self.size..(index + 1) * self.size);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_window_never_reaches_across_a_start() {
        let floats = |values: &[f32]| Observations::Floats(values.to_vec());
        let mut context = Context::new(ObservationSpace::Vector(1), 3, 2);
        context.advance(&floats(&[1.0, 10.0]), &[true, true]);
        context.advance(&floats(&[2.0, 20.0]), &[false, false]);
        let mut last = floats(&[]);
        context.peek(1, &floats(&[0.0, 30.0]), &mut last);
        assert_eq!(last, floats(&[10.0, 20.0, 30.0]));
        context.advance(&floats(&[3.0, 70.0]), &[false, true]);
        assert_eq!(context.frame_stacks, floats(&[1.0, 2.0, 3.0, 70.0, 70.0, 70.0]));
    }
}
