//! The one error type. Its kind decides the exit code.

use std::fmt::{self, Display};
use std::path::Path;

/// A result whose error is rlkit's [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Whose problem an [`Error`] is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[non_exhaustive]
pub enum ErrorKind {
    /// Bad arguments, config, device or input file. The command line exits 2.
    Input,
    /// Something went wrong while working. The command line exits 1.
    Failed,
}

/// What went wrong, where, and what to do about it.
///
/// ```
/// let error = rlkit::Config::from_yaml("ppo: {gama: 0.9}").unwrap_err();
/// assert_eq!(error.kind(), rlkit::ErrorKind::Input);
/// assert!(error.to_string().ends_with("did you mean `ppo.gamma`?"));
/// ```
#[derive(Clone, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Error {
    kind: ErrorKind,
    message: String,
}

impl Error {
    pub(crate) fn input(message: impl Display) -> Self {
        Self { kind: ErrorKind::Input, message: message.to_string() }
    }

    pub(crate) fn failed(message: impl Display) -> Self {
        Self { kind: ErrorKind::Failed, message: message.to_string() }
    }

    /// An input file that could not be read.
    pub(crate) fn reading(path: &Path, cause: impl Display) -> Self {
        Self::input(format!("cannot read {}: {cause}", path.display()))
    }

    /// An input file whose content is not as its format says.
    pub(crate) fn damaged(why: impl Display) -> Self {
        Self::input(format!("the file is cut off or damaged: {why}")).hint("get a fresh copy of it")
    }

    /// A file that could not be written.
    pub(crate) fn writing(path: &Path, cause: impl Display) -> Self {
        Self::failed(format!("cannot write {}: {cause}", path.display()))
    }

    /// A process or thread that the system would not start, with the limit that is the likely cause.
    pub(crate) fn starting(what: impl Display, cause: &(dyn std::error::Error + 'static)) -> Self {
        let error = Self::failed(format!("cannot start {what}: {cause}"));
        let system = cause.source().unwrap_or(cause).downcast_ref::<std::io::Error>();
        match system.and_then(std::io::Error::raw_os_error) {
            Some(libc::EMFILE) => error.hint("raise `ulimit -n`, or lower `workers.count`"),
            Some(libc::EAGAIN) => error
                .hint("raise `ulimit -u`, or lower `workers.count`, --jobs or RAYON_NUM_THREADS"),
            _ => error,
        }
    }

    /// Puts where it happened in front of the message.
    pub(crate) fn at(mut self, place: impl Display) -> Self {
        self.message = format!("{place}: {}", self.message);
        self
    }

    /// Adds what to do about it, on an indented line of its own.
    pub(crate) fn hint(mut self, advice: impl Display) -> Self {
        self.message = format!("{}\n  {advice}", self.message);
        self
    }

    /// Whose problem this is.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }
}

impl Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

// `fn main() -> Result<()>` prints errors with `Debug`, so it has to be readable too.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Display::fmt(self, f)
    }
}

impl std::error::Error for Error {}
