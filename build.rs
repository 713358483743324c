//! Records the commit that this build was made from, and where its libtorch is.

use std::path::Path;
use std::process::Command;

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rustc-env=RLKIT_COMMIT={}", commit().unwrap_or_default());
    if let Ok(libraries) = std::env::var("DEP_TCH_LIBTORCH_LIB") {
        link_libtorch(Path::new(&libraries));
    }
}

/// The one version that tch works with. scripts/build-torch names it too.
const LIBTORCH_VERSION: &str = "2.15.0";

/// Lets the binary find libtorch with no variables set.
fn link_libtorch(libraries: &Path) {
    let folder = libraries.display();
    // torch-sys checks the version of a downloaded libtorch, but not that of PyTorch's package.
    let version = libtorch_version(libraries).unwrap_or(LIBTORCH_VERSION.into());
    if version != LIBTORCH_VERSION && std::env::var_os("LIBTORCH_BYPASS_VERSION_CHECK").is_none() {
        println!(
            "cargo::error=rlkit needs libtorch {LIBTORCH_VERSION}, but {folder} has {version}"
        );
    }
    println!("cargo::rustc-env=RLKIT_LIBTORCH_VERSION={version}");
    println!("cargo::rustc-env=RLKIT_LIBTORCH_LIB={folder}");
    println!("cargo::rustc-link-arg=-Wl,-rpath,{folder}");
    if std::env::var("CARGO_CFG_TARGET_OS").is_ok_and(|system| system == "linux") {
        // This kind of path wins over another libtorch on LD_LIBRARY_PATH.
        println!("cargo::rustc-link-arg=-Wl,--disable-new-dtags");
    }
}

fn libtorch_version(libraries: &Path) -> Option<String> {
    ["headeronly", "csrc/api/include/torch"].iter().find_map(|folder| {
        let header = libraries.join(format!("../include/torch/{folder}/version.h"));
        let header = std::fs::read_to_string(header).ok()?;
        let number = |part| {
            let prefix = format!("#define TORCH_VERSION_{part} ");
            header.lines().find_map(|line| line.strip_prefix(&prefix))
        };
        Some([number("MAJOR")?, number("MINOR")?, number("PATCH")?].join("."))
    })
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
