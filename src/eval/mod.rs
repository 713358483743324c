//! Playing, recording and exporting a policy.

mod dataset;
pub(crate) mod onnx;
mod play;
mod video;

pub(crate) use dataset::Dataset;
pub use play::Evaluation;
pub(crate) use play::{Match, Spectator, Transition, check_fit, play};
pub(crate) use video::Video;
