//! Whether a libtorch could use CUDA here, told without loading it.

use std::path::Path;
use std::process::{Command, Stdio};

/// Asks for the library that rlkit itself reaches the driver through, which containers and WSL have too.
pub(crate) fn has_nvidia_driver() -> bool {
    // SAFETY: the driver's initialisers and finalisers ask nothing of whoever loads it.
    unsafe { libloading::Library::new("libcuda.so.1") }.is_ok()
}

/// Whether the libtorch in `folder` has its CUDA half, and that finds its cuBLAS and cuDNN.
///
/// Wheels, conda and system installs each keep those in another place, and only the right major
/// versions will do, so the dynamic loader is asked. Other libraries do not count, since rlkit
/// preloads some that the loader would not find.
pub(crate) fn has_cuda_libraries(folder: &Path) -> bool {
    let library = folder.join("lib/libtorch_cuda.so");
    if !library.exists() {
        return false;
    }
    let is_missing = |line: &str| {
        line.ends_with("not found")
            && ["libcublas.so", "libcudnn.so"].iter().any(|name| line.contains(name))
    };
    Command::new("ldd").arg(library).stdin(Stdio::null()).output().is_ok_and(|listed| {
        listed.status.success() && !String::from_utf8_lossy(&listed.stdout).lines().any(is_missing)
    })
}
