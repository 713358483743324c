//! Records the commit that this build was made from, and where its libtorch is.

use std::path::Path;
use std::process::Command;

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rustc-env=RLKIT_COMMIT={}", commit().unwrap_or_default());
    #[cfg(feature = "torch")]
    if let Ok(libraries) = std::env::var("DEP_TCH_LIBTORCH_LIB") {
        link_libtorch(&libraries);
    }
}

/// Lets the binary find libtorch with no variables set.
#[cfg(feature = "torch")]
fn link_libtorch(libraries: &str) {
    let version = rlkit_launcher::version_in(&Path::new(libraries).join(".."));
    println!("cargo::rustc-env=RLKIT_LIBTORCH_VERSION={}", version.unwrap_or("unknown".into()));
    println!("cargo::rustc-link-arg=-Wl,-rpath,{libraries}");
    if std::env::var("CARGO_CFG_TARGET_OS").is_ok_and(|system| system == "linux") {
        // This kind of path wins over another libtorch on LD_LIBRARY_PATH.
        println!("cargo::rustc-link-arg=-Wl,--disable-new-dtags");
    }
}

/// `None` without git, and in a copy of the sources that only lies inside some other repository.
fn commit() -> Option<String> {
    if !Path::new(".git").exists() {
        return None;
    }
    // HEAD's reflog grows with every commit and checkout. Watching a missing file would rebuild
    // the crate every time.
    for moving in ["HEAD", "logs/HEAD"] {
        let path = git(&["rev-parse", "--git-path", moving])?;
        if Path::new(&path).exists() {
            println!("cargo::rerun-if-changed={path}");
        }
    }
    git(&["rev-parse", "HEAD"])
}

fn git(arguments: &[&str]) -> Option<String> {
    let output = Command::new("git").args(arguments).output().ok()?;
    output.status.success().then(|| String::from_utf8_lossy(&output.stdout).trim().to_owned())
}
