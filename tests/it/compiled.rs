//! Environments in C, and in shared libraries.

use std::process::{Command, Output};

use serde_json::{Value, json};

use crate::gymnasium::{assert_resumes_exactly, assert_says, check_dataset, small};
use crate::sandbox::{Sandbox, repository, stderr, stdout};

const PROBE: &str = "--env=probe.c";

fn project() -> Sandbox {
    let sandbox = crate::gymnasium::project();
    sandbox.write("probe.c", include_str!("../c/probe.c"));
    sandbox
}

/// With one more environment variable.
fn run_with(sandbox: &Sandbox, [name, value]: [&str; 2], arguments: &[&str]) -> Output {
    sandbox.command(arguments).env(name, value).output().unwrap()
}

fn evaluation(sandbox: &Sandbox, id: &str, settings: &[&str]) -> Value {
    sandbox.json(&small(id, &[&[PROBE, "eval.episodes=4"], settings].concat()))["evaluation"].take()
}

#[test]
fn both_templates_learn_as_they_are_and_replace_no_file() {
    let sandbox = Sandbox::new();
    for file in ["my grid.c", "grid.py"] {
        sandbox.exits(0, &["env", "new", file]);
        let arguments = ["train", "--env", file, "steps=4e4", "log.info.is_success=last"];
        let evaluation = &sandbox.json(&arguments)["evaluation"];
        // The shortest way is 3.3 steps on average, and random play takes 30.
        assert!(evaluation["return_mean"].as_f64().unwrap() > -8.0, "{evaluation}");
        sandbox.write(file, "mine");
        assert_says(&sandbox.refusal(&["env", "new", file]), &["is there already"]);
        assert_eq!(sandbox.read(file), "mine");
    }
    assert_says(&sandbox.refusal(&["env", "new", "grid.rs"]), &[".py or .c"]);
}

#[test]
fn the_example_follows_gymnasium_s_cartpole_and_draws_it() {
    let (sandbox, example) = (Sandbox::new(), repository("examples/cartpole.c"));
    let run = sandbox.json(&["train", "--env", example.to_str().unwrap(), "steps=2e4"]);
    assert!(run["evaluation"]["return_mean"].as_f64().unwrap() > 100.0, "{run}");
    sandbox.json(&["eval", "latest", "--episodes=1", "--dataset=data.npz", "--video=a.gif"]);
    check_dataset(
        &sandbox,
        "import gymnasium, PIL.Image
env = gymnasium.make('CartPole-v1').unwrapped
for seen, action, after, ended in zip(*(data[key] for key in ('observations', 'actions', 'next_observations', 'terminations'))):
    env.state = np.float64(seen)
    theirs, _, terminated, _, _ = env.step(int(action))
    assert np.allclose(theirs, after, atol=1e-5) and terminated == ended
video = PIL.Image.open('a.gif')
assert video.size == (480, 200) and video.convert('RGB').getpixel((228, 165)) == (0, 114, 178)",
    );
}

#[test]
fn kwargs_limits_metrics_and_progress_have_their_values() {
    let sandbox = project();
    let metrics = "log.info={time: sum, odd: mean, level: last}";
    let ended = evaluation(&sandbox, "a", &["env.kwargs={pay: 1e1, extra: [0.5]}", metrics]);
    assert_eq!((&ended["return_mean"], &ended["length_mean"]), (&json!(102.0), &json!(4.0)));
    // The level is what training has reached: an evaluation at the last step does not set it.
    assert_eq!(ended["info"], json!({"time": 10.0, "odd": 2.0, "level": 3.0}));
    let extremes = "log.info={time: max, odd: min}";
    for (id, limit, steps) in [("b", "null", 7.0), ("c", "2", 2.0), ("d", "-1", 9.0)] {
        let kwargs = format!("env.kwargs={{length: 9, max_episode_steps: {limit}}}");
        assert_eq!(
            evaluation(&sandbox, id, &[&kwargs, extremes])["info"],
            json!({"time": steps, "odd": 1.0})
        );
    }

    sandbox.json(&["eval", "b", "--episodes=1", "--dataset=data.npz"]);
    check_dataset(
        &sandbox,
        "assert data['observations'].tolist() == [[time, time % 2, 0] for time in range(7)]
assert data['actions'][:, 1].tolist() == [0, 1, 2, 3, 4, 0, 1]
assert data['truncations'].tolist() == [0] * 6 + [1] and not data['terminations'].any()
assert data['next_observations'][-1].tolist() == [7, 1, 0]",
    );
}

#[test]
fn images_and_continuous_actions_arrive_in_their_places() {
    let sandbox = project();
    evaluation(&sandbox, "a", &["env.kwargs={pixels: true, continuous: true}", "steps=64"]);
    sandbox.json(&["eval", "a", "--episodes=1", "--stochastic", "--dataset=data.npz"]);
    check_dataset(
        &sandbox,
        "assert np.argwhere(data['observations']).tolist() == [[time, 2, time, 1] for time in range(4)]
assert (abs(data['actions'] - [2.5, -4.5]) <= 0.5).all()",
    );
}

#[test]
fn rand_is_each_copy_s_own_and_a_resume_is_exact() {
    let noisy = [PROBE, "env.kwargs={noisy: true, length: 5}", "log.info.time=sum"];
    let sandbox = project();
    assert_resumes_exactly(&sandbox, &noisy, ["steps=128", "steps=320"]);
    let sums = |id| {
        let lines = sandbox.json(&["logs", "show", id])["progress"].take();
        Vec::from_iter(lines.as_array().unwrap().iter().map(|line| line["info/time"].clone()))
    };
    assert_eq!(sums("part"), [15.0; 5]);
    let report = sandbox.json(&["env", "check", noisy[0], noisy[1]]);
    let verdicts = ["seed_repeats", "copies_interfere", "carries_state"].map(|key| &report[key]);
    assert_eq!(verdicts, [true, false, false]);

    sandbox.write("forgetful.c", "// rlkit-flags: -DFORGETFUL\n#include \"probe.c\"\n");
    let first = sandbox.exits(0, &small("lost", &["--env=forgetful.c"]));
    assert!(!stderr(&first).contains("warning"));
    let resumed = sandbox.exits(0, &["train", "--resume=lost", "steps=1024"]);
    assert_says(&stderr(&resumed), &["start new episodes", "has no `rlkit_save`"]);
}

#[test]
fn a_stored_state_goes_on() {
    let (sandbox, stored) = (project(), "compiled-format-1/000000018.safetensors");
    let bytes = std::fs::read(repository("tests/fixtures").join(stored)).unwrap();
    sandbox.write("runs/old/checkpoints/000000018.safetensors", bytes);
    // It stopped after three rounds of six steps, which is two steps into an episode of four.
    sandbox.json(&["train", "--resume=runs/old", "steps=24"]);
    let line = &sandbox.json(&["logs", "show", "runs/old"])["progress"][0];
    assert_eq!([&line["episodes"], &line["return"], &line["info/time"]], [2.0, 10.0, 10.0]);
}

#[test]
fn a_crash_names_its_function_and_keeps_the_last_round() {
    let sandbox = project();
    let faults = [
        (
            "null",
            "probe.c crashed with a segmentation fault (SIGSEGV) in rlkit_step, for environment",
        ),
        ("stack", "(SIGSEGV) in rlkit_step"),
        ("assert", "probe.c aborted (SIGABRT) in rlkit_step"),
        ("exit", "probe.c called exit() in rlkit_step"),
        ("overrun", "wrote `observation[3]`, but `observation_size` gives it 3 entries"),
        ("error", "`rlkit_step` failed: too hot"),
    ];
    let kwargs = |fault| format!("env.kwargs={{fault: '{fault}', at: 40, noisy: true}}");
    let whole = sandbox.json(&small("whole", &[PROBE, &kwargs("none")]));
    for (fault, message) in faults {
        let said = stderr(&sandbox.exits(1, &small(fault, &[PROBE, &kwargs(fault)])));
        assert_says(&said, &[message, "made one", "the run is saved up to step 128"]);
        assert_eq!(sandbox.json(&["logs", "show", fault])["status"], "failed");
        assert_says(&sandbox.read(&format!("runs/{fault}/log.yaml")), &[message]);
    }
    let said = stderr(&sandbox.exits(1, &["env", "check", PROBE, &kwargs("null")]));
    assert_says(&said, &[faults[0].1]);
    let said = stderr(&sandbox.exits(1, &small("make", &[PROBE, &kwargs("make")])));
    assert_says(&said, &["probe.c aborted (SIGABRT) in rlkit_make"]);

    // The gate is found from another folder, too.
    sandbox.write("gate", "");
    let elsewhere = Sandbox::new();
    let resumed =
        elsewhere.json(&["train", "--resume", sandbox.path("runs/null").to_str().unwrap()]);
    assert_eq!(resumed["weights_sha256"], whole["weights_sha256"]);
}

#[test]
fn what_cannot_work_is_refused_by_its_cause() {
    let sandbox = project();
    sandbox.write("broken.c", "#include <rlkit.h>\nint f(void) { return missing; }\n");
    sandbox.write("empty.c", "#include <rlkit.h>\n");
    sandbox.write("text.so", "no library at all, but long enough to be read as one");
    sandbox.write("later.c", "#pragma GCC visibility push(default)\nint rlkit_version(void) { return 2; }\nvoid rlkit_make(void) {}\n");
    let cases: [(&str, &[&str]); 16] = [
        ("env.id=broken.c", &["broken.c:2:", "error:", "missing"]),
        ("env.id=empty.c", &["does not export `rlkit_make`"]),
        ("env.id=later.c", &["version 2 of rlkit.h"]),
        ("env.id=text.so", &["cannot load text.so"]),
        ("env.id=probe.cpp", &["compiles only C", "shared library"]),
        ("env.id=gone.c", &["there is no file gone.c"]),
        ("env.kwargs.lenght=3", &["unknown key `env.kwargs.lenght`", "length"]),
        ("env.kwargs.length=2.5", &["`env.kwargs.length` must be a whole number"]),
        ("env.kwargs.pay=much", &["`env.kwargs.pay` must be a number"]),
        ("env.kwargs.extra=[1,2,3]", &["a list of up to 2 numbers"]),
        ("env.kwargs.fault=refuse", &["cannot use probe.c: no 7"]),
        ("env.kwargs.fault=sizeless", &["`observation_size`"]),
        ("env.kwargs.fault=mixed", &["either `add_discrete_action` or"]),
        ("log.info.tim=sum", &["no such metric", "it has time, odd, level"]),
        ("env.wrappers=[Autoreset]", &["`env.wrappers` is for Python environments"]),
        ("env.vector=true", &["`env.vector` is for Python environments"]),
    ];
    for (setting, parts) in cases {
        assert_says(&sandbox.refusal(&small("a", &["env.id=probe.c", setting])), parts);
    }
    let output = run_with(&sandbox, ["CC", "no-such-cc"], &small("a", &[PROBE]));
    assert_eq!(output.status.code(), Some(2));
    assert_says(&stderr(&output), &["cannot run the C compiler `no-such-cc`"]);
    assert!(!sandbox.path("runs/a").exists());
}

#[test]
fn the_cache_follows_every_file_and_reading_a_run_needs_none() {
    let sandbox = project();
    sandbox.write("my #1/main.c", "\u{feff}#include \"pay.h\"\r\n#include \"../probe.c\"\r\n");
    sandbox.write("counting.sh", "echo >> \"$(dirname \"$0\")/compiled\"; exec cc \"$@\"");
    let counting = |arguments: &[&str]| {
        sandbox.write("compiled", "");
        let output = run_with(
            &sandbox,
            ["CC", &format!("sh {}", sandbox.path("counting.sh").display())],
            &[&["--json"], arguments].concat(),
        );
        assert!(output.status.success(), "{}", stderr(&output));
        let json: Value = serde_json::from_slice(&output.stdout).unwrap();
        (json, !sandbox.read("compiled").is_empty(), stderr(&output))
    };
    for (id, header, score, compiles) in [
        ("a", "#define PAY 2", 20.0, true),
        ("b", "#define PAY 2", 20.0, false),
        ("c", "#define PAY 3", 30.0, true),
    ] {
        sandbox.write("my #1/pay.h", format!("{header}\n"));
        let (run, compiled, said) =
            counting(&small(id, &["--env=my #1/main.c", "eval.episodes=1"]));
        assert_eq!((&run["evaluation"]["return_mean"], compiled), (&json!(score), compiles));
        assert_says(&said, &["made one"]);
    }
    let code = stdout(&sandbox.exits(0, &["logs", "show", "a", "--code"]));
    assert_says(
        &code,
        &["files.my #1/pay.h", "#define PAY 2", "files.probe.c", "int step(int time)"],
    );

    sandbox.write("my #1/pay.h", "/* Dearer. */\n  #define  PAY 3\n");
    assert!(!counting(&["eval", "c"]).2.contains("has changed"));
    assert_says(&counting(&["eval", "a"]).2, &["code has changed"]);

    std::fs::remove_dir_all(sandbox.path(".cache")).unwrap();
    let reading: [&[&str]; 5] = [
        &["logs", "show", "a"],
        &["logs", "compare", "a", "c"],
        &["plot", "curve", "a", "-o", "a.png"],
        &["export", "a", "--onnx", "a.onnx"],
        &["config", "show", "--env=probe.c"],
    ];
    for arguments in reading {
        let (_, compiled, said) = counting(arguments);
        assert!(!compiled && !said.contains("made one"), "{arguments:?}");
    }
}

#[test]
fn a_run_keeps_its_library_while_the_source_is_edited() {
    let sandbox = project();
    let edit = "#include <stdio.h>\n#include \"probe.c\"\n\
                __attribute__((constructor)) static void edit(void) { fclose(fopen(\"edited.c\", \"w\")); }\n";
    sandbox.write("edited.c", edit);
    let run = sandbox.json(&small("a", &["--env=edited.c", "workers.count=1", "eval.episodes=1"]));
    assert_eq!(
        (sandbox.read("edited.c"), &run["evaluation"]["return_mean"]),
        ("".into(), &json!(10.0))
    );
}

#[test]
fn libraries_in_c_plus_plus_and_rust_work_too() {
    let sandbox = project();
    sandbox.write("rlkit.h", sandbox.exits(0, &["env", "header"]).stdout);
    let builds: [(&str, &[&str], &str); 2] = [
        ("c++", &["-shared", "-fPIC", "-I.", "-Wall", "-Wextra", "-Werror"], "tests/c/bandit.cpp"),
        ("rustc", &["--crate-type=cdylib", "--edition=2024"], "tests/c/bandit.rs"),
    ];
    for (compiler, flags, source) in builds {
        let mut command = Command::new(compiler);
        command.args(flags).arg(repository(source)).args(["-o", "bandit.so"]);
        assert!(command.current_dir(sandbox.path("")).status().unwrap().success());
        let run = sandbox.json(&["train", "--env=bandit.so", "env.kwargs.prize=7", "steps=8192"]);
        assert_eq!(run["evaluation"]["return_mean"], 7.0, "{compiler}");
    }
}

#[test]
fn the_flags_in_a_file_name_its_other_files_from_its_own_folder() {
    let sandbox = project();
    let text = std::fs::read_to_string(sandbox.path("probe.c")).unwrap();
    let main = |flags| format!("// rlkit-flags: '-DPAY=pay()' {flags}\ndouble pay(void);\n{text}");
    sandbox.write("lab/MAIN.C", main(""));
    let said = sandbox.refusal(&small("a", &["--env=lab/MAIN.C"]));
    assert_says(&said, &["pay", "// rlkit-flags:"]);
    sandbox.write("lab/MAIN.C", main("more/pay.c"));
    sandbox.write("lab/more/pay.c", "double pay(void) { return 4; }\n");
    sandbox.json(&small("a", &["--env=lab/MAIN.C"]));
    let (elsewhere, run) = (Sandbox::new(), sandbox.path("runs/a"));
    let score = || elsewhere.json(&["eval", run.to_str().unwrap()])["return_mean"].take();
    assert_eq!(score(), 40.0);
    sandbox.write("lab/more/pay.c", "double pay(void) { return 5; }\n");
    assert_eq!(score(), 50.0);
}

#[test]
fn the_usual_slips_are_found_or_made_harmless() {
    let sandbox = Sandbox::new();
    let example = std::fs::read_to_string(repository("examples/cartpole.c")).unwrap();
    let edit = |edits: &[[&str; 2]]| {
        let replaced = |text: String, [old, new]: &[&str; 2]| {
            assert!(text.contains(old), "{old}");
            text.replace(old, new)
        };
        sandbox.write("slip.c", edits.iter().fold(example.clone(), replaced));
    };
    let check = || stderr(&sandbox.exits(0, &["env", "check", "--env=slip.c"]));
    edit(&[
        ["CartPole *env = calloc(1, sizeof *env);", "static CartPole one, *env = &one;"],
        ["free(pointer);", ""],
    ]);
    assert_says(&check(), &["copies interfere", "a global or a static variable"]);
    // Each episode sets it, so only a resume in the middle of one misses it.
    edit(&[
        ["int tilt_metric;", "int tilt_metric, pay;"],
        ["result->reward = 1;", "result->reward = env->pay;"],
        [
            "State *state = &((CartPole *)pointer)->state;",
            "CartPole *env = pointer; State *state = &env->state; env->pay = 1;",
        ],
    ]);
    assert_says(&check(), &["a resume would not bring this environment back"]);
    edit(&[["void rlkit_render", "void rlkit_rendr"]]);
    assert_says(&check(), &["`rlkit_rendr` is never called"]);

    // Unless the clock is ignored, every episode of one second is the same.
    edit(&[
        ["#include <string.h>", "#include <string.h>\n#include <time.h>"],
        [
            "state->angle = rlkit_uniform(&seed, -0.05, 0.05);",
            "srand(time(NULL)); state->angle = drand48() / 9;",
        ],
        ["frame_height = HEIGHT", "frame_height = HEIGHT - 1"],
    ]);
    sandbox.json(&["train", "--env=slip.c", "steps=1"]);
    sandbox.json(&["eval", "latest", "--dataset=data.npz"]);
    check_dataset(
        &sandbox,
        "assert len(set(data['observations'][:, 2])) == len(data['observations'])",
    );
    let said = stderr(&sandbox.exits(1, &["eval", "latest", "--video=a.gif"]));
    assert_says(&said, &["`rlkit_render` wrote `rgb[286560]`"]);
}
