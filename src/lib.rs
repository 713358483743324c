//! Fast reinforcement learning that never loses an experiment.

#![warn(missing_docs)]

mod algorithm;
#[doc(hidden)]
pub mod binding;
#[doc(hidden)]
pub mod cli;
pub mod config;
mod digest;
pub mod env;
mod error;
mod eval;
pub mod files;
mod halt;
mod host;
mod math;
mod nn;
mod parallel;
pub mod plot;
mod policy;
mod python;
mod replay;
mod rope;
mod run;
mod secret;
mod self_check;
mod sweep;
mod terminal;
mod train;
mod workers;
mod yaml;

pub use config::Config;
pub use error::{Error, ErrorKind, Result};
pub use eval::Evaluation;
pub use run::{Logger, LoggerBuilder, Status};
pub use train::{Summary, Trainer};
