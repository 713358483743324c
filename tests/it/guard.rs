//! `rlkit files guard`.

use std::process::{Command, Output};

use crate::files::contents;
use crate::sandbox::{Sandbox, python, stderr, stdout};

fn guarded(sandbox: &Sandbox, script: &str) -> Command {
    sandbox.write("script.py", script);
    let mut command =
        sandbox.command(&["files", "guard", "--", python().to_str().unwrap(), "script.py"]);
    command.env("XDG_CACHE_HOME", sandbox.path("cache"));
    command
}

#[track_caller]
fn succeed(command: &mut Command) -> Output {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{}", stderr(&output));
    output
}

#[test]
fn every_way_to_overwrite_keeps_the_old_content() {
    let child = "[sys.executable, '-c', f'open({path!r}, \"w\")']";
    assert_kept(&[
        ("open.txt", "open(path, 'w').write('new')"),
        ("bytes.txt", "open(path.encode(), 'wb+')"),
        ("os.txt", "os.open(path, os.O_WRONLY | os.O_TRUNC)"),
        (
            "sub/at.txt",
            "os.open('at.txt', os.O_WRONLY | os.O_TRUNC, dir_fd=os.open('sub', os.O_RDONLY))",
        ),
        ("pathlib.txt", "pathlib.Path(path).write_text('new')"),
        ("truncate.txt", "os.truncate(path, 1)"),
        ("array.npy", "numpy.save(path[:-4], numpy.zeros(2))"),
        ("figure.png", "matplotlib.figure.Figure((1, 1)).savefig(path)"),
        ("replace.txt", "os.replace(fresh(), path)"),
        ("copy.txt", "shutil.copy2(fresh(), path)"),
        ("move.txt", "shutil.move(fresh(), path)"),
        ("child.txt", &format!("subprocess.run({child}, check=True)")),
        ("bare-child.txt", &format!("subprocess.run({child}, check=True, env={{}})")),
    ]);
}

#[test]
fn libraries_that_open_files_by_themselves_keep_it_too() {
    let arrow = "import pyarrow as pa, pyarrow.csv, pyarrow.feather, pyarrow.parquet; t = pa.table({'a': [1]})";
    assert_kept(&[
        ("w.safetensors", "import safetensors.numpy as s; s.save_file({'x': numpy.ones(1)}, path)"),
        ("cv.png", "import cv2; cv2.imwrite(path, numpy.zeros((2, 2), 'u1'))"),
        (
            "cv.avi",
            "v = cv2.VideoWriter(path, 0, 1, (2, 2)); assert isinstance(v, cv2.VideoWriter)",
        ),
        ("a.h5", "import h5py; h5py.File(pathlib.Path(path), mode='w').close()"),
        ("a.parquet", &format!("{arrow}; pa.parquet.write_table(t, path)")),
        ("frame.parquet", "t.to_pandas().to_parquet(path)"),
        ("a.feather", "t.to_pandas().to_feather(path)"),
        ("b.feather", "pa.feather.write_feather(t, dest=path)"),
        ("a.csv", "pa.csv.write_csv(t, path)"),
        ("a.arrow", "pa.ipc.new_file(path, t.schema).close()"),
        ("b.arrow", "f = pa.OSFile(path, 'wb'); assert isinstance(f, pa.OSFile); f.close()"),
        (
            "edited.txt",
            "import fileinput; [print('new') for _ in fileinput.input(path, inplace=True)]",
        ),
    ]);
}

#[test]
fn pip_and_temporary_files_leave_no_versions() {
    let sandbox = Sandbox::new();
    let script = r#"
import os, pathlib, subprocess, sys, tempfile, zipfile
tempfile.tempdir = os.getcwd()
with tempfile.NamedTemporaryFile() as file:
    for text in "ab":
        open(file.name, "w").write(text)
    subprocess.run([sys.executable, "-c", f"open({file.name!r}, 'w')"], check=True)
with zipfile.ZipFile("tiny-1-py3-none-any.whl", "w") as wheel:
    wheel.writestr("tiny.py", "x = 1")
    wheel.writestr("tiny-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: tiny\nVersion: 1\n")
    wheel.writestr("tiny-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
    wheel.writestr("tiny-1.dist-info/RECORD", "tiny.py,,\n")
pip = [sys.executable, "-m", "pip", "install", "--no-index", "--no-cache-dir", wheel.filename]
subprocess.run([*pip, "--target", "packages"], check=True)
assert sorted(os.listdir()) == ["cache", "packages", "script.py", wheel.filename]
names = {own.name for own in pathlib.Path("packages/tiny-1.dist-info").iterdir()}
assert names == {"INSTALLER", "METADATA", "RECORD", "REQUESTED", "WHEEL", "direct_url.json"}, names
"#;
    let said = stderr(&succeed(&mut guarded(&sandbox, script)));
    assert!(!said.contains("kept the old"), "{said}");
}

/// Each way is a file, and a Python statement that overwrites it as `path`.
pub fn assert_kept(ways: &[(&str, &str)]) {
    let sandbox = Sandbox::new();
    let mut script = "import os, pathlib, shutil, subprocess, sys, matplotlib.figure, numpy\n\
        def fresh(): pathlib.Path('fresh').write_text('new'); return 'fresh'\n"
        .to_owned();
    for (path, statement) in ways {
        sandbox.write(path, "old");
        script += &format!("path = '{path}'; {statement}\n");
    }
    succeed(&mut guarded(&sandbox, &script));
    for (path, _) in ways {
        let versions = sandbox.json(&["files", "versions", path]);
        assert_eq!(versions.as_array().unwrap().len(), 2, "{path}");
        assert_eq!(sandbox.read(versions[0]["path"].as_str().unwrap()), "old");
        assert_ne!(std::fs::read(sandbox.path(path)).unwrap(), b"old");
    }
}

#[test]
fn all_else_is_as_without_the_guard() {
    let sandbox = Sandbox::new();
    sandbox.write("site/sitecustomize.py", "print('own site')\nMARK = 5");
    sandbox.write("log.txt", "old");
    sandbox.write("same.txt", "same");
    let script = "
import os, sitecustomize, sys
print('more', end='', file=open('log.txt', 'a'), flush=True)
open('log.txt').read(); open(os.devnull, 'w')
print('same', end='', file=open('draft', 'w'), flush=True); os.replace('draft', 'same.txt')
sys.exit(sitecustomize.MARK)";
    let output = guarded(&sandbox, script).env("PYTHONPATH", "site").output().unwrap();
    assert_eq!(
        (output.status.code(), &*stdout(&output), &*stderr(&output)),
        (Some(5), "own site\n", "")
    );
    assert_eq!(contents(&sandbox, "log.txt"), ["oldmore"]);
    assert_eq!(contents(&sandbox, "same.txt"), ["same"]);
}

#[test]
fn a_write_is_stopped_if_the_old_content_cannot_be_kept() {
    let sandbox = Sandbox::new();
    sandbox.write("big.bin", [1; 100_000]);
    let script = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000)); open('big.bin', 'w')";
    let output = guarded(&sandbox, script).output().unwrap();
    assert!(
        !output.status.success() && stderr(&output).contains("could not keep"),
        "{}",
        stderr(&output)
    );
    assert_eq!(sandbox.read("big.bin").len(), 100_000);
    assert!(
        sandbox
            .refusal(&["files", "guard", "python3", "-W", "error", "-uI", "x.py"])
            .contains("-I would")
    );
}
