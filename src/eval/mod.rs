//! Playing and recording a policy.

mod dataset;
mod play;
mod progress;
mod trial;
mod video;

pub(crate) use dataset::Dataset;
pub use play::Evaluation;
pub(crate) use play::{MAX_EPISODE_STEPS, Match, Spectator, Transition, play};
pub(crate) use progress::Progress;
pub(crate) use trial::try_environment;
pub(crate) use video::Video;
