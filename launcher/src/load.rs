//! Loading libtorch, and then the program that is linked to it.

use std::error::Error;
use std::ffi::c_int;
use std::fs::File;
use std::io::{self, Write};
use std::mem::ManuallyDrop;
use std::os::fd::AsRawFd;
use std::path::Path;

use libloading::os::unix::{Library, RTLD_GLOBAL, RTLD_LAZY, RTLD_LOCAL};
use rustix::fs::{MemfdFlags, memfd_create};

/// Runs `program`, the bytes of program.rs, on the libtorch that [`find`](crate::find) gives.
pub fn launch(program: &[u8], version: &str, built_with: &Path) -> ! {
    let entry = crate::find(version, built_with).and_then(|folder| {
        // The loader then takes these for the program's libraries of the same names.
        for library in ["lib/libc10.so", "lib/libtorch_cpu.so"] {
            load(&folder.join(library), RTLD_GLOBAL)
                .map_err(|cause| format!("cannot load the PyTorch in {folder:?}: {cause}"))?;
        }
        entry_of(program)
            .map_err(|cause| format!("cannot start on the PyTorch in {folder:?}: {cause}"))
    });
    match entry {
        Ok(main) => main(),
        Err(problem) => {
            let _ = writeln!(io::stderr(), "error: {problem}");
            std::process::exit(2)
        }
    }
}

fn entry_of(program: &[u8]) -> Result<extern "C" fn() -> !, String> {
    let file = in_memory(program).map_err(|error| error.to_string())?;
    let path = format!("/proc/self/fd/{}", file.as_raw_fd());
    let library = load(path.as_ref(), RTLD_LOCAL)?;
    // SAFETY: this is its signature in program.rs, and the library is never unloaded.
    let main = unsafe { library.get::<extern "C" fn() -> !>(c"rlkit_main") };
    main.map(|main| *main).map_err(|_| "the program has no entry point".into())
}

fn in_memory(content: &[u8]) -> io::Result<File> {
    let mut file = File::from(memfd_create(c"rlkit", MemfdFlags::CLOEXEC)?);
    file.write_all(content).map(|()| file)
}

/// Loads a library for the life of the process.
fn load(library: &Path, scope: c_int) -> Result<ManuallyDrop<Library>, String> {
    // SAFETY: the initialisers of libtorch and of rlkit ask nothing of whoever loads them.
    let loaded = unsafe { Library::open(Some(library), RTLD_LAZY | scope) };
    // The error itself only says that `dlopen` failed. Its source has the loader's reason.
    loaded.map(ManuallyDrop::new).map_err(|error| error.source().unwrap_or(&error).to_string())
}
