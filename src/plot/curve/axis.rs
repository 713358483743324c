//! An axis's range, and the words at its ticks.

use std::ops::Range;

use plotters::coord::ranged1d::Ranged;
use plotters::coord::types::RangedCoordf64;

use super::Limits;

pub(crate) struct Axis {
    pub range: Range<f64>,
    /// The most ticks that there is room for.
    pub room: usize,
    pub ticks: Vec<f64>,
}

/// plotters finds no ticks in a span that is lost in rounding.
pub(super) fn is_span(low: f64, high: f64) -> bool {
    high - low > (1e-9 * low.abs().max(high.abs())).max(1e-14)
}

impl Axis {
    /// Covers `values`, with `padding` of their span to spare on each side that has no limit.
    pub fn new(
        values: impl Iterator<Item = f64>,
        limits: Limits,
        padding: f64,
        room: usize,
    ) -> Self {
        let [least, most] = [limits[0].unwrap_or(f64::MIN), limits[1].unwrap_or(f64::MAX)];
        let values =
            values.map(|value| value.max(least).min(most)).chain(limits.into_iter().flatten());
        let widen = |(low, high): (f64, f64), value: f64| (low.min(value), high.max(value));
        let (low, high) = Some(values.fold((f64::MAX, f64::MIN), widen))
            .filter(|(low, high)| low <= high)
            .unwrap_or((0.0, 1.0));
        let size = low.abs().max(high.abs());
        let spare = if is_span(low, high) {
            padding * (high - low)
        } else if size > 1e-12 {
            0.1 * size
        } else {
            1.0
        };
        let range = limits[0].unwrap_or(low - spare)..limits[1].unwrap_or(high + spare);
        let room = room.max(4);
        Self { ticks: RangedCoordf64::from(range.clone()).key_points(room), range, room }
    }

    pub fn labels(&self) -> impl Iterator<Item = String> {
        self.ticks.iter().map(|tick| self.label(*tick))
    }

    /// All ticks get the same unit and as many decimals as tell them apart: `0, 0.5M, 1.0M`.
    pub fn label(&self, tick: f64) -> String {
        let step = match self.ticks[..] {
            [first, second, ..] => second - first,
            _ => (self.range.end - self.range.start) / 10.0,
        };
        let size = self.ticks.iter().fold(step, |size, tick| size.max(tick.abs()));
        if tick.abs() < step * 1e-6 {
            return "0".into();
        }
        let exponent = (size.log10() + 1e-9).floor() as i32;
        let (exponent, suffix) = match exponent {
            -3..=3 => (0, String::new()),
            4..=5 => (3, "k".into()),
            6..=8 => (6, "M".into()),
            9..=11 => (9, "B".into()),
            _ => (exponent, format!("e{exponent}")),
        };
        let unit = 10f64.powi(exponent);
        let decimals = -((step / unit).log10() + 1e-6).floor().min(0.0) as usize;
        format!("{:.decimals$}{suffix}", tick / unit).replace('-', "−")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ticks_are_round_and_short() {
        for (values, expected) in [
            ([0.0, 307_200.0], "0 100k 200k 300k"),
            ([0.0, 1.6e6], "0 0.5M 1.0M 1.5M"),
            ([-1250.0, 20.0], "−1000 −500 0"),
            ([0.0, 3.1e-5], "0 1e−5 2e−5 3e−5"),
            ([0.25, 0.61], "0.3 0.4 0.5 0.6"),
            ([500.0, 500.0], "450 500 550"),
        ] {
            let labels: Vec<_> =
                Axis::new(values.into_iter(), [None; 2], 0.0, 4).labels().collect();
            assert_eq!(labels.join(" "), expected);
        }
    }
}
