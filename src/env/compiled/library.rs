//! Finding an environment's library, loading it, and its functions.

use std::ffi::c_void;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use libloading::os::unix::{Library as Handle, RTLD_LOCAL, RTLD_NOW};
use serde_json::Value;

use super::crash::{self, Caller};
use super::{code, compile};
use crate::config::Config;
use crate::{Error, Result, terminal};

/// `RLKIT_VERSION` in include/rlkit.h.
const VERSION: i32 = 1;

/// A library is never unloaded: it may have left threads or destructors behind.
static LOADED: Mutex<Vec<&'static Library>> = Mutex::new(vec![]);

/// What `rlkit_make` returns, and the structs that the header has.
type Pointer = *mut c_void;

/// As include/rlkit.h declares them.
#[derive(Clone, Copy)]
pub(super) struct Functions {
    pub make: unsafe extern "C" fn(Pointer) -> Pointer,
    pub reset: unsafe extern "C" fn(Pointer, u64, Pointer),
    pub step: unsafe extern "C" fn(Pointer, *const f32, Pointer),
    pub save: Option<unsafe extern "C" fn(Pointer, *mut usize) -> *const u8>,
    pub restore: Option<unsafe extern "C" fn(Pointer, *const u8, usize) -> bool>,
    pub render: Option<unsafe extern "C" fn(Pointer, *mut u8)>,
    pub progress: Option<unsafe extern "C" fn(Pointer, u64, u64)>,
    pub close: Option<unsafe extern "C" fn(Pointer)>,
}

pub(super) struct Library {
    /// The `env.id` that named it.
    pub id: &'static str,
    pub path: PathBuf,
    /// What the log records of it.
    pub code: Value,
    pub functions: Functions,
}

impl Library {
    /// A run that has begun keeps the library that it began with, whatever becomes of its files.
    pub fn of(config: &Config) -> Result<&'static Self> {
        let id = &config.env.id;
        if let Some(error) = crash::so_far() {
            return Err(error.at("this process can run no more compiled environments"));
        }
        // The lock also has all workers wait for one compiler.
        let mut loaded = LOADED.lock().unwrap_or_else(PoisonError::into_inner);
        let is_pinned = |library: &&&Self| {
            library.id == id && Some(&library.code["files"]) == config.origin.pinned.as_deref()
        };
        if let Some(library) = loaded.iter().rfind(is_pinned) {
            return Ok(library);
        }
        let folders = crate::env::folders(config);
        let file = find(id, &folders)?;
        let (path, code) = if super::is_source(id) {
            let built = compile::build(&file)?;
            let code = code::of_sources(&built, &folders);
            (built.library, code)
        } else {
            let code = code::of_library(&file, &folders)?;
            (file, code)
        };
        // The system would give the library that it has, even if the file has been replaced.
        if let Some(library) = loaded.iter().find(|known| known.id == id && known.path == path) {
            return Ok(library);
        }
        let id = String::leak(id.clone());
        let library = Box::leak(Box::new(Self { functions: load(id, &path)?, id, path, code }));
        loaded.push(library);
        Ok(library)
    }
}

fn find(id: &str, folders: &[String]) -> Result<PathBuf> {
    let home = std::env::home_dir().zip(id.strip_prefix("~/"));
    let name = home.map_or(id.into(), |(home, rest)| home.join(rest));
    let mut paths = folders.iter().filter_map(|at| Path::new(at).join(&name).canonicalize().ok());
    paths.find(|path| path.is_file()).ok_or_else(|| {
        Error::input(format!("there is no file {id}")).hint(format!(
            "rlkit looked from {}; run it in the folder where that path starts",
            folders.join(" or ")
        ))
    })
}

fn load(id: &'static str, path: &Path) -> Result<Functions> {
    crash::watch();
    terminal::divert_stdout();
    // SAFETY: this runs the library's initialisers, which its user has asked for.
    let open = || unsafe { Handle::open(Some(path), RTLD_NOW | RTLD_LOCAL) };
    let handle =
        Caller::new(id, String::new(), 0).call("its initialisers", open).map_err(|error| {
            let cause = std::error::Error::source(&error).unwrap_or(&error);
            let error = Error::input(format!("cannot load {id}: {cause}"));
            let line = compile::FLAGS_LINE;
            match super::is_source(id) {
                true => error.hint(format!(
                    "name any other files and libraries in it, as in `{line} more.c -lz`"
                )),
                false => error,
            }
        })?;
    let handle = &*Box::leak(Box::new(handle));
    let lacks = |name: &str| {
        Error::input(format!("{id} does not export `{name}`")).hint(
            "`rlkit env header` prints the functions of an environment, and `rlkit env new FILE.c` \
             writes one",
        )
    };
    // SAFETY: the header gives each of these names its type, once the version is known to be ours.
    unsafe {
        let make = symbol(handle, "rlkit_make").ok_or_else(|| lacks("rlkit_make"))?;
        let version: unsafe extern "C" fn() -> i32 =
            symbol(handle, "rlkit_version").ok_or_else(|| lacks("rlkit_version"))?;
        let version = version();
        if version != VERSION {
            let problem =
                format!("{id} is for version {version} of rlkit.h, but this rlkit has {VERSION}");
            return Err(Error::input(problem).hint("build it with what `rlkit env header` prints"));
        }
        type Hook = *mut extern "C" fn() -> *mut u64;
        if let Some(hook) = symbol::<Hook>(handle, "rlkit_random_state") {
            hook.write(crash::random_state);
        }
        let functions = Functions {
            make,
            reset: symbol(handle, "rlkit_reset").ok_or_else(|| lacks("rlkit_reset"))?,
            step: symbol(handle, "rlkit_step").ok_or_else(|| lacks("rlkit_step"))?,
            save: symbol(handle, "rlkit_save"),
            restore: symbol(handle, "rlkit_restore"),
            render: symbol(handle, "rlkit_render"),
            progress: symbol(handle, "rlkit_progress"),
            close: symbol(handle, "rlkit_close"),
        };
        match (functions.save, functions.restore) {
            (Some(_), None) => Err(lacks("rlkit_restore")),
            (None, Some(_)) => Err(lacks("rlkit_save")),
            _ => Ok(functions),
        }
    }
}

/// # Safety
///
/// `T` must be a pointer to what the library has under this name.
unsafe fn symbol<T: Copy>(handle: &'static Handle, name: &str) -> Option<T> {
    // SAFETY: the caller vouches for the type, and the library stays loaded.
    unsafe { handle.get::<T>(name).ok().map(|symbol| *symbol) }
}
