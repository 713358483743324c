//! Checkpoints: what one holds, and the folder of them.

mod format;
mod graph;
mod layers;
mod model;
mod segment;
mod snapshot;
pub(crate) mod store;
pub(crate) mod stored;

pub(crate) use format::{Checkpoint, Tensor, safetensors};
pub(crate) use graph::Graph;
pub(crate) use model::Traced;
pub(crate) use snapshot::Snapshot;
pub(crate) use store::{Checkpoints, Keeper, Which};
pub(crate) use stored::{Best, Label, Owner, Record, Unlogged};
