//! Looks for observations that are outside their space.

use serde::Deserialize;

use crate::terminal::one_line;

/// An environment that computes in f32 may well pass a bound by this share of it.
const SLACK: f32 = 1e-4;

/// JSON writes an infinite bound as null.
#[derive(Clone, Deserialize)]
pub(super) struct Bounds {
    low: Vec<Option<f32>>,
    high: Vec<Option<f32>>,
}

impl Bounds {
    pub fn each(&self) -> impl Iterator<Item = (f32, f32)> {
        let pairs = self.low.iter().zip(&self.high);
        pairs.map(|(low, high)| (low.unwrap_or(f32::NEG_INFINITY), high.unwrap_or(f32::INFINITY)))
    }
}

/// A `Box` among an observation's numbers.
#[derive(Clone, Deserialize)]
pub(super) struct Part {
    name: String,
    start: usize,
    #[serde(flatten)]
    bounds: Bounds,
}

#[derive(Clone)]
pub(crate) struct Limits {
    parts: Vec<Part>,
    /// For the observations of all environments, with the slack.
    low: Vec<f32>,
    high: Vec<f32>,
    size: usize,
}

impl Limits {
    /// `None` if nothing is bounded.
    pub(super) fn new(parts: Vec<Part>, size: usize, envs: usize) -> Option<Self> {
        parts.first()?;
        let (mut low, mut high) = (vec![f32::NEG_INFINITY; size], vec![f32::INFINITY; size]);
        for part in &parts {
            for (at, (least, most)) in (part.start..).zip(part.bounds.each()) {
                let finite = [least, most].into_iter().filter(|bound| bound.is_finite());
                let slack = SLACK * finite.fold(SLACK, |largest, bound| largest.max(bound.abs()));
                (low[at], high[at]) = (least - slack, most + slack);
            }
        }
        Some(Self { parts, low: low.repeat(envs), high: high.repeat(envs), size })
    }

    /// Describes the first number that is beyond its bounds.
    pub fn breach(&self, values: &[f32]) -> Option<String> {
        let beyond = || {
            let bounds = self.low.iter().zip(&self.high);
            values.iter().zip(bounds).map(|(x, (low, high))| (x < low) | (x > high))
        };
        // No early exit, so that it vectorises.
        if !beyond().fold(false, |any, one| any | one) {
            return None;
        }
        let at = beyond().position(|one| one)?;
        let part = self.parts.iter().rfind(|part| part.start <= at % self.size)?;
        let index = at % self.size - part.start;
        let (low, high) = part.bounds.each().nth(index)?;
        Some(format!(
            "number {index} of `{}` is {}, outside its space of {low} to {high}",
            one_line(&part.name),
            values[at]
        ))
    }
}
