//! `rlkit devices`: its check, its reasons for finding no GPU, and finding a PyTorch that has moved.

use std::process::{Command, Output};

use serde_json::Value;

use crate::gymnasium::assert_says;
use crate::sandbox::{Sandbox, stderr};

fn answer(output: &Output) -> Value {
    serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{}", stderr(output)))
}

/// The exit code of `devices --check`, and the names of the checks that passed and that failed.
fn check(mut devices: Command) -> (Option<i32>, Vec<String>, Vec<String>) {
    let output = devices.args(["--check", "--json"]).output().unwrap();
    let answer = answer(&output);
    let named = |passed: bool| {
        let checks = answer["checks"].as_array().unwrap().iter();
        let name =
            |check: &Value| format!("{} {}", check["device"], check["name"]).replace('"', "");
        checks.filter(|check| check["passed"] == passed).map(name).collect()
    };
    (output.status.code(), named(true), named(false))
}

#[test]
fn the_check_passes_and_leaves_nothing_behind() {
    let sandbox = Sandbox::new();
    // A user's own config of a preset's name is not what it trains.
    sandbox.write("pendulum.yaml", "nonsense");
    let mut devices = sandbox.command(&["devices"]);
    devices.env("TMPDIR", sandbox.path(""));
    let (code, passed, failed) = check(devices);
    assert_eq!((code, failed), (Some(0), vec![]));
    let mut subjects = vec!["native mlp", "native cnn", "native lstm"];
    subjects.extend(
        ["torch mlp", "torch cnn", "torch lstm"].iter().filter(|_| cfg!(feature = "torch")),
    );
    for subject in subjects {
        for what in ["forward", "gradients", "adam", "train", "resume"] {
            assert!(passed.contains(&format!("cpu {subject} {what}")), "{passed:?}");
        }
    }
    for backend in ["native"].into_iter().chain(cfg!(feature = "torch").then_some("torch")) {
        for what in ["sac train", "sac resume", "dqn train", "dqn resume"] {
            assert!(passed.contains(&format!("cpu {backend} {what}")), "{passed:?}");
        }
    }
    assert_eq!(std::fs::read_dir(sandbox.path("")).unwrap().count(), 1);
}

#[test]
fn a_check_that_cannot_train_exits_1() {
    let sandbox = Sandbox::new();
    let output =
        sandbox.command(&["devices", "--check"]).env("TMPDIR", "missing").output().unwrap();
    assert_eq!(output.status.code(), Some(1));
    assert_says(&crate::sandbox::stdout(&output), &["FAILED  cpu     native mlp train", "missing"]);
    assert_says(&stderr(&output), &["checks failed"]);
}

#[cfg(all(feature = "torch", target_os = "linux"))]
mod with_libtorch {
    use std::os::unix::fs::symlink;
    use std::path::PathBuf;

    use super::*;
    use crate::sandbox::rlkit;
    use crate::torch_build::pytorch;

    fn libtorch(sandbox: &Sandbox) -> PathBuf {
        sandbox.json(&["devices"])["libtorch_folder"].as_str().unwrap().into()
    }

    #[test]
    fn the_check_finds_a_wrong_operator() {
        let sandbox = Sandbox::new();
        let mut devices = sandbox.command(&["devices"]);
        devices.env("LD_PRELOAD", sandbox.compile("wrong_sigmoid.cpp", "wrong.so"));
        devices.env("CUDA_VISIBLE_DEVICES", "");
        let (code, _, failed) = check(devices);
        assert_eq!(failed, ["cpu torch lstm forward", "cpu torch lstm gradients"]);
        assert_eq!(code, Some(1));
    }

    #[test]
    fn each_cause_of_a_missing_gpu_is_named() {
        let sandbox = Sandbox::new();
        sandbox.compile("driver.c", "libcuda.so.1");
        let with_driver = |arguments: &[&str], (name, value): (&str, &str)| {
            let mut command = sandbox.command(arguments);
            command.env("LD_LIBRARY_PATH", sandbox.path("")).env(name, value).output().unwrap()
        };
        let survey = |setting| answer(&with_driver(&["devices", "--json"], setting));
        for (setting, words) in [
            (("DRIVER_CUDA", "12080"), &["driver is too old", "up to CUDA 12.8", "driver 580"][..]),
            (("DRIVER_CAPABILITY", "70"), &["Mock 100 is too old", "is 7.0", "needs 7.5", "12.6"]),
            (("DRIVER_ERROR", "34"), &["no NVIDIA driver", "stub"]),
            (("DRIVER_ERROR", "100"), &["shows no GPU"]),
            (("DRIVER_ERROR", "803"), &["error 803: mock trouble"]),
        ] {
            let survey = survey(setting);
            assert_eq!(survey["gpus"], serde_json::json!([]));
            assert_says(survey["no_gpu_because"].as_str().unwrap(), words);
            let refusal = with_driver(&["train", "--config=catch", "devices=[cuda:0]"], setting);
            assert_eq!(refusal.status.code(), Some(2));
            assert_says(&stderr(&refusal), words);
        }
        let oldest = survey(("DRIVER_CAPABILITY", "75"));
        assert!(oldest["no_gpu_because"].is_null() && oldest["gpus"][0]["name"] == "Mock 100");

        // A card that is listed but cannot compute fails its checks, and only its own.
        let mut devices = sandbox.command(&["devices"]);
        devices.env("LD_LIBRARY_PATH", sandbox.path(""));
        let (code, passed, failed) = check(devices);
        assert!(
            code == Some(1) && failed.iter().all(|name| name.starts_with("cuda:0")),
            "{failed:?}"
        );
        assert!(passed.iter().all(|name| name.starts_with("cpu")), "{passed:?}");
    }

    #[test]
    fn libtorch_may_be_named_and_a_cpu_only_wheel_is_recognised() {
        let sandbox = Sandbox::new();
        let (real, wheel) = (libtorch(&sandbox), sandbox.path("a wheel/torch"));
        std::fs::create_dir_all(wheel.join("lib")).unwrap();
        for name in
            ["include", "../nvidia", "lib/libc10.so", "lib/libtorch_cpu.so", "lib/libgomp.so.1"]
        {
            symlink(real.join(name), wheel.join(name)).unwrap();
        }
        let output =
            sandbox.command(&["devices", "--json"]).env("LIBTORCH", &wheel).output().unwrap();
        let survey = answer(&output);
        assert_eq!(survey["libtorch_folder"].as_str(), wheel.to_str());
        assert_says(survey["no_gpu_because"].as_str().unwrap(), &["CPU-only wheel"]);
    }

    #[test]
    fn a_moved_binary_finds_a_moved_pytorch_through_python_or_says_where_it_looked() {
        let sandbox = Sandbox::new();
        let real = libtorch(&sandbox);
        std::fs::copy(rlkit(), sandbox.path("moved")).unwrap();
        std::fs::create_dir(sandbox.path("site")).unwrap();
        // In a mount namespace of its own, PyTorch is in site/ and no longer where it was built.
        let elsewhere = |site: PathBuf, arguments: &[&str]| {
            let script =
                r#"mount --bind "$0/.." site && mount -t tmpfs none "$0" && exec ./moved "$@""#;
            let mut command = Command::new("unshare");
            command.args(["-rm", "sh", "-c", script]).arg(&real).args(arguments);
            command.env("RLKIT_PYTHON", crate::sandbox::python()).env("PYTHONPATH", site);
            command.env("LIBTORCH", pytorch(&sandbox, "2.4.1")).env_remove("RLKIT_RUNS_DIR");
            command.current_dir(sandbox.path("")).output().unwrap()
        };
        // A sweep starts the binary again for each run.
        let sweep =
            elsewhere(sandbox.path("site"), &["sweep", "--config=recall", "steps=1", "--seeds=1"]);
        assert!(sweep.status.success(), "{}", stderr(&sweep));

        let lost = elsewhere(pytorch(&sandbox, "2.9.1").join(".."), &["devices"]);
        assert_eq!(lost.status.code(), Some(2));
        let wanted = format!("built for PyTorch {}", env!("RLKIT_LIBTORCH_VERSION"));
        assert_says(&stderr(&lost), &[&wanted, "has 2.4.1", "has no libtorch", "has 2.9.1"]);
    }
}
