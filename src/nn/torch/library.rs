//! libtorch as a whole: its threads, its CUDA half, and the GPUs that it can reach.

use std::cell::Cell;
use std::ffi::{CStr, OsStr, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::{Once, OnceLock};

use libloading::os::unix::Library;
use tch::{Kind, Tensor};

use super::driver::{self, Card, cuda_name};
use super::loader::{load, loader_message};
use crate::Error;
use crate::config::Device;
use crate::nn::{Gpu, TorchSurvey};

pub(super) type Result<T, E = tch::TchError> = std::result::Result<T, E>;

/// Where calls into libtorch go.
#[derive(Clone, Copy)]
pub(crate) struct Site {
    pub device: Device,
}

impl Site {
    pub fn target(self) -> tch::Device {
        match self.device {
            Device::Cpu => tch::Device::Cpu,
            Device::Cuda(index) => tch::Device::Cuda(index),
        }
    }

    /// Every call comes through here, since a worker may be on another thread each time.
    pub fn enter<T>(self, work: impl FnOnce() -> Result<T>) -> crate::Result<T> {
        limit_threads();
        work().map_err(|error| {
            // The rest of the message is a C++ backtrace.
            let text = error.to_string();
            let cause = text.lines().next().unwrap_or_default();
            let error = Error::failed(format!("libtorch failed on {}: {cause}", self.device));
            if cause.contains("out of memory") || cause.contains("allocate memory") {
                error.hint("use smaller batches, or lower `workers.envs` or `workers.rollout`")
            } else if cause.contains("no kernel image") {
                error.hint(
                    "this PyTorch was not compiled for this card; docs/torch.md says which are",
                )
            } else {
                error
            }
        })
    }
}

/// Checks that every one of `devices` can be used.
pub(crate) fn prepare(devices: &[Device]) -> crate::Result<()> {
    for &device in devices {
        let Device::Cuda(index) = device else { continue };
        let problem = match &survey().cards {
            Err(problem) => Some(problem.clone()),
            Ok(cards) => match cards.get(index) {
                Some(card) => card.unusable_because.clone(),
                None => Some(format!(
                    "there is no such index; the last GPU is cuda:{}",
                    cards.len() - 1
                )),
            },
        };
        if let Some(problem) = problem {
            return Err(Error::input(format!(
                "`devices` has {device}, which cannot be used: {problem}"
            ))
            .hint("`rlkit devices` lists what there is; devices=[cpu] trains without a GPU"));
        }
    }
    Ok(())
}

/// Loads CUDA, and looks for GPUs. It must come before any other use of libtorch.
pub(crate) fn survey() -> &'static TorchSurvey {
    static SURVEY: OnceLock<TorchSurvey> = OnceLock::new();
    SURVEY.get_or_init(|| {
        let libraries = libraries().unwrap_or_default();
        let linked = link_cuda(&libraries);
        let cuda = linked.map(|()| tch::utils::version_cudart());
        TorchSurvey {
            version: env!("RLKIT_LIBTORCH_VERSION"),
            folder: libraries.parent().unwrap_or(&libraries).into(),
            cuda: cuda.as_ref().ok().copied().map(cuda_name),
            cards: cuda.and_then(gpus),
        }
    })
}

/// The folder that libtorch was loaded from, which need not be the one that it was built in.
fn libraries() -> Option<PathBuf> {
    // SAFETY: the symbol is only used as an address. `Dl_info` is plain data, and on success its
    // file name is a C string.
    let file = unsafe {
        let address = *Library::this().get::<*mut c_void>(c"_ZN2at15get_num_threadsEv").ok()?;
        let mut info = std::mem::zeroed::<libc::Dl_info>();
        (libc::dladdr(address, &mut info) != 0).then(|| CStr::from_ptr(info.dli_fname))?
    };
    Path::new(OsStr::from_bytes(file.to_bytes())).parent().map(PathBuf::from)
}

/// The linker drops libtorch_cuda, since nothing names a symbol of it. That suits runs on the CPU,
/// which are spared its 300 MB.
fn link_cuda(libraries: &Path) -> Result<(), String> {
    const REMEDY: &str = "install one with CUDA, as `scripts/build-torch --cuda` does";
    let library = libraries.join("libtorch_cuda.so");
    if !library.exists() {
        return Err(format!("this PyTorch is a CPU-only wheel; {REMEDY}"));
    }
    preload_from_wheels(&libraries.join("../../nvidia"));
    let library = load(library).map_err(|cause| {
        format!("this PyTorch is CPU-only, since part of CUDA is missing ({cause}); {REMEDY}")
    })?;
    if !tch::utils::has_cudart() {
        return Err("libtorch had already started without CUDA in this process".into());
    }
    make_cudnn_deterministic(&library).map_err(|error| {
        format!(
            "this PyTorch lacks the function that makes cuDNN deterministic, so runs on a GPU \
             would not be reproducible ({})",
            loader_message(&error)
        )
    })
}

/// Does what `torch.backends.cudnn.deterministic = True` does, for which tch has no binding. The
/// functions are libtorch_cpu's, and are found because `libtorch_cuda` depends on it.
fn make_cudnn_deterministic(libtorch_cuda: &Library) -> Result<(), libloading::Error> {
    type GlobalContext = unsafe extern "C" fn() -> *mut c_void;
    type SetFlag = unsafe extern "C" fn(*mut c_void, bool);
    // SAFETY: these are `Context& at::globalContext()` and
    // `void at::Context::setDeterministicCuDNN(bool)` of ATen/Context.h. The C++ ABI passes a
    // reference as a pointer, and `this` as the first argument. The context is a static.
    unsafe {
        let global_context = libtorch_cuda.get::<GlobalContext>(c"_ZN2at13globalContextEv")?;
        let set_deterministic =
            libtorch_cuda.get::<SetFlag>(c"_ZN2at7Context21setDeterministicCuDNNEb")?;
        set_deterministic(global_context(), true);
    }
    Ok(())
}

/// Does what `import torch` does. NVIDIA's wheels look for these by name alone, and would find none,
/// or those of another CUDA on `LD_LIBRARY_PATH`.
fn preload_from_wheels(nvidia: &Path) {
    let entries = |folder: &Path| std::fs::read_dir(folder).into_iter().flatten().flatten();
    let files: Vec<_> =
        entries(nvidia).flat_map(|wheel| entries(&wheel.path().join("lib"))).collect();
    for name in ["libcublasLt.so.", "libnvJitLink.so.", "libnvrtc-builtins.so.", "libnvrtc.so."] {
        let found =
            files.iter().find(|file| file.file_name().as_bytes().starts_with(name.as_bytes()));
        // If one that is needed fails, so will libtorch_cuda, which then says why.
        let _ = found.map(|file| load(file.path()));
    }
}

/// At least one card, or why there is none.
fn gpus(cuda: i64) -> Result<Vec<Gpu>, String> {
    // What PyTorch's own builds are compiled for. Others may go lower, so such a card gets a trial.
    let least = if cuda >= 12_080 { (7, 5) } else { (5, 0) };
    let gpu = |(index, Card { name, capability }): (usize, Card)| {
        let [has, needs] = [capability, least].map(|(major, minor)| format!("{major}.{minor}"));
        let too_old = capability < least
            && Tensor::f_ones([1], (Kind::Float, tch::Device::Cuda(index))).is_err();
        let unusable_because = too_old.then(|| {
            let remedy = if capability >= (5, 0) { "; one for CUDA 12.6 runs on it" } else { "" };
            format!(
                "the {} is too old for this PyTorch: its compute capability is {has}, and a \
                 PyTorch for CUDA {} needs {needs}{remedy}",
                name.as_deref().unwrap_or("card"),
                cuda_name(cuda)
            )
        });
        Gpu { device: Device::Cuda(index), name, compute_capability: has, unusable_because }
    };
    Ok(driver::cards(cuda)?.into_iter().enumerate().map(gpu).collect())
}

/// Holds libtorch to the calling thread, unless `OMP_NUM_THREADS` says otherwise. The workers use
/// the cores already, and results would depend on the number of threads.
fn limit_threads() {
    static PROCESS: Once = Once::new();
    thread_local!(static DONE: Cell<bool> = const { Cell::new(false) });
    if DONE.replace(true) {
        return;
    }
    PROCESS.call_once(|| {
        let asked = std::env::var("OMP_NUM_THREADS").ok().and_then(|count| count.parse().ok());
        tch::set_num_threads(asked.filter(|count| *count > 0).unwrap_or(1));
        keep_freed_memory();
        settle_vector_math();
    });
    // Asking is what passes the setting on to this thread's OpenMP and MKL.
    tch::get_num_threads();
}

/// MKL finds out the CPU at its first `tanh`, `exp` or the like, without a lock. A second thread that
/// calls one just then can get a kernel of lower precision, and the run would not repeat.
fn settle_vector_math() {
    let _ = Tensor::f_ones([1], (Kind::Float, tch::Device::Cpu)).and_then(|one| one.f_tanh());
}

/// Left alone, glibc hands each minibatch's tensors back to the kernel and faults them in again.
fn keep_freed_memory() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: `mallopt` takes plain numbers, and locks the allocator itself.
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, 32 << 20);
        libc::mallopt(libc::M_TRIM_THRESHOLD, 512 << 20);
        libc::mallopt(libc::M_TOP_PAD, 64 << 20);
    }
}
