//! Fast reinforcement learning that never loses an experiment.
//!
//! This is the library behind the `rlkit` command. Its runs are ordinary runs, which the command
//! lists, evaluates, plots and exports.
//!
//! ```
//! # let runs = tempfile::tempdir().unwrap();
//! use rlkit::{Config, Trainer};
//!
//! let config = Config::from_yaml("{env: {id: CartPole-v1}, steps: 50_000}")?;
//! let summary = Trainer::new(config).runs_dir(runs.path()).run()?;
//! // Random play scores about 22.
//! assert!(summary.evaluation.unwrap().return_mean > 100.0);
//! assert!(summary.dir.join("log.yaml").exists());
//! # Ok::<(), rlkit::Error>(())
//! ```
//!
//! | to | use |
//! | --- | --- |
//! | train, or resume a run | [`Trainer`], with a [`Config`] |
//! | train on your own environment | [`env::Env`] |
//! | log your own training loop | [`Logger`] |
//! | put data and source into a figure | [`plot`] |
//! | write a file without losing its old content | [`files`] |

#![warn(missing_docs)]

mod algorithm;
#[doc(hidden)]
pub mod binding;
#[doc(hidden)]
pub mod cli;
pub mod config;
mod data;
mod digest;
pub mod env;
mod error;
mod eval;
pub mod files;
mod halt;
mod host;
mod import;
mod math;
mod memory;
mod nn;
mod parallel;
mod pickle;
pub mod plot;
mod policy;
mod python;
mod replay;
mod report;
mod rope;
mod run;
mod secret;
mod self_check;
mod sweep;
mod terminal;
mod tracing;
mod train;
mod watch;
mod workers;
mod yaml;

pub use config::Config;
pub use error::{Error, ErrorKind, Result};
pub use eval::Evaluation;
pub use run::{Logger, LoggerBuilder, Status};
pub use train::{Summary, Trainer};
