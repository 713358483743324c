//! What an observation is to a network: some frames, each with numbers and images.

use super::op::{Shape, size};
use crate::config::PLAIN_PIXELS;
use crate::env::{Image, ObservationSpace, Spec};

#[derive(Clone, Debug)]
pub(crate) struct FrameStack {
    /// It has `frames` of these, oldest first.
    pub space: ObservationSpace,
    pub frames: usize,
    /// Those of one frame.
    pub images: Vec<Image>,
    /// `(mean, std)`: a pixel is read as `(byte - mean) / std`, until an executor is told otherwise.
    pub pixels: (f32, f32),
}

/// How one image's bytes are standardised: `clamp((byte - mean) scale, -clip, clip)`.
#[derive(Clone, Debug)]
pub(crate) struct PixelScale {
    /// `(mean, scale)` for each channel of a frame.
    pub channels: Vec<(f32, f32)>,
    pub clip: f32,
}

impl FrameStack {
    pub fn new(spec: &Spec, frames: usize) -> Self {
        Self { space: spec.observation, frames, images: spec.images(), pixels: PLAIN_PIXELS }
    }

    /// Its floats, or its bytes.
    #[inline]
    pub fn width(&self) -> usize {
        size(&[self.space.size(), self.frames])
    }

    /// How many of its values are no pixels.
    #[inline]
    pub fn numbers(&self) -> usize {
        size(&[self.space.numbers(), self.frames])
    }

    /// The number with this index, in a frame stack of bytes.
    pub fn number_in(&self, bytes: &[u8], index: usize) -> f32 {
        let (frame, index) = (index / self.space.numbers(), index % self.space.numbers());
        f32::from_le_bytes(bytes[frame * self.space.size()..].as_chunks().0[index])
    }

    pub fn image_shape(&self, image: usize) -> Shape {
        let Image { frames, height, width, channels, .. } = self.images[image];
        [size(&[channels, frames, self.frames]), height, width]
    }

    /// One for each image, as `pixels` says.
    pub fn pixel_scales(&self) -> Vec<PixelScale> {
        let channel = (self.pixels.0, self.pixels.1.recip());
        let scale =
            |image: &Image| PixelScale { channels: vec![channel; image.channels], clip: f32::MAX };
        self.images.iter().map(scale).collect()
    }
}
