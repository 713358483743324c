//! The last few observations of each environment, oldest first.

use super::{ObservationSpace, Observations, each_type};

/// A row of `length` raw observations for each environment. A window never reaches across an
/// episode's start: there, the first observation is repeated.
#[derive(Clone, Debug)]
pub(crate) struct Context {
    pub windows: Observations,
    pub size: usize,
    pub length: usize,
}

impl Context {
    pub fn new(space: ObservationSpace, length: usize, envs: usize) -> Self {
        Self { windows: Observations::zeros(space, envs * length), size: space.size(), length }
    }

    /// Numbers in one window.
    #[inline]
    pub fn width(&self) -> usize {
        self.size * self.length
    }

    /// Moves every window on to its row of `latest`.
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
        each_type!((windows = &mut self.windows, latest = latest) => {
            if size == width {
                return windows.copy_from_slice(latest);
            }
            let rows = windows.chunks_exact_mut(width).zip(latest.chunks_exact(size));
            for (row, (window, frame)) in rows.enumerate().filter(|(row, _)| !stays(*row)) {
                if starts[row] {
                    window.chunks_exact_mut(size).for_each(|slot| slot.copy_from_slice(frame));
                } else {
                    window.copy_within(size.., 0);
                    window[width - size..].copy_from_slice(frame);
                }
            }
        });
    }

    /// Appends the window that environment `index` would have after its row of `latest`.
    pub fn peek(&self, index: usize, latest: &Observations, out: &mut Observations) {
        out.extend(&self.windows, index * self.width() + self.size..(index + 1) * self.width());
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
        assert_eq!(context.windows, floats(&[1.0, 2.0, 3.0, 70.0, 70.0, 70.0]));
    }
}
