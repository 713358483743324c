//! Loading libtorch, and then the program that is linked to it.

use std::ffi::{CStr, CString, c_int, c_void};
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsRawFd, FromRawFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

/// Runs `program`, the bytes of program.rs, on the libtorch that [`find`](crate::find) gives.
pub fn launch(program: &[u8], version: &str, built_with: &Path) -> ! {
    let entry = crate::find(version, built_with).and_then(|folder| {
        // The loader then takes these for the program's libraries of the same names.
        for library in ["lib/libc10.so", "lib/libtorch_cpu.so"] {
            load(&folder.join(library), libc::RTLD_GLOBAL)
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
    let library = load(path.as_ref(), libc::RTLD_LOCAL)?;
    // SAFETY: this is its signature in program.rs, and a missing symbol becomes None.
    let main = unsafe {
        let symbol = libc::dlsym(library, c"rlkit_main".as_ptr());
        std::mem::transmute::<*mut c_void, Option<extern "C" fn() -> !>>(symbol)
    };
    main.ok_or("the program has no entry point".into())
}

fn in_memory(content: &[u8]) -> io::Result<File> {
    // SAFETY: the name is a C string, and nothing else owns the new descriptor.
    let mut file = unsafe {
        match libc::memfd_create(c"rlkit".as_ptr(), libc::MFD_CLOEXEC) {
            -1 => return Err(io::Error::last_os_error()),
            descriptor => File::from_raw_fd(descriptor),
        }
    };
    file.write_all(content).map(|()| file)
}

fn load(library: &Path, scope: c_int) -> Result<*mut c_void, String> {
    let name = CString::new(library.as_os_str().as_bytes()).map_err(|error| error.to_string())?;
    // SAFETY: the name is a C string, and `dlerror` has a message after a failed `dlopen`.
    unsafe {
        let handle = libc::dlopen(name.as_ptr(), libc::RTLD_LAZY | scope);
        match handle.is_null() {
            true => Err(CStr::from_ptr(libc::dlerror()).to_string_lossy().into()),
            false => Ok(handle),
        }
    }
}
