//! The moments of a round's raw observations, for the normaliser.

use crate::env::vec_env::Stepped;
use crate::env::{Image, ObservationSpace, Spec};
use crate::math::moments::Moments;
use crate::policy::Normalizer;

/// Numbers wait, up to this many, to be summarised together.
const PENDING_NUMBERS: usize = 4096;
/// So many pixels are summed abreast.
const ABREAST: usize = 32;

pub(crate) struct Survey {
    space: ObservationSpace,
    /// Of all numbers but those that are `pending`.
    numbers: Moments,
    pending: Vec<f32>,
    /// Those whose pixels are standardised.
    images: Vec<Pixels>,
    rows: u64,
}

impl Survey {
    pub fn new(spec: &Spec, normalizer: &Normalizer) -> Self {
        let (space, images) = (spec.observation, spec.images().into_iter());
        let images = images.filter(|_| normalizer.moments.mean.len() > space.numbers());
        let (numbers, images) = (Moments::new(space.numbers()), images.map(Pixels::new).collect());
        Self { space, numbers, pending: vec![], images, rows: 0 }
    }

    /// Takes in what is acted on next.
    #[inline]
    pub fn add(&mut self, stepped: &Stepped) {
        let (values, width) = (stepped.observations.numbers(self.space), self.space.numbers());
        let present = || (0..stepped.rewards.len()).filter(|&row| !stepped.is_absent(row));
        if self.images.is_empty() && !stepped.absent.contains(&true) {
            self.pending.extend_from_slice(&values);
            self.rows += stepped.rewards.len() as u64;
        } else {
            for row in present() {
                self.pending.extend_from_slice(&values[row * width..][..width]);
                for image in &mut self.images {
                    image.add(&stepped.observations.bytes()[row * self.space.size()..]);
                }
                self.rows += 1;
            }
        }
        if self.pending.len() >= PENDING_NUMBERS {
            self.summarise();
        }
    }

    fn summarise(&mut self) {
        if !self.pending.is_empty() {
            self.numbers.merge(&Moments::of(&self.pending, self.space.numbers()));
            self.pending.clear();
        }
    }

    /// With the columns of [`Normalizer::moments`].
    pub fn finish(mut self) -> Moments {
        self.summarise();
        let (mut moments, count) = (Moments { count: self.rows, ..self.numbers }, self.rows as f64);
        for Pixels { image, sums } in &self.images {
            let pixels = (count * (image.size() / image.channels) as f64).max(1.0) as u128;
            for [sum, squares] in sums.iter().map(|both| both.map(u128::from)) {
                moments.mean.push(sum as f64 / pixels as f64);
                moments
                    .m2
                    .push(count * (pixels * squares - sum * sum) as f64 / (pixels as f64).powi(2));
            }
        }
        moments
    }
}

/// For each channel of an image, the sum of its pixels and of their squares.
struct Pixels {
    image: Image,
    sums: Vec<[u64; 2]>,
}

impl Pixels {
    fn new(image: Image) -> Self {
        Self { image, sums: vec![[0; 2]; image.channels] }
    }

    fn add(&mut self, observation: &[u8]) {
        let Image { start, height, width, channels, channels_first, .. } = self.image;
        let side_by_side = if channels_first { 1 } else { channels };
        let planes =
            observation[start..][..self.image.size()].chunks(height * width * side_by_side);
        let (mut sums, mut squares) =
            (vec![0u32; ABREAST * side_by_side], vec![0u32; ABREAST * side_by_side]);
        for (plane, first) in planes.zip((0..channels).step_by(side_by_side).cycle()) {
            // No more squares of bytes than fit in 32 bits.
            for part in plane.chunks(sums.len() << 16) {
                for bytes in part.chunks(sums.len()) {
                    for ((sum, square), &byte) in sums.iter_mut().zip(&mut squares).zip(bytes) {
                        *sum += u32::from(byte);
                        *square += u32::from(byte) * u32::from(byte);
                    }
                }
                for (lane, (sum, square)) in sums.iter_mut().zip(&mut squares).enumerate() {
                    let totals = &mut self.sums[first + lane % side_by_side];
                    totals[0] += u64::from(std::mem::take(sum));
                    totals[1] += u64::from(std::mem::take(square));
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::env::{ActionSpace, Observations};

    #[test]
    fn each_channel_has_the_moments_of_all_its_pixels() {
        // Two observations of two frames, each of two pixels with two channels.
        let last = [0, 7, 2, 7, 0, 7, 2, 7, 4, 7, 6, 7, 4, 7, 6, 7];
        let first = [0, 2, 7, 7, 0, 2, 7, 7, 4, 6, 7, 7, 4, 6, 7, 7];
        for (channels_first, bytes) in [(false, last), (true, first)] {
            let (frames, height, width, channels) = (2, 1, 2, 2);
            let space = ObservationSpace::Stack { frames, height, width, channels, channels_first };
            let spec = Spec::new(space, ActionSpace::Discrete(2), false);
            let (mut survey, normalizer) =
                (Survey::new(&spec, &Normalizer::new(2)), Normalizer::new(2));
            let observations = Observations::Bytes(bytes.into());
            survey.add(&Stepped { observations, ..Stepped::new(&spec, 2, 0) });
            let moments = survey.finish();
            assert_eq!(moments, Moments { count: 2, mean: vec![3.0, 7.0], m2: vec![10.0, 0.0] });
            let readings = normalizer.after(&moments).pixel_scales(&spec).unwrap();
            assert_eq!(
                readings[0].channels,
                [(3.0, (0.25 / 5f64.sqrt()) as f32), (7.0, 1.0 / 256.0)]
            );
        }
    }
}
