//! Shared libraries that are loaded at run time.

use std::error::Error as _;
use std::ffi::OsStr;
use std::mem::ManuallyDrop;

use libloading::os::unix::{Library, RTLD_GLOBAL, RTLD_LAZY};

/// Loads a library for the life of the process.
pub(super) fn load(library: impl AsRef<OsStr>) -> Result<ManuallyDrop<Library>, String> {
    // SAFETY: the initialisers of PyTorch's and NVIDIA's libraries ask nothing of whoever loads them.
    let loaded = unsafe { Library::open(Some(library.as_ref()), RTLD_LAZY | RTLD_GLOBAL) };
    loaded.map(ManuallyDrop::new).map_err(|error| loader_message(&error))
}

/// The error itself only says which call failed. Its source has the text of `dlerror`.
pub(super) fn loader_message(error: &libloading::Error) -> String {
    error.source().unwrap_or(error).to_string()
}
