//! Finds the libtorch that a torch build of rlkit needs, and starts rlkit on it.
//!
//! A program that is linked to libtorch dies before `main` if the library has moved. So the binary
//! that scripts/build-torch makes is this launcher, which is linked to nothing, with rlkit inside it
//! as a shared library (program.rs). Both run in one process, so rlkit can still start itself.

mod cuda;
#[path = "../../src/python/interpreter.rs"]
mod interpreter;
#[cfg(target_os = "linux")]
mod load;
mod search;
mod version;

#[cfg(target_os = "linux")]
pub use load::launch;
pub use search::find;
pub use version::version_in;
