//! Networks and losses as one static graph of small operations, with generated gradients.
//!
//! A [`Graph`] is built once for a run. With layers in it, it becomes a [`Network`]. Another graph
//! calls networks and adds a loss, and its [`Program`]s are what an executor runs.

mod arithmetic;
mod builder;
mod check;
pub(crate) mod distributions;
mod frame_stack;
mod gradient;
mod layers;
mod network;
pub(crate) mod op;
pub(crate) mod places;
mod program;

pub(crate) use builder::{Graph, Init, TensorInfo, Value};
pub(crate) use check::AN_OBSERVATION;
pub(crate) use frame_stack::{FrameStack, PixelScale};
pub(crate) use gradient::LayerGradient;
pub(crate) use network::{Call, Network};
pub(crate) use program::{Goals, Program};
