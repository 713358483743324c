//! From an image's bytes to the floats that a network reads.

use std::ops::Range;

use super::buffer::stride;
use super::patches::Planes;
use super::simd::{Isa, vectorized};
use crate::env::Image;
use crate::nn::graph::{FrameStack, PixelScale};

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

/// The frames of one image in a frame stack.
#[derive(Clone)]
pub(super) struct Frames {
    image: usize,
    /// Where each is among a sample's bytes.
    ranges: Vec<Range<usize>>,
    /// How they lie once they are floats.
    pub planes: Planes,
}

impl Frames {
    pub fn new(frame_stack: &FrameStack, index: usize) -> Self {
        let (image, step) = (frame_stack.images[index], frame_stack.space.size());
        let ([all, height, width], size) =
            (frame_stack.image_shape(index), image.size() / image.frames);
        let starts = (0..frame_stack.frames * image.frames)
            .map(|at| at / image.frames * step + image.start + at % image.frames * size);
        let channels = if image.channels_first { 1 } else { image.channels };
        Self {
            image: index,
            ranges: starts.map(|start| start..start + size).collect(),
            planes: Planes { count: all / channels, height, width, channels, pixel: channels },
        }
    }

    /// From the frame stacks of some `samples`, one after the other.
    pub fn read<'a, I: Isa>(
        &self,
        isa: I,
        readers: &[Reader],
        samples: impl Iterator<Item = &'a [u8]>,
        to: &mut [f32],
    ) {
        let (reader, mut to) = (&readers[self.image], to.chunks_exact_mut(self.ranges[0].len()));
        vectorized!(isa, {
            for bytes in samples {
                for (range, to) in self.ranges.iter().zip(&mut to) {
                    reader.read(&bytes[range.clone()], to);
                }
            }
        });
    }

    /// Puts a sample that has been read into its row of a matrix.
    pub fn spread(&self, floats: &[f32], to: &mut [f32]) {
        let Planes { count, channels, .. } = self.planes;
        for (plane, floats) in floats.chunks_exact(floats.len() / count).enumerate() {
            for (pixel, to) in
                floats.chunks_exact(channels).zip(to.chunks_exact_mut(stride(count * channels)))
            {
                to[plane * channels..].iter_mut().zip(pixel).for_each(|(to, x)| *to = *x);
            }
        }
    }
}
