//! Choosing the PyTorch to build against, with made-up ones that have only a version.

use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::{Command, Output};

use crate::gymnasium::assert_says;
use crate::sandbox::{Sandbox, python, repository, stderr, stdout};

/// A `torch` package in the folder `site-VERSION`.
pub fn pytorch(sandbox: &Sandbox, version: &str) -> PathBuf {
    let define = |(part, number)| format!("#define TORCH_VERSION_{part} {number}\n");
    let parts = ["MAJOR", "MINOR", "PATCH"].into_iter().zip(version.split('.'));
    let folder = format!("site-{version}/torch");
    sandbox.write(&format!("{folder}/__init__.py"), "raise SystemExit('slow to import')");
    let header = format!("{folder}/include/torch/headeronly/version.h");
    sandbox.write(&header, parts.map(define).collect::<String>());
    sandbox.path(&folder)
}

/// The script, with a cargo that stops at its first build and tells what it was given.
fn script(sandbox: &Sandbox) -> Command {
    let cargo = format!(
        "#!/bin/sh\n[ $1 = metadata ] && exec '{}' \"$@\"\n\
         {{ pwd; grep '^t.* = .*\"=' Cargo.toml; echo $CXXFLAGS; }} >&2; exit 7",
        env!("CARGO")
    );
    let cargo = sandbox.write("bin/cargo", cargo);
    std::fs::set_permissions(cargo, PermissionsExt::from_mode(0o755)).unwrap();
    let path = format!("{}:{}", sandbox.path("bin").display(), std::env::var("PATH").unwrap());
    let mut command = Command::new(repository("scripts/build-torch"));
    command.env("PATH", path).env("PYTHON", python()).env_remove("LIBTORCH").env_remove("CXXFLAGS");
    command.env("CARGO_TARGET_DIR", sandbox.path("target")).current_dir(sandbox.path(""));
    command
}

#[track_caller]
fn assert_refused_in_one_line(output: &Output, words: &[&str]) {
    assert_eq!((output.status.code(), stderr(output).lines().count()), (Some(2), 1), "{output:?}");
    assert_says(&stderr(output), words);
}

#[test]
fn the_script_takes_the_tch_that_fits_and_leaves_the_checkout_alone() {
    let sandbox = Sandbox::new();
    let manifests =
        || ["Cargo.toml", "Cargo.lock"].map(|name| std::fs::read(repository(name)).unwrap());
    let before = manifests();
    for (version, tch) in [
        ("2.11.0", 24),
        ("2.12.1", 24),
        ("2.13.0", 26),
        ("2.14.0", 26),
        ("2.15.0", 27),
        ("2.16.0", 27),
    ] {
        let output = script(&sandbox).env("LIBTORCH", pytorch(&sandbox, version)).output().unwrap();
        assert_eq!(output.status.code(), Some(7), "{output:?}");
        let pins =
            ["\ntch", "\ntorch-sys"].map(|name| format!("{name} = {{ version = \"=0.{tch}.0\""));
        assert_says(&stderr(&output), &[&pins[0], &pins[1]]);
    }
    assert!(manifests() == before);
}

#[test]
fn the_script_finds_pythons_pytorch_and_refuses_other_versions() {
    let sandbox = Sandbox::new();
    sandbox.write("torch.py", "");
    let in_python = |version| {
        let site = pytorch(&sandbox, version).parent().unwrap().to_owned();
        script(&sandbox).arg("--print-path").env("PYTHONPATH", site).output().unwrap()
    };
    assert!(stdout(&in_python("2.13.0")).ends_with("site-2.13.0/torch\n"));
    for version in ["2.4.1", "2.10.0", "2.17.0", "2.110.0"] {
        let words = ["2.11 to 2.16", version, "pip install torch==2.15.0"];
        assert_refused_in_one_line(&in_python(version), &words);
        let named = script(&sandbox).env("LIBTORCH", pytorch(&sandbox, version)).output().unwrap();
        assert_refused_in_one_line(&named, &words);
        let asked = script(&sandbox).args(["--torch", version]).output().unwrap();
        assert_refused_in_one_line(&asked, &words[..2]);
    }
    let empty = script(&sandbox).env("LIBTORCH", sandbox.path("bin")).output().unwrap();
    assert_refused_in_one_line(&empty, &["is no libtorch"]);
}

#[test]
fn plain_cargo_refuses_a_pytorch_that_its_tch_does_not_fit() {
    let sandbox = Sandbox::new();
    let check = |version| {
        let mut cargo = Command::new(env!("CARGO"));
        cargo.args(["check", "--offline", "--package=rlkit-launcher"]).current_dir(repository(""));
        cargo
            .env("LIBTORCH", pytorch(&sandbox, version))
            .env_remove("LIBTORCH_BYPASS_VERSION_CHECK");
        cargo.env("CARGO_TARGET_DIR", sandbox.path("target")).output().unwrap()
    };
    let refusal = check("2.11.0");
    assert!(!refusal.status.success() && check("2.15.1").status.success());
    assert_says(&stderr(&refusal), &["PyTorch 2.15", "has 2.11.0", "scripts/build-torch"]);
}
