//! Checkpoints: what one holds, and the folder of them.

mod format;
pub(crate) mod store;

pub(crate) use format::{Best, Checkpoint, Label, Owner, Tensor, safetensors};
pub(crate) use store::{Checkpoints, Keeper, Which};
