//! A run's log.yaml: a header, then a line for each event.

mod bookmark;
mod builder;
pub(crate) mod event;
pub(super) mod header;
mod legacy;
mod overview;
mod read;
mod write;

pub(crate) use bookmark::Bookmark;
pub use builder::LoggerBuilder;
pub(crate) use header::Header;
pub(crate) use overview::Overview;
pub use overview::Status;
pub(crate) use read::Log;
pub use write::Logger;
