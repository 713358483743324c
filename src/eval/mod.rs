//! Playing and recording a policy.

mod dataset;
mod play;
mod video;

pub(crate) use dataset::Dataset;
pub use play::Evaluation;
pub(crate) use play::{Match, Spectator, Transition, play};
pub(crate) use video::Video;
