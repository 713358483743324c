//! Refuses a libtorch that the pinned tch cannot compile against.
//!
//! rlkit's own build script would be too late: it waits for torch-sys, which fails in C++. This one
//! waits for nothing, so its error comes first, though cargo lets the C++ finish if that has begun.

#[path = "src/version.rs"]
mod version;

/// What the tch in Cargo.toml is made for. scripts/build-torch has the table of all.
const PINNED: &str = "2.15";

fn main() {
    let variable = |name| {
        println!("cargo::rerun-if-env-changed={name}");
        std::env::var_os(name)
    };
    let (folder, bypass) = (variable("LIBTORCH"), variable("LIBTORCH_BYPASS_VERSION_CHECK"));
    if let (Some(folder), None) = (folder, bypass)
        && let Some(found) = version::version_in(folder.as_ref())
        && !found.starts_with(&format!("{PINNED}."))
    {
        println!(
            "cargo::error=plain cargo builds rlkit only against PyTorch {PINNED}, but {} has \
             {found}; scripts/build-torch builds against others",
            folder.display()
        );
    }
}
