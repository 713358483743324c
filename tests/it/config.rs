//! Configs as people type and save them, and the errors that bad ones get.

use serde_json::json;

use crate::sandbox::{Sandbox, repository, stderr, stdout};

const CLEAN: &str =
    "steps: 1000000\nenv: {id: CartPole-v1}\nmodel: {shared: true}\nppo: {lr: 0.0003}\n";

#[test]
fn ordinary_files_read_like_a_clean_one() {
    let sandbox = Sandbox::new();
    let show = |content: &[u8]| {
        sandbox.write("c.yaml", content);
        sandbox.json(&["config", "show", "--config", "c.yaml"])
    };
    let clean = show(CLEAN.as_bytes());
    assert_eq!((&clean["steps"], &clean["ppo"]["lr"]), (&json!(1_000_000), &json!(0.0003)));
    let utf16: Vec<u8> =
        format!("\u{feff}{CLEAN}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_eq!(show(&utf16), clean);
    assert_eq!(show(&[b"# r\xe9glages\n", CLEAN.as_bytes()].concat()), clean);
    for text in [
        format!("\u{feff}{}", CLEAN.replace('\n', "\r\n")),
        format!("# 学习率 — קצב 🎲\n---\n{CLEAN}name:\ninit_from: None\neval:\n...\n"),
        CLEAN.replace("1000000", "1e6").replace("0.0003", "3e-4").replace("true", "True"),
        CLEAN.replace("1000000", "1_000_000").replace("0.0003", "'3.0E-04'").replace("true", "yes"),
        CLEAN.replace("{lr: 0.0003}", "{<<: {lr: 1}, lr: .0003}"),
    ] {
        assert_eq!(show(text.as_bytes()), clean, "{text}");
    }
}

#[test]
fn bad_configs_name_file_line_and_key_and_leave_no_folder() {
    let sandbox = Sandbox::new();
    let doubling: String =
        (1..40).map(|n| format!(", a{n}: &a{n} [*a{0}, *a{0}]", n - 1)).collect();
    let bomb = format!("log: {{info: {{a0: &a0 [x]{doubling}}}}}");
    let deep = format!("log: {}", "[".repeat(40) + &"]".repeat(40));
    for (line, expected) in [
        ("ppo: {gama: 0.9}", "did you mean `ppo.gamma`"),
        ("gamma: 0.9", "did you mean `ppo.gamma`"),
        ("ppo: {lr: 1, lr: 2}", "duplicate key `ppo.lr`"),
        ("ppo: {epochs: many}", "`ppo.epochs` must be a whole number"),
        ("ppo: {ent_coef: 0}", "did you mean `ppo.entropy`"),
        ("model: {hidden: 1\u{2009}024}", "`model.hidden[0]` must be a whole number"),
        ("steps: 1.5", "`steps` must be a whole number"),
        ("steps: 300.000", "`steps` must be a whole number"),
        ("ppo: {gamma: 1.5}", "`ppo.gamma` must be from 0 to 1, found 1.5"),
        ("ppo: {lr: -1}", "`ppo.lr` must be above 0"),
        ("ppo: {lr: .nan}", "`ppo.lr` must be a finite number"),
        ("workers: {count: 0}", "`workers.count` must be from 1"),
        ("ppo: {minibatch: 1e5}", "`ppo.minibatch` is 100000, but a round has"),
        ("model: {activation: softsign}", "one of tanh, relu, leaky_relu"),
        ("model: {hidden: [1e6, 1e6]}", "the model cannot fit in memory"),
        ("workers: {rollout: 1e9, envs: 1e6}", "cannot fit in memory"),
        ("workers: {sync: async, merge: gradients}", "cannot go with"),
        ("devices: [tpu]", "`devices` takes cpu or cuda:N"),
        (&bomb, "once aliases are expanded"),
        (&deep, "nested more than 32 levels"),
    ] {
        sandbox.write("bad.yaml", format!("env: {{id: Pendulum-v1}}\n{line}\n"));
        let error = sandbox.refusal(&["train", "--config", "bad.yaml"]);
        assert!(
            error.contains("error: bad.yaml:2:") && error.contains(expected),
            "{line}\n{error}"
        );
    }
    for (env, expected) in [
        ("{id: Pendulun-v1}", "Pendulum-v1"),
        ("{id: Pendulum-v1, kwargs: {mass: 2}}", "unknown key `env.kwargs.mass`"),
        ("{id: Pendulum-v1, kwargs: {g: {1: 2}}}", "keyed by text"),
        ("{id: }", "`env.id` is missing"),
        ("{context: 2}", "`env.id` is missing"),
    ] {
        sandbox.write("bad.yaml", format!("name: x\nenv: {env}\n"));
        let error = sandbox.refusal(&["train", "--config", "bad.yaml"]);
        assert!(error.contains("error: bad.yaml:2:") && error.contains(expected), "{error}");
    }
    let error = sandbox.refusal(&["train", "--config", "pendulum.yaml", "ppo.gamma=2"]);
    assert!(error.contains("argument `ppo.gamma=2`: `ppo.gamma` must be"), "{error}");
    assert!(!sandbox.path("runs").exists());
}

#[test]
fn overrides_take_yaml_values_and_names_stay_text() {
    let sandbox = Sandbox::new();
    let overrides =
        ["model.hidden=[8, 4]", "ppo.max_grad_norm=null", "workers={count: 4}", "env.kwargs.g=9.5"];
    let config =
        sandbox.json(&[&["config", "show", "--config", "pendulum"][..], &overrides].concat());
    assert_eq!(
        (&config["model"]["hidden"], &config["ppo"]["max_grad_norm"]),
        (&json!([8, 4]), &json!(null))
    );
    assert_eq!(
        (&config["workers"]["count"], &config["env"]["kwargs"]),
        (&json!(4), &json!({"g": 9.5}))
    );
    for name in ["no", "12e45678", "a: b", "it's \"x\"", "two\nlines", "中文", "#1", "[", "null"]
    {
        let shown =
            sandbox.exits(0, &["config", "show", "--env", "CartPole-v1", &format!("name={name}")]);
        sandbox.write("shown.yaml", &shown.stdout);
        assert_eq!(sandbox.json(&["config", "show", "--config", "shown.yaml"])["name"], name);
    }
}

#[test]
fn a_config_is_looked_for_here_then_in_configs_then_among_the_presets() {
    let sandbox = Sandbox::new();
    let taken = || stderr(&sandbox.exits(0, &["config", "show", "--config", "pendulum.yaml"]));
    assert_eq!(taken(), "config: preset pendulum.yaml\n");
    assert!(
        sandbox.refusal(&["config", "show", "--config", "./pendulum.yaml"]).contains("cannot read")
    );
    sandbox.write("configs/pendulum.yaml", CLEAN);
    assert_eq!(taken(), "config: configs/pendulum.yaml\n");
    sandbox.write("pendulum.yaml", CLEAN);
    assert_eq!(taken(), "config: pendulum.yaml\n");
}

#[test]
fn every_file_of_configs_is_a_preset() {
    let listed = stdout(&Sandbox::new().exits(0, &["config", "list"]));
    for entry in std::fs::read_dir(repository("configs")).unwrap() {
        let name = entry.unwrap().file_name().into_string().unwrap();
        assert!(listed.lines().any(|line| line.starts_with(&name)), "{name}");
    }
}

#[test]
fn a_key_that_is_typed_as_a_flag_is_named() {
    let sandbox = Sandbox::new();
    for (flag, key) in [
        ("--steps", "steps"),
        ("--sac.tau", "sac.tau"),
        ("--learning-rate", "ppo.lr"),
        ("--env.kwargs.g", "env.kwargs.g"),
    ] {
        let said = sandbox.refusal(&["train", "--env=Pendulum-v1", flag, "1"]);
        assert!(said.contains(&format!("as {key}=VALUE")), "{said}");
    }
    assert!(!sandbox.refusal(&["logs", "show", "latest", "--steps"]).contains("VALUE"));
}

#[test]
fn a_resume_is_suggested_only_for_a_change_that_it_can_make() {
    let sandbox = Sandbox::new();
    let train = ["train", "--env=Pendulum-v1", "--id=run", "steps=2048", "eval.episodes=0"];
    sandbox.json(&train);
    for (change, helps) in
        [("ppo.lr=1", true), ("env.kwargs.g=1", false), ("log.info.a=sum", false)]
    {
        let said = sandbox.refusal(&[&train[..], &[change]].concat());
        assert_eq!(said.contains("--resume"), helps, "{said}");
    }
}
