//! Networks and losses as a graph, and the backends that run it.

mod backend;
mod executor;
pub(crate) mod graph;
mod init;
pub(crate) mod native;
mod placement;
pub(crate) mod reference;
mod sequences;
mod survey;
#[cfg(test)]
pub(crate) mod tests;
#[cfg(feature = "torch")]
pub(crate) mod torch;
pub(crate) mod trial;

pub(crate) use backend::open;
pub(crate) use executor::{Adam, AdamState, Executor, Feed, Field, ProgramId, Rows, SoftUpdate};
pub(crate) use init::initial_weights;
pub(crate) use placement::{Backend, Placement};
pub(crate) use survey::{Gpu, TorchSurvey, survey_torch};
