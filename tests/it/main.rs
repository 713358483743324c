//! The product as a user meets it. One binary, so that the suite links once.
#![allow(clippy::disallowed_methods, reason = "tests set their scenes with raw writes")]

mod config;
mod export;
mod files;
mod guard;
mod gymnasium;
mod gymnasium_faults;
mod logs;
mod own_env;
mod plot;
mod ray;
mod released;
mod resume;
mod sandbox;
mod sweep;
mod torch;
mod train;
