//! bandit.cpp again, with as much of rlkit.h's structs as it needs.

use std::ffi::c_char;

#[repr(C)]
pub struct Setup {
    number: unsafe extern "C" fn(*mut Setup, *const c_char, f64) -> f64,
    other_readers: [usize; 3],
    add_discrete_action: unsafe extern "C" fn(*mut Setup, i32),
    other_pointers: [usize; 3],
    observation_size: i32,
}

#[repr(C)]
pub struct Filled {
    arrays: [usize; 4],
    reward: f64,
    terminated: bool,
}

#[unsafe(no_mangle)]
pub extern "C" fn rlkit_version() -> i32 {
    1
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn rlkit_make(setup: *mut Setup) -> Box<f64> {
    println!("this is no JSON");
    // SAFETY: rlkit gives a whole `rlkit_setup`.
    unsafe {
        (*setup).observation_size = 1;
        ((*setup).add_discrete_action)(setup, 3);
        Box::new(((*setup).number)(setup, c"prize".as_ptr(), 1.0))
    }
}

#[unsafe(no_mangle)]
pub extern "C" fn rlkit_reset(_: &f64, _: u64, _: &mut Filled) {}

#[unsafe(no_mangle)]
pub extern "C" fn rlkit_step(prize: &f64, action: &f32, result: &mut Filled) {
    (result.reward, result.terminated) = (if *action == 2.0 { *prize } else { 0.0 }, true);
}
