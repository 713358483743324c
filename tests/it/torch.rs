//! The torch backend through the command line, and how a build without it answers.

use crate::gymnasium::assert_says;
use crate::sandbox::Sandbox;

#[cfg(not(feature = "torch"))]
#[test]
fn the_default_build_says_how_to_get_libtorch() {
    let sandbox = Sandbox::new();
    for (config, setting) in [
        ("pendulum", "backend=torch"),
        ("pendulum", "devices=[cuda:0]"),
        ("recall", "seed=0"),
        ("catch", "seed=0"),
    ] {
        assert_says(
            &sandbox.refusal(&["train", "--config", config, setting]),
            &["scripts/build-torch"],
        );
    }
    assert!(!sandbox.path("runs").exists());
    let devices = sandbox.json(&["devices"]);
    assert!(
        devices["simd"].is_string()
            && devices["libtorch"].is_null()
            && devices["cuda_linked"] == false
    );
}

#[cfg(feature = "torch")]
mod with_libtorch {
    use std::path::Path;

    use super::*;
    use crate::batched::{FORK_LEARNERS, assert_values_the_garden, train_lab};
    use crate::export::assert_exports;
    use crate::gymnasium::{project, small};
    use crate::off_policy;

    fn trained_return(sandbox: &Sandbox, arguments: &[&str]) -> f64 {
        sandbox.json(&[&["train", "log.curve=false", "--config"], arguments].concat());
        sandbox.json(&["eval", "latest", "--episodes", "1000"])["return_mean"].as_f64().unwrap()
    }

    /// A `devices=` for the CPU, and for each GPU.
    fn each_device() -> Vec<String> {
        let survey = Sandbox::new().json(&["devices"]);
        let gpus =
            survey["gpus"].as_array().unwrap().iter().map(|gpu| gpu["device"].as_str().unwrap());
        ["cpu"].into_iter().chain(gpus).map(|device| format!("devices=[{device}]")).collect()
    }

    #[test]
    fn catch_is_learnt_from_pixels_on_each_device() {
        for device in each_device() {
            let score = trained_return(&Sandbox::new(), &["catch", &device]);
            assert!(score >= 0.9, "{device}: {score}");
        }
    }

    #[test]
    fn recall_is_learnt_on_each_device_with_memory_and_only_with_it() {
        for device in each_device() {
            let score = trained_return(&Sandbox::new(), &["recall", &device]);
            assert!(score >= 0.9, "{device}: {score}");
        }
        let score = trained_return(&Sandbox::new(), &["recall", "model.lstm=0"]);
        assert!((score - 0.25).abs() < 0.05, "{score}");
    }

    #[test]
    fn off_policy_runs_resume_exactly_with_vectors_and_with_pixels() {
        let pixels = [
            "env.id=Catch-v0",
            "env.context=2",
            "replay.prioritized=true",
            "dqn.exploration=ladder",
        ];
        for (algorithm, more) in
            [("sac", &["backend=torch"][..]), ("td3", &["backend=torch"]), ("dqn", &pixels)]
        {
            let sandbox = Sandbox::new();
            let train =
                |id, steps| off_policy::train(&sandbox, algorithm, id, &[more, &[steps]].concat());
            assert_eq!(train("part", "steps=96")["backend"], "torch");
            let mut resume = sandbox.command(&["train", "--json", "--resume", "part", "steps=128"]);
            let resumed = resume.env("RAYON_NUM_THREADS", "1").output().unwrap().stdout;
            let resumed: serde_json::Value = serde_json::from_slice(&resumed).unwrap();
            assert_eq!(resumed["weights_sha256"], train("whole", "steps=128")["weights_sha256"]);
        }
    }

    #[test]
    fn every_model_resumes_exactly_on_any_number_of_threads() {
        for model in [
            &["env.id=Pendulum-v1", "backend=torch", "ppo.target_kl=0.01", "ppo.kl_mode=penalty"][..],
            &["env.id=Recall-v0", "model.lstm=8", "ppo.sequence=5", "workers.merge=gradients"],
            &["env.id=Catch-v0", "env.context=2", "workers.rollout=12"],
        ] {
            let sandbox = project();
            let mut one_thread = sandbox.command(&small("part", &[model, &["steps=96"]].concat()));
            assert!(one_thread.env("RAYON_NUM_THREADS", "1").output().unwrap().status.success());
            let resumed = sandbox.json(&["train", "--resume", "part", "steps=256"]);
            assert_eq!(resumed["backend"], "torch");
            assert_eq!(
                resumed["weights_sha256"],
                sandbox.json(&small("whole", model))["weights_sha256"],
                "{model:?}"
            );
        }
    }

    #[test]
    fn each_backend_plays_and_resumes_the_others_checkpoints() {
        let sandbox = project();
        let score =
            |id, backend| sandbox.json(&["eval", id, backend])["return_mean"].as_f64().unwrap();
        sandbox.json(&small("unbroken", &["env.id=Pendulum-v1", "steps=512"]));
        let expected = score("unbroken", "backend=native");
        for (id, first, second) in
            [("a", "backend=native", "backend=torch"), ("b", "backend=torch", "backend=native")]
        {
            sandbox.json(&small(id, &["env.id=Pendulum-v1", first]));
            assert!((score(id, first) - expected).abs() > 1.0);
            sandbox.json(&["train", "--resume", id, "steps=512", second]);
            let scores = [first, second].map(|backend| score(id, backend));
            assert!(
                scores.iter().all(|score| (score - expected).abs() < 0.1),
                "{scores:?}, not {expected}"
            );
        }
    }

    #[test]
    fn a_stored_cnn_and_lstm_open_evaluate_export_and_resume() {
        for name in ["cnn", "lstm"] {
            crate::released::assert_opens_evaluates_exports_and_resumes(name);
        }
    }

    #[test]
    fn environments_that_draw_from_torch_repeat_and_resume() {
        let lazy = ["env.id=as_written.py:TorchNoise"];
        crate::randomness::assert_repeats_and_resumes(&lazy, ["steps=128", "steps=256"]);
        let both = ["env.id=noisy.py:Noisy", "env.kwargs.sources=[torch, torch_generator]"];
        crate::randomness::assert_repeats_and_resumes(&both, ["steps=128", "steps=256"]);
    }

    #[test]
    fn the_guard_keeps_what_torch_would_overwrite() {
        let save = "import torch; torch.save(torch.zeros(2), pathlib.Path(path))";
        crate::guard::assert_kept(&[("model.pt", save)]);
    }

    #[test]
    fn a_batch_of_tensors_gets_tensors_and_learns_as_one_of_arrays() {
        let sandbox = project();
        assert_eq!(train_lab(&sandbox, "library: torch").0, train_lab(&sandbox, "").0);
    }

    #[test]
    fn an_lstm_learns_from_agents_that_come_and_go() {
        let lstm = ["--env=teams.py:Visit", "model.lstm=4", "ppo.sequence=4", "steps=40000"];
        assert_values_the_garden(&[FORK_LEARNERS[0], &lstm].concat());
    }

    #[test]
    fn masks_hold_with_an_lstm() {
        let sandbox = project();
        sandbox.json(&small("run", &["env.id=environments.py:Masked", "model.lstm=4"]));
        assert_eq!(sandbox.json(&["eval", "run"])["return_mean"], 7.0);
    }

    #[test]
    fn cnns_and_lstms_export() {
        let pixels = "env.id=environments.py:Pixels";
        assert_exports(&["model.lstm=6"]);
        assert_exports(&[pixels, "env.kwargs.shape=[40, 45, 3]", "env.context=2", "ppo.lr=1e-4"]);
        assert_exports(&[
            pixels,
            "env.kwargs.shape=[2, 45, 40]",
            "model.shared=true",
            "model.lstm=4",
            "ppo.lr=1e-4",
        ]);
    }

    #[test]
    fn cuda_is_linked_wherever_its_libraries_are() {
        let devices = Sandbox::new().json(&["devices"]);
        let folder = Path::new(devices["libtorch_folder"].as_str().unwrap());
        let has_cudnn =
            ["../nvidia/cudnn", "lib/libcudnn.so.9"].iter().any(|path| folder.join(path).exists());
        assert!(
            devices["libtorch"] == env!("RLKIT_LIBTORCH_VERSION")
                && devices["cuda_linked"] == has_cudnn,
            "{devices}"
        );
        // cuDNN needs this to compile kernels, and cannot find it in a wheel by itself.
        let loaded =
            Sandbox::new().command(&["devices"]).env("LD_DEBUG", "files").output().unwrap();
        let has_builtins = crate::sandbox::stderr(&loaded).contains("libnvrtc-builtins.so");
        assert!(has_builtins || !folder.join("../nvidia/cudnn").exists());
    }

    #[test]
    fn workers_use_every_gpu_and_a_missing_one_is_refused() {
        let sandbox = project();
        let survey = sandbox.json(&["devices"]);
        let gpus = survey["gpus"].as_array().unwrap().len();
        let refusal = sandbox.refusal(&small(
            "missing",
            &["env.id=Catch-v0", &format!("devices=[cpu, cuda:{gpus}]")],
        ));
        assert_says(
            &refusal,
            &[
                &format!("cuda:{gpus}"),
                survey["no_gpu_because"].as_str().unwrap_or("no such index"),
            ],
        );
        assert!(!sandbox.path("runs").exists());

        let all: String = (0..gpus).map(|index| format!(", cuda:{index}")).collect();
        let (devices, count) =
            (format!("devices=[cpu{all}]"), format!("workers.count={}", 2 * (gpus + 1)));
        let score =
            trained_return(&sandbox, &["recall", &devices, &count, "workers.merge=gradients"]);
        assert!(score >= 0.9, "{score}");
    }
}
