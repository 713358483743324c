//! The product as a user meets it. One binary, so that the suite links once.
#![allow(clippy::disallowed_methods, reason = "tests set their scenes with raw writes")]

mod agents;
mod architecture;
mod as_written;
mod batched;
mod config;
mod curriculum;
mod devices;
mod export;
mod files;
mod guard;
mod gymnasium;
mod gymnasium_faults;
mod lineage;
mod logs;
mod models;
mod off_policy;
mod own_env;
mod own_signals;
mod plot;
mod processes;
mod randomness;
mod ray;
mod released;
mod replay;
mod resume;
mod sandbox;
mod sights;
mod sweep;
mod system;
mod text;
mod torch;
mod torch_build;
mod train;
mod warnings;
