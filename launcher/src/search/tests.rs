//! Choosing among made-up PyTorches, whose libraries are empty but linked as the real ones are.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::symlink;

use tempfile::TempDir;

use super::*;

const VERSION: &str = "2.15.0";
/// No real release has these numbers, so the machine's CUDA cannot stand in for them.
const NVIDIA: [&str; 2] = ["libcublas.so.999", "libcudnn.so.999"];
/// Where a wheel has them, from `torch/lib`.
const IN_WHEELS: &str = "../../nvidia/cu13/lib";

fn write(path: &Path, text: &str) {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    File::create_new(path).unwrap().write_all(text.as_bytes()).unwrap();
}

fn compile(library: &Path, flags: &[&str]) {
    let folder = library.parent().unwrap();
    fs::create_dir_all(folder).unwrap();
    let mut compiler = Command::new("cc");
    compiler.args(["-shared", "-xc", "/dev/null", "-o"]).arg(library).args(flags);
    assert!(compiler.current_dir(folder).status().unwrap().success());
}

struct Machine(TempDir);

impl Machine {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn without_cuda(&self, name: &str, version: &str) -> PathBuf {
        let folder = self.0.path().join(name).join("torch");
        let define = |(part, number)| format!("#define TORCH_VERSION_{part} {number}\n");
        let parts = ["MAJOR", "MINOR", "PATCH"].into_iter().zip(version.split('.'));
        write(
            &folder.join("include/torch/headeronly/version.h"),
            &String::from_iter(parts.map(define)),
        );
        folder
    }

    /// With NVIDIA's libraries in `place`, from `torch/lib`.
    fn with_cuda(&self, name: &str, version: &str, place: &str) -> PathBuf {
        let folder = self.without_cuda(name, version);
        let lib = folder.join("lib");
        fs::create_dir(&lib).unwrap();
        NVIDIA.iter().for_each(|name| compile(&lib.join(place).join(name), &[]));
        let search = format!("-Wl,--no-as-needed,-L{place},-rpath,$ORIGIN/{place}");
        let [cublas, cudnn] = NVIDIA.map(|name| format!("-l:{name}"));
        compile(&lib.join("libtorch_cuda.so"), &[&search, &cublas, &cudnn]);
        folder
    }

    /// PyPI's wheel, as `scripts/build-torch --cpu` installs it.
    fn lacking(&self, name: &str, libraries: &[&str]) -> PathBuf {
        let folder = self.with_cuda(name, VERSION, IN_WHEELS);
        for library in libraries {
            fs::remove_file(folder.join("lib").join(IN_WHEELS).join(library)).unwrap();
        }
        folder
    }

    /// The folder that is taken where Python has `in_python`, and whether Python was started.
    fn search(
        &self,
        named: Option<&Path>,
        built_with: &Path,
        in_python: &Path,
        has_driver: bool,
    ) -> (PathBuf, bool) {
        let home = tempfile::tempdir_in(self.0.path()).unwrap();
        let (path, started) = (home.path().join("python"), home.path().join("started"));
        // A child writes it. A file that this process had open could be busy in another test's fork.
        let script = format!("#!/bin/sh\n: >{started:?}; printf '\\n%s' {in_python:?}");
        let mut writer = Command::new("sh");
        writer.args(["-c", r#"printf %s "$1" >"$0" && chmod +x "$0""#]).arg(&path).arg(script);
        assert!(writer.status().unwrap().success());
        let python = Interpreter { path, source: "the test" };
        let found = search(VERSION, named.map(PathBuf::from), built_with, &python, || has_driver);
        (found.unwrap(), started.exists())
    }
}

#[test]
fn pythons_pytorch_is_preferred_when_only_it_can_use_cuda() {
    let machine = Machine::new();
    let cpu_only = [
        machine.without_cuda("cpu", VERSION),
        machine.lacking("no-nvidia", &NVIDIA),
        machine.lacking("no-cudnn", &NVIDIA[1..]),
    ];
    let wheel = machine.with_cuda("wheel", VERSION, IN_WHEELS);
    let linked = machine.0.path().join("linked");
    symlink(&wheel, &linked).unwrap();
    let with_cuda = [
        wheel,
        linked,
        machine.with_cuda("conda/lib/python3.12/site-packages", VERSION, "../../../.."),
        machine.with_cuda("unpacked", VERSION, "."),
    ];
    for cpu in &cpu_only {
        for cuda in &with_cuda {
            assert_eq!(machine.search(None, cpu, cuda, true), (cuda.clone(), true));
        }
    }
}

#[test]
fn python_is_not_started_where_it_cannot_matter() {
    let machine = Machine::new();
    let cpu = machine.lacking("cpu", &NVIDIA);
    let [cuda, in_python] =
        ["cuda", "site"].map(|name| machine.with_cuda(name, VERSION, IN_WHEELS));
    assert_eq!(machine.search(Some(&cpu), &cuda, &in_python, true), (cpu.clone(), false));
    assert_eq!(machine.search(None, &cpu, &in_python, false), (cpu, false));
    assert_eq!(machine.search(None, &cuda, &in_python, true), (cuda, false));
}

#[test]
fn a_pytorch_that_is_no_better_is_only_the_last_resort() {
    let machine = Machine::new();
    let (built, cpu) = (machine.without_cuda("built", VERSION), machine.lacking("cpu", &NVIDIA));
    let older = machine.with_cuda("older", "2.11.0", IN_WHEELS);
    for in_python in [&cpu, &older, Path::new("")] {
        assert_eq!(machine.search(None, &built, in_python, true), (built.clone(), true));
    }
    assert_eq!(machine.search(Some(&older), &older, &cpu, false), (cpu, true));
}
