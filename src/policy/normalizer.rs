//! Standardising observations.

use serde::{Deserialize, Serialize};

use crate::Result;
use crate::config::Config;
use crate::env::{ObservationSpace, Observations, Spec};
use crate::math::moments::Moments;
use crate::nn::Executor;
use crate::nn::graph::PixelScale;

/// It only keeps the scale of a number that has never changed within f32.
const EPSILON: f64 = 1e-60;
const CLIP: f32 = 10.0;
/// Pixels get this deviation, which those of a usual picture have when they are read from 0 to 1.
const PIXEL_DEVIATION: f64 = 0.25;
/// For a channel that has had only one value so far.
const USUAL_PIXEL_DEVIATION: f64 = 64.0;

/// `clamp((x - mean) / sqrt(variance + epsilon), -clip, clip)`, with the moments of single
/// observations; each frame of a context is treated alike. It is part of the policy.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Normalizer {
    /// A column for each number. If pixels are standardised too, one follows for each channel of each
    /// image, with the mean and the variance of all its pixels.
    pub moments: Moments,
    pub epsilon: f64,
    pub clip: f32,
    pub flags: Flags,
    /// For each number, one that it shares its moments with, as all do that name the same; or none, if
    /// it is left as it is. If this is empty, each has its own.
    pub peers: Vec<Option<u32>>,
}

/// What becomes of a number that has only been 0 or 1.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Flags {
    Standardised,
    /// See [`flag_centre`].
    Centred,
    Kept,
}

/// A [`Normalizer`] of numbers, ready to apply: `clamp((x - mean) * scale, -clip, clip)`.
pub(crate) struct Frozen {
    pub mean: Vec<f32>,
    pub scale: Vec<f32>,
    pub clip: Vec<f32>,
    space: ObservationSpace,
}

impl Normalizer {
    pub fn new(size: usize) -> Self {
        Self {
            moments: Moments::new(size),
            epsilon: EPSILON,
            clip: CLIP,
            flags: Flags::Standardised,
            peers: vec![],
        }
    }

    /// A new one, unless `config` leaves it nothing to do.
    pub fn of(config: &Config, spec: &Spec) -> Option<Self> {
        let images =
            spec.images().into_iter().filter(|_| config.model.cnn.fixed_pixels().is_none());
        let size = spec.observation.numbers() + images.map(|image| image.channels).sum::<usize>();
        let flags = if config.normalize.flags { Flags::Centred } else { Flags::Standardised };
        (config.normalize.observations && size > 0).then(|| Self { flags, ..Self::new(size) })
    }

    /// A module may well use a flag as a mask.
    pub fn for_module(self, peers: Vec<Option<u32>>) -> Self {
        Self { flags: Flags::Kept, peers, ..self }
    }

    pub(super) fn fits(&self, spec: &Spec) -> bool {
        let (numbers, Moments { mean, m2, .. }) = (spec.observation.numbers(), &self.moments);
        let channels: usize = spec.images().iter().map(|image| image.channels).sum();
        [numbers, numbers + channels].contains(&mean.len())
            && m2.len() == mean.len()
            && [0, numbers].contains(&self.peers.len())
            && self.peers.iter().flatten().all(|&peer| (peer as usize) < numbers)
    }

    /// What it would be once it had also seen these.
    pub fn after(&self, more: &Moments) -> Self {
        let mut later = self.clone();
        later.moments.merge(more);
        later
    }

    /// For runs of `frames` observations at a time. `None` for images alone.
    pub fn freeze(&self, space: ObservationSpace, frames: usize) -> Option<Frozen> {
        let (moments, columns) = (&self.moments, 0..space.numbers());
        let peer = |column: usize| {
            self.peers.get(column).map_or(Some(column), |peer| peer.map(|peer| peer as usize))
        };
        let members = columns.clone().filter_map(|column| Some((column, peer(column)?)));
        let mut groups = vec![Group::default(); columns.len()];
        for (column, peer) in members.clone() {
            groups[peer].count += 1.0;
            groups[peer].means += moments.mean[column];
            groups[peer].has_other_values |= !moments.is_binary(column);
        }
        for (column, peer) in members {
            let Group { count, means, variances, .. } = &mut groups[peer];
            *variances +=
                moments.variance(column) + (moments.mean[column] - *means / *count).powi(2);
        }
        let of_column = |column: usize| match (peer(column).map(|peer| &groups[peer]), self.flags) {
            (None, _) | (Some(Group { has_other_values: false, .. }), Flags::Kept) => {
                (0.0, 1.0, f32::MAX)
            }
            (Some(group @ Group { has_other_values: false, .. }), Flags::Centred) => {
                (flag_centre(group.means / group.count), 2.0, self.clip)
            }
            (Some(Group { count, means, variances, .. }), _) => (
                (means / count) as f32,
                (variances / count + self.epsilon).sqrt().recip() as f32,
                self.clip,
            ),
        };
        let (mean, scale, clip): (Vec<f32>, Vec<f32>, Vec<f32>) = columns.map(of_column).collect();
        let [mean, scale, clip] = [mean, scale, clip].map(|frame| frame.repeat(frames));
        (!mean.is_empty()).then_some(Frozen { mean, scale, clip, space })
    }

    /// One for each image, if it standardises pixels.
    pub fn pixel_scales(&self, spec: &Spec) -> Option<Vec<PixelScale>> {
        let Moments { mean, m2, .. } = &self.moments;
        let mut columns = spec.observation.numbers()..mean.len();
        let channel = |at: usize| {
            let deviation = (m2[at] > 0.0).then(|| self.moments.variance(at).sqrt());
            (mean[at] as f32, (PIXEL_DEVIATION / deviation.unwrap_or(USUAL_PIXEL_DEVIATION)) as f32)
        };
        (!columns.is_empty()).then(|| {
            Vec::from_iter(spec.images().iter().map(|image| PixelScale {
                channels: columns.by_ref().take(image.channels).map(channel).collect(),
                clip: self.clip,
            }))
        })
    }

    /// Pixels stay bytes until a network reads them, so it is the network that standardises them.
    pub fn scale_pixels(&self, spec: &Spec, executor: &mut dyn Executor) -> Result<()> {
        self.pixel_scales(spec).map_or(Ok(()), |scales| executor.set_pixel_scales(&scales))
    }
}

/// Sums over some numbers that share their moments.
#[derive(Clone, Default)]
struct Group {
    count: f64,
    means: f64,
    /// Around the mean of all.
    variances: f64,
    /// Than 0 and 1.
    has_other_values: bool,
}

/// What is taken from a flag before it is doubled. One that is set half the time is then standardised.
/// One that has the same value three times in four gets 0 for that, and so a board stays sparse, and
/// a rare flag does not drown the others.
fn flag_centre(mean: f64) -> f32 {
    (2.0 * mean - 0.5).clamp(0.0, 1.0) as f32
}

impl Frozen {
    /// Normalises the numbers of whole observations in place, from element `start` on.
    #[inline(always)]
    pub fn apply(&self, rows: &mut Observations, start: usize) {
        match rows {
            Observations::Floats(values) if values.len() - start <= self.mean.len() => {
                self.apply_to_run(&mut values[start..])
            }
            _ => self.apply_to_many(rows, start),
        }
    }

    /// For each number, what normalises it.
    #[inline(always)]
    fn each(&self) -> impl Iterator<Item = impl Fn(f32) -> f32> {
        let all = self.mean.iter().zip(&self.scale).zip(&self.clip);
        all.map(|((&mean, &scale), &clip)| move |x: f32| ((x - mean) * scale).max(-clip).min(clip))
    }

    #[inline(always)]
    fn apply_to_run(&self, run: &mut [f32]) {
        run.iter_mut().zip(self.each()).for_each(|(x, normalized)| *x = normalized(*x));
    }

    fn apply_to_many(&self, rows: &mut Observations, start: usize) {
        match rows {
            Observations::Floats(values) => {
                values[start..].chunks_mut(self.mean.len()).for_each(|run| self.apply_to_run(run))
            }
            Observations::Bytes(bytes) => {
                for row in bytes[start..].chunks_exact_mut(self.space.size()) {
                    let numbers = row.as_chunks_mut().0[..self.space.numbers()].iter_mut();
                    for (x, normalized) in numbers.zip(self.each()) {
                        *x = normalized(f32::from_le_bytes(*x)).to_le_bytes();
                    }
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_frame_is_standardised_and_clipped_in_any_unit() {
        for unit in [-80, -24, 0, 24, 80].map(|power| 2f32.powi(power)) {
            let moments = Moments::of(&[1.0, 5.0, 5.0, 5.0].map(|x| x * unit), 2);
            let mut frames = Observations::Floats([7.0, 5.0, 2.0, 4.0].map(|x| x * unit).into());
            let normalizer = Normalizer { moments, ..Normalizer::new(2) };
            normalizer.freeze(ObservationSpace::Vector(2), 2).unwrap().apply(&mut frames, 0);
            assert_eq!(frames.floats(), [2.0, 0.0, -0.5, -10.0]);
        }
    }

    #[test]
    fn for_a_module_peers_share_their_moments_and_flags_and_indices_stay() {
        let moments = Moments::of(&[1.0, 5.0, 0.0, 30.0, 2.0, 1.0, 5.0, 1.0, 50.0, 6.0], 5);
        let peers = vec![Some(1), Some(1), Some(2), None, Some(4)];
        let normalizer = Normalizer { moments, ..Normalizer::new(5) }.for_module(peers);
        let mut row = Observations::Floats(vec![7.0, 7.0, 1.0, 40.0, 7.0]);
        normalizer.freeze(ObservationSpace::Vector(5), 1).unwrap().apply(&mut row, 0);
        assert_eq!(row.floats(), [2.0, 2.0, 1.0, 40.0, 1.5]);
    }

    #[test]
    fn numbers_that_have_been_nothing_but_0_or_1_are_flags() {
        let set = [0, 1, 3, 4, 7, 8];
        let seen = (0..8).flat_map(|row| {
            let others = [2.0, 0.25].map(|step| step * (row % 2) as f32);
            set.map(|times| f32::from(row < times)).into_iter().chain(others)
        });
        let moments = Moments::of(&Vec::from_iter(seen), 8);
        let normalizer = Normalizer { moments, flags: Flags::Centred, ..Normalizer::new(8) };
        let mut rows = Observations::Floats([[0.0; 8], [1.0; 8]].concat());
        normalizer.freeze(ObservationSpace::Vector(8), 1).unwrap().apply(&mut rows, 0);
        assert_eq!(rows.floats()[..8], [0.0, 0.0, -0.5, -1.0, -2.0, -2.0, -1.0, -1.0]);
        assert_eq!(rows.floats()[8..], [2.0, 2.0, 1.5, 1.0, 0.0, 0.0, 0.0, 7.0]);
    }
}
