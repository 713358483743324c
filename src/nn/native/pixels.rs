//! From an image's bytes to the floats that its first convolution reads.

use crate::env::Image;
use crate::nn::graph::PixelScale;

/// A pattern has this many pixels, so that it fills whole vectors whatever the channels.
const PATTERN: usize = 64;

/// A [`PixelScale`], laid out as the bytes of a frame are.
pub(super) struct Reader {
    /// For each plane of a frame, the means and the scales of its first bytes. Later ones repeat them.
    planes: Vec<[Vec<f32>; 2]>,
    clip: f32,
}

impl Reader {
    pub fn each(images: &[Image], scales: &[PixelScale]) -> Vec<Self> {
        let one = |(image, PixelScale { channels, clip }): (&Image, &PixelScale)| {
            let planes = channels.chunks(if image.channels_first { 1 } else { channels.len() });
            let pattern = |channels: &[(f32, f32)]| {
                <[Vec<f32>; 2]>::from(
                    channels.repeat(PATTERN).into_iter().unzip::<_, _, Vec<_>, Vec<_>>(),
                )
            };
            Self { planes: planes.map(pattern).collect(), clip: *clip }
        };
        images.iter().zip(scales).map(one).collect()
    }

    #[inline(always)]
    pub fn read(&self, frame: &[u8], to: &mut [f32]) {
        let (size, clip) = (frame.len() / self.planes.len(), self.clip);
        let planes = frame.chunks(size).zip(to.chunks_mut(size));
        for ((plane, to), [means, scales]) in planes.zip(&self.planes) {
            for (bytes, to) in plane.chunks(means.len()).zip(to.chunks_mut(means.len())) {
                for ((to, &byte), (mean, scale)) in
                    to.iter_mut().zip(bytes).zip(means.iter().zip(scales))
                {
                    *to = ((f32::from(byte) - mean) * scale).clamp(-clip, clip);
                }
            }
        }
    }
}
