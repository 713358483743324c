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
        ("catch", "backend=torch"),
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
    use crate::dict_observations::MIXED;
    use crate::gymnasium::{project, small};
    use crate::models::{
        DQN_ON_PIXELS, LSTM_AND_CNN, SMALL_CNN, assert_replay_resumes_exactly,
        assert_resumes_exactly, trained_return,
    };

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
            let score = trained_return(&Sandbox::new(), &["catch", "backend=torch", &device]);
            assert!(score >= 0.9, "{device}: {score}");
        }
    }

    #[test]
    fn a_module_learns_as_it_does_natively() {
        for (name, figure) in [("module", "value_loss"), ("module-td3", "q_loss")] {
            let (sandbox, tune) = crate::released::with_a_module(name);
            let figure_with = |more: &[&str]| {
                let more = [more, &["ppo.loss=null"][..usize::from(name == "module")]].concat();
                sandbox.json(&[&tune[..], &more].concat());
                let progress = sandbox.json(&["logs", "show", "latest"])["progress"].take();
                progress.as_array().unwrap().last().unwrap()[figure].as_f64().unwrap()
            };
            let native = figure_with(&["backend=native"]);
            for device in each_device() {
                let torch = figure_with(&["backend=torch", &device]);
                assert!(
                    (torch / native - 1.0).abs() < 0.02,
                    "{name}, {device}: {torch} and {native}"
                );
            }
        }
    }

    #[test]
    fn data_is_learnt_from_as_it_is_natively() {
        let sandbox = Sandbox::new();
        let source = crate::sandbox::repository("tests/fixtures/dataset-format-1.npz");
        let source = format!("data.source={}", source.display());
        for algorithm in ["algorithm=bc", "algorithm=iql"] {
            let loss_with = |more: &[&str]| {
                sandbox.json(&[&["train", algorithm, &source, "steps=30"], more].concat());
                sandbox.json(&["logs", "show", "latest"])["progress"][0]["loss"].as_f64().unwrap()
            };
            let native = loss_with(&["backend=native"]);
            for device in each_device() {
                let torch = loss_with(&["backend=torch", &device]);
                assert!((torch / native - 1.0).abs() < 0.01, "{algorithm}: {torch} and {native}");
            }
        }
    }

    #[test]
    fn a_failure_that_is_read_late_names_its_own_update() {
        let [native, torch] = ["backend=native", "backend=torch"].map(|backend| {
            let arguments = ["train", "--env=CartPole-v1", "algorithm=dqn", "steps=1000"];
            let diverging = ["replay.warmup=100", "dqn.lr=1e9", backend];
            crate::sandbox::stderr(&Sandbox::new().exits(1, &[&arguments[..], &diverging].concat()))
        });
        for said in [native, torch] {
            assert_says(&said, &["the learner, step 128, update 2:", "q_loss is"]);
        }
    }

    #[test]
    fn recall_is_learnt_on_each_device() {
        for device in each_device() {
            let score = trained_return(&Sandbox::new(), &["recall", "backend=torch", &device]);
            assert!(score >= 0.9, "{device}: {score}");
        }
    }

    #[test]
    fn off_policy_runs_resume_exactly_with_vectors_and_with_pixels() {
        let mixed =
            [&MIXED[..], &["env.kwargs.continuous=true", "model.critic_only=[secret]"]].concat();
        for (algorithm, more) in [("sac", &mixed[..]), ("td3", &[]), ("dqn", &DQN_ON_PIXELS)] {
            let more = [more, &["backend=torch"]].concat();
            assert_eq!(assert_replay_resumes_exactly(algorithm, &more).1["backend"], "torch");
        }
    }

    #[test]
    fn every_model_resumes_exactly_on_any_number_of_threads() {
        let penalty = ["env.id=Pendulum-v1", "ppo.target_kl=0.01", "ppo.kl_mode=penalty"];
        for model in LSTM_AND_CNN.into_iter().chain([&penalty[..]]) {
            assert_resumes_exactly("torch", model);
        }
    }

    #[test]
    fn each_backend_plays_and_resumes_the_others_checkpoints() {
        let pixels = ["env.id=environments.py:Pixels", "env.kwargs.shape=[9, 8, 3]", SMALL_CNN];
        let recurrent =
            [&pixels[..], &["model.lstm=4", "workers.rollout=15", "ppo.minibatch=30"]].concat();
        for (model, apart, close) in
            [(&["env.id=Pendulum-v1"][..], 1.0, 0.1), (&recurrent, 0.01, 1e-3)]
        {
            let sandbox = project();
            let score =
                |id, backend| sandbox.json(&["eval", id, backend])["return_mean"].as_f64().unwrap();
            sandbox.json(&small("unbroken", &[model, &["steps=512"]].concat()));
            let expected = score("unbroken", "backend=native");
            for (id, first, second) in
                [("a", "backend=native", "backend=torch"), ("b", "backend=torch", "backend=native")]
            {
                sandbox.json(&small(id, &[model, &[first]].concat()));
                assert!((score(id, first) - expected).abs() > apart);
                sandbox.json(&["train", "--resume", id, "steps=512", second]);
                let scores = [first, second].map(|backend| score(id, backend));
                let is_close = scores.iter().all(|score| (score - expected).abs() < close);
                assert!(is_close, "{scores:?}, not {expected}");
            }
        }
    }

    #[test]
    fn a_stored_cnn_and_lstm_open_evaluate_export_and_resume() {
        crate::released::assert_whole(&["cnn", "lstm"], "torch");
    }

    #[test]
    fn environments_that_draw_from_torch_repeat_and_resume() {
        let lazy = ["env.id=as_written.py:TorchNoise"];
        crate::randomness::assert_repeats_and_resumes(&lazy, ["steps=128", "steps=256"]);
        let both = ["env.id=noisy.py:Noisy", "env.kwargs.sources=[torch, torch_generator]"];
        crate::randomness::assert_repeats_and_resumes(&both, ["steps=128", "steps=256"]);
    }

    #[test]
    fn environments_that_draw_on_a_gpu_repeat_and_resume() {
        for env in [
            &["env.id=noisy.py:Noisy", "env.kwargs.sources=[torch_gpu]"][..],
            &["env.id=noisy.py:LateOnGpu"],
            &["env.id=batched.py:DriftOnGpu", "env.vector=true"],
        ] {
            crate::randomness::assert_repeats_and_resumes(env, ["steps=128", "steps=256"]);
        }
    }

    #[test]
    fn the_guard_keeps_what_torch_would_overwrite() {
        let linear = "import torch; linear, x = torch.nn.Linear(1, 1), torch.zeros(1)";
        crate::guard::assert_kept(&[
            ("model.pt", &format!("{linear}; torch.save(x, pathlib.Path(path))")),
            ("script.pt", "torch.jit.save(torch.jit.trace(linear, x), path)"),
            ("method.pt", "torch.jit.trace(linear, x).save(path)"),
            ("function.pt", "torch.jit.trace(torch.sin, x).save(path)"),
            ("w.safetensors", "import safetensors.torch as s; s.save_file({'x': x}, path)"),
        ]);
    }

    #[test]
    fn a_batch_of_tensors_gets_tensors_and_learns_as_one_of_arrays() {
        let sandbox = project();
        assert_eq!(train_lab(&sandbox, "library: torch").0, train_lab(&sandbox, "").0);
    }

    #[test]
    fn an_lstm_learns_from_agents_that_come_and_go() {
        let lstm = ["--env=teams.py:Visit", "model.lstm=4", "ppo.sequence=4", "steps=40000"];
        assert_values_the_garden(&[FORK_LEARNERS[0], &lstm, &["backend=torch"]].concat());
    }

    #[test]
    fn masks_hold_with_an_lstm() {
        let sandbox = project();
        sandbox.json(&small(
            "run",
            &["env.id=environments.py:Masked", "model.lstm=4", "backend=torch"],
        ));
        assert_eq!(sandbox.json(&["eval", "run"])["return_mean"], 7.0);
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

        let cards: String = (0..gpus).map(|index| format!(", cuda:{index}")).collect();
        let (devices, count) =
            (format!("devices=[cpu{cards}]"), format!("workers.count={}", 2 * (gpus + 1)));
        let score = trained_return(
            &sandbox,
            &["recall", "backend=torch", &devices, &count, "workers.merge=gradients"],
        );
        assert!(score >= 0.9, "{score}");
    }
}
