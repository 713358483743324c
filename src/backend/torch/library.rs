//! libtorch as a whole: its threads, its CUDA half, and the GPUs that it can reach.

use std::cell::Cell;
use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::path::Path;
use std::sync::{Once, OnceLock};

use crate::backend::{Gpu, TorchSurvey};
use crate::config::Device;
use crate::{Error, Result};

/// The folder that this build was linked against.
const LIBRARIES: &str = env!("RLKIT_LIBTORCH_LIB");

/// Checks that every one of `devices` is there.
pub(crate) fn prepare(devices: &[Device]) -> Result<()> {
    let index =
        |device: &Device| if let Device::Cuda(index) = device { Some(*index) } else { None };
    let Some(highest) = devices.iter().filter_map(index).max() else { return Ok(()) };
    let TorchSurvey { gpus, problem, .. } = survey();
    let problem = match problem {
        Some(problem) => problem,
        None if highest < gpus.len() => return Ok(()),
        None => format!("there is no such index; the last GPU is cuda:{}", gpus.len() - 1),
    };
    Err(Error::input(format!("`devices` has cuda:{highest}, which cannot be used: {problem}"))
        .hint("`rlkit devices` lists what there is; devices=[cpu] trains without a GPU"))
}

/// Loads CUDA, and looks for GPUs. It must come before any other use of libtorch.
pub(crate) fn survey() -> TorchSurvey {
    static LINKED: OnceLock<Result<(), String>> = OnceLock::new();
    let linked = LINKED.get_or_init(link_cuda).clone();
    let (cuda_linked, found) = (linked.is_ok(), linked.and_then(|()| gpus()));
    TorchSurvey {
        version: env!("RLKIT_LIBTORCH_VERSION"),
        cuda_linked,
        problem: found.as_ref().err().cloned(),
        gpus: found.unwrap_or_default(),
    }
}

/// The linker drops libtorch_cuda, since nothing names a symbol of it. That suits runs on the CPU,
/// which are spared its 300 MB.
fn link_cuda() -> Result<(), String> {
    const REMEDY: &str = "`scripts/build-torch --cuda` installs one that has it";
    let library = Path::new(LIBRARIES).join("libtorch_cuda.so");
    if !library.exists() {
        return Err(format!("the libtorch in {LIBRARIES} is CPU-only, without CUDA; {REMEDY}"));
    }
    load(&library.to_string_lossy()).map_err(|cause| {
        format!("this libtorch is CPU-only, since part of CUDA is missing ({cause}); {REMEDY}")
    })?;
    let in_time = tch::utils::has_cudart().then_some(());
    in_time.ok_or("libtorch had already started without CUDA in this process".into())
}

fn load(library: &str) -> Result<*mut c_void, String> {
    let name = CString::new(library).map_err(|error| error.to_string())?;
    // SAFETY: the name is a C string, and `dlerror` has a message after a failed `dlopen`.
    unsafe {
        let handle = libc::dlopen(name.as_ptr(), libc::RTLD_LAZY | libc::RTLD_GLOBAL);
        match handle.is_null() {
            true => Err(CStr::from_ptr(libc::dlerror()).to_string_lossy().into()),
            false => Ok(handle),
        }
    }
}

/// At least one GPU, or the reason why there is none.
fn gpus() -> Result<Vec<Gpu>, String> {
    let driver = load("libcuda.so.1").map_err(|_| "there is no NVIDIA driver".to_owned())?;
    let count = usize::try_from(tch::Cuda::device_count()).unwrap_or(0);
    if count == 0 {
        let version = tch::utils::version_cudart();
        let mut problem =
            format!("the NVIDIA driver shows no GPU, or is too old for CUDA {}", version / 1000);
        if let Ok(visible) = std::env::var("CUDA_VISIBLE_DEVICES") {
            problem += &format!(" (CUDA_VISIBLE_DEVICES is `{visible}`)");
        }
        return Err(problem);
    }
    let gpu =
        |index| Gpu { device: Device::Cuda(index).to_string(), name: gpu_name(driver, index) };
    Ok((0..count).map(gpu).collect())
}

/// tch has no call for this, so it asks the driver, which counting the GPUs has initialised.
fn gpu_name(driver: *mut c_void, index: usize) -> Option<String> {
    type Get = unsafe extern "C" fn(*mut c_int, c_int) -> c_int;
    type GetName = unsafe extern "C" fn(*mut c_char, c_int, c_int) -> c_int;
    let (mut device, mut name) = (0, [0u8; 256]);
    // SAFETY: these are the functions' signatures in cuda.h, a missing one becomes None, and the
    // driver is told the buffer's length.
    let succeeded = unsafe {
        let symbol = |name: &CStr| libc::dlsym(driver, name.as_ptr());
        let get = std::mem::transmute::<*mut c_void, Option<Get>>(symbol(c"cuDeviceGet"))?;
        let get_name =
            std::mem::transmute::<*mut c_void, Option<GetName>>(symbol(c"cuDeviceGetName"))?;
        get(&mut device, index as c_int) == 0
            && get_name(name.as_mut_ptr().cast(), 255, device) == 0
    };
    Some(CStr::from_bytes_until_nul(&name).ok().filter(|_| succeeded)?.to_string_lossy().into())
}

/// Holds libtorch to the calling thread, unless `OMP_NUM_THREADS` says otherwise. The workers use
/// the cores already, and results would depend on the number of threads.
pub(super) fn limit_threads() {
    static PROCESS: Once = Once::new();
    thread_local!(static DONE: Cell<bool> = const { Cell::new(false) });
    if DONE.replace(true) {
        return;
    }
    PROCESS.call_once(|| {
        let asked = std::env::var("OMP_NUM_THREADS").ok().and_then(|count| count.parse().ok());
        tch::set_num_threads(asked.filter(|count| *count > 0).unwrap_or(1));
        keep_freed_memory();
    });
    // Asking is what passes the setting on to this thread's OpenMP and MKL.
    tch::get_num_threads();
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
