//! The `rlkit` command as a shared library, which the launcher carries and loads.

use std::process::ExitCode;

/// What Rust's runtime exits with after a panic.
const PANICKED: u8 = 101;

/// `main`.
#[unsafe(no_mangle)]
pub extern "C" fn rlkit_main() -> ! {
    let code = std::panic::catch_unwind(rlkit::cli::main).ok();
    // An `ExitCode` does not give its number away.
    let number = (0..=u8::MAX).find(|&number| Some(ExitCode::from(number)) == code);
    std::process::exit(number.unwrap_or(PANICKED).into())
}
