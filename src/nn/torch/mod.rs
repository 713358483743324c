//! The libtorch backend, for CUDA.
//!
//! For small networks each call into libtorch costs more than its arithmetic, so the code here keeps
//! their number low.

mod driver;
mod executor;
mod forward;
mod library;
mod loader;
pub(crate) mod places;
pub(crate) mod transfer;
mod value;
mod weights;

pub(crate) use library::{prepare, survey};

use super::executor::Executor;
use super::graph::Network;
use super::placement::Placement;

pub(super) fn open(
    networks: &[&Network],
    placement: Placement,
) -> crate::Result<Box<dyn Executor>> {
    Ok(Box::new(executor::Torch::new(networks, library::Site { device: placement.device })?))
}
