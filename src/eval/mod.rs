//! Playing and recording a policy.

mod controller;
pub(crate) mod dataset;
mod play;
mod player;
mod progress;
mod score;
mod seat;
mod trial;
mod video;

pub(crate) use controller::Controller;
pub(crate) use dataset::Dataset;
pub(crate) use play::{Match, Spectator, Transition, play};
pub(crate) use player::Player;
pub(crate) use progress::Progress;
pub use score::Evaluation;
pub(crate) use score::MAX_EPISODE_STEPS;
pub(crate) use trial::try_environment;
pub(crate) use video::Video;
