//! An empty folder to run `rlkit` and Python in.

use std::path::{Path, PathBuf};
use std::process::{Command, Output};
use std::time::{Duration, Instant};

use serde_json::Value;

pub struct Sandbox(tempfile::TempDir);

/// The Python that `scripts/test` set up. A missing one fails the tests; nothing is skipped.
pub fn python() -> PathBuf {
    let python = std::env::var_os("RLKIT_TEST_PYTHON")
        .map_or_else(|| repository(".venv/bin/python"), PathBuf::from);
    assert!(python.exists(), "{} is missing; run scripts/test", python.display());
    python
}

/// The binary under test. `RLKIT_TEST_BINARY` names another, such as a release build.
pub fn rlkit() -> String {
    std::env::var("RLKIT_TEST_BINARY").unwrap_or(env!("CARGO_BIN_EXE_rlkit").into())
}

pub fn repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(180);
    while !holds() {
        assert!(Instant::now() < deadline, "waited in vain until {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

pub fn stdout(output: &Output) -> String {
    String::from_utf8_lossy(&output.stdout).into_owned()
}

pub fn stderr(output: &Output) -> String {
    String::from_utf8_lossy(&output.stderr).into_owned()
}

impl Sandbox {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(&path, content).unwrap();
        path
    }

    pub fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.path(name)).unwrap()
    }

    /// Builds a shared library from a file of tests/c/, unless it is there already.
    pub fn compile(&self, source: &str, library: &str) -> PathBuf {
        let library = self.path(library);
        if !library.exists() {
            let mut compiler = Command::new("cc");
            compiler.args(["-shared", "-fPIC", "-fno-exceptions", "-o"]).arg(&library);
            compiler.arg(repository("tests/c").join(source)).arg("-ldl");
            assert!(compiler.status().unwrap().success());
        }
        library
    }

    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(rlkit());
        command.args(arguments).current_dir(self.0.path());
        command.env_remove("RLKIT_RUNS_DIR").env("RLKIT_PYTHON", python());
        command
            .env("XDG_STATE_HOME", self.path(".state"))
            .env("XDG_CACHE_HOME", self.path(".cache"));
        command.env_remove("NVIDIA_TF32_OVERRIDE");
        command
    }

    /// Runs rlkit and checks its exit code.
    #[track_caller]
    pub fn exits(&self, code: i32, arguments: &[&str]) -> Output {
        let output = self.command(arguments).output().unwrap();
        assert_eq!(output.status.code(), Some(code), "{arguments:?}\n{}", stderr(&output));
        output
    }

    /// Runs rlkit with `--json`, which must succeed.
    #[track_caller]
    pub fn json(&self, arguments: &[&str]) -> Value {
        let output = self.exits(0, &[&["--json"], arguments].concat());
        serde_json::from_slice(&output.stdout).unwrap()
    }

    /// Runs rlkit, which must exit 2, and returns what it said.
    #[track_caller]
    pub fn refusal(&self, arguments: &[&str]) -> String {
        stderr(&self.exits(2, arguments))
    }

    /// Runs Python, which must succeed, and returns its stdout.
    #[track_caller]
    pub fn python(&self, arguments: &[&str]) -> String {
        let output =
            Command::new(python()).args(arguments).current_dir(self.0.path()).output().unwrap();
        assert!(output.status.success(), "{}", stderr(&output));
        stdout(&output)
    }
}
