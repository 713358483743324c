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
