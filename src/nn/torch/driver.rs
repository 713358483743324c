//! What the NVIDIA driver says of itself and its cards. libtorch only counts them, and gives zero
//! whatever is wrong.

use std::ffi::{CStr, c_char, c_int};

use libloading::os::unix::Library;

use super::loader::load;

/// From cuda.h.
const STUB_LIBRARY: c_int = 34;
const NO_DEVICE: c_int = 100;
const CAPABILITY_MAJOR: c_int = 75;
const CAPABILITY_MINOR: c_int = 76;

pub(super) struct Card {
    pub name: Option<String>,
    /// Its compute capability, such as (7, 5).
    pub capability: (c_int, c_int),
}

/// Calls a function of the driver that has these arguments, and gives its error code if not 0.
macro_rules! call {
    ($driver:expr, $name:literal($($argument:expr => $type:ty),*)) => {{
        type Function = unsafe extern "C" fn($($type),*) -> c_int;
        // SAFETY: each use spells out the function's signature in cuda.h, and passes pointers to
        // as much room as it asks for.
        let code = unsafe {
            $driver.get::<Function>($name).map_or(-1, |function| function($($argument),*))
        };
        if code == 0 { Ok(()) } else { Err(code) }
    }};
}

/// At least one card, or why the driver has none for this version of CUDA, which is 13020 for 13.2.
pub(super) fn cards(cuda: i64) -> Result<Vec<Card>, String> {
    let driver = load("libcuda.so.1").map_err(|_| "there is no NVIDIA driver".to_owned())?;
    let (mut supported, mut count) = (0, 0);
    let asked = call!(driver, c"cuDriverGetVersion"(&mut supported => *mut c_int));
    // Within a major version, CUDA runs on older drivers too.
    if asked.is_ok() && i64::from(supported) / 1000 < cuda / 1000 {
        let (has, needs) = (cuda_name(supported.into()), cuda_name(cuda));
        let least = match cuda / 1000 {
            12 => "driver 525 or newer",
            13 => "driver 580 or newer",
            _ => "a newer one",
        };
        return Err(format!(
            "the NVIDIA driver is too old for this PyTorch: it goes up to CUDA {has}, and CUDA \
             {needs} needs {least}; update it, or install a PyTorch for CUDA {}",
            supported / 1000
        ));
    }
    let counted = call!(driver, c"cuInit"(0 => u32))
        .and_then(|()| call!(driver, c"cuDeviceGetCount"(&mut count => *mut c_int)));
    match counted {
        Ok(()) if count > 0 => (0..count)
            .map(|index| card(&driver, index))
            .collect::<Result<_, _>>()
            .map_err(|code| failure(&driver, code)),
        Ok(()) | Err(NO_DEVICE) => Err(match std::env::var("CUDA_VISIBLE_DEVICES") {
            Ok(visible) => {
                format!("the NVIDIA driver shows no GPU (CUDA_VISIBLE_DEVICES is `{visible}`)")
            }
            Err(_) => "the NVIDIA driver shows no GPU".into(),
        }),
        Err(STUB_LIBRARY) => Err("there is no NVIDIA driver, only the CUDA toolkit's stub of one \
                                  (is its `stubs` folder on LD_LIBRARY_PATH?)"
            .into()),
        Err(code) => Err(failure(&driver, code)),
    }
}

pub(super) fn cuda_name(version: i64) -> String {
    format!("{}.{}", version / 1000, version % 1000 / 10)
}

fn card(driver: &Library, index: c_int) -> Result<Card, c_int> {
    let (mut device, mut name) = (0, [0u8; 256]);
    call!(driver, c"cuDeviceGet"(&mut device => *mut c_int, index => c_int))?;
    let attribute = |which| {
        let mut value = 0;
        call!(driver, c"cuDeviceGetAttribute"(&mut value => *mut c_int, which => c_int, device => c_int))
            .map(|()| value)
    };
    let named = call!(driver, c"cuDeviceGetName"(name.as_mut_ptr() => *mut u8, 255 => c_int, device => c_int));
    let name = named.ok().and(CStr::from_bytes_until_nul(&name).ok());
    Ok(Card {
        name: name.map(|name| name.to_string_lossy().into()),
        capability: (attribute(CAPABILITY_MAJOR)?, attribute(CAPABILITY_MINOR)?),
    })
}

fn failure(driver: &Library, code: c_int) -> String {
    let mut text = c"no explanation".as_ptr();
    let known = call!(driver, c"cuGetErrorString"(code => c_int, &mut text => *mut *const c_char));
    // SAFETY: on success the driver has pointed it to a C string that lasts.
    let text = known.map_or(c"unknown", |()| unsafe { CStr::from_ptr(text) });
    format!("the NVIDIA driver fails with error {code}: {}", text.to_string_lossy())
}
