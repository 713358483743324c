//! Ids that an installed package registers when it is imported.

use crate::gymnasium::assert_says;
use crate::sandbox::{Sandbox, stderr};

const TINY: [&str; 5] = [
    "steps=64",
    "workers={count: 1, envs: 2, rollout: 32}",
    "ppo.minibatch=64",
    "eval.episodes=1",
    "log.curve=false",
];

/// Installs a package that leaves a file behind when it is imported.
fn install(sandbox: &Sandbox, name: &str, requires: &str, module: &str, id: &str) {
    let about = format!("Name: {name}\nVersion: 1.0\nRequires-Dist: {requires}\n");
    sandbox.write(&format!("site-packages/{name}-1.0.dist-info/METADATA"), about);
    let begins = format!("open('{name}.imported', 'w').close()\n");
    sandbox.write(&format!("site-packages/{name}/__init__.py"), &begins);
    let registers = format!(
        "{begins}import gymnasium
for n in (3, 5):
    gymnasium.register({id}, 'gymnasium.envs.classic_control:CartPoleEnv', max_episode_steps=n)"
    );
    sandbox.write(&format!("site-packages/{name}/{module}.py"), registers);
}

/// What rlkit says, and the packages that it has imported.
fn run(sandbox: &Sandbox, code: i32, arguments: &[&str]) -> (String, Vec<&'static str>) {
    let mut command = sandbox.command(arguments);
    let output = command.env("PYTHONPATH", sandbox.path("site-packages")).output().unwrap();
    assert_eq!(output.status.code(), Some(code), "{arguments:?}\n{}", stderr(&output));
    let was_imported =
        |name: &&str| std::fs::remove_file(sandbox.path(&format!("{name}.imported"))).is_ok();
    let imported = ["mazes", "roads", "arms", "twin"].into_iter().filter(was_imported).collect();
    (String::from_utf8_lossy(&output.stdout).into_owned() + &stderr(&output), imported)
}

#[test]
fn the_package_that_registers_an_id_is_found_and_no_other_is_run() {
    let sandbox = Sandbox::new();
    install(&sandbox, "mazes", "gymnasium>=1", "__init__", "'TinyMaze-v0' if n == 5 else 'Old-v0'");
    install(&sandbox, "roads", "numpy", "__init__", "f'road-{n}-v1'");
    install(&sandbox, "arms", "Gymnasium", "tasks", "f'TinyArm{n}-v4'");
    for (id, package) in [("TinyMaze-v0", "mazes"), ("road-5-v1", "roads"), ("TinyArm5-v4", "arms")]
    {
        let (said, imported) = run(&sandbox, 0, &[&["train", "--env", id], &TINY[..]].concat());
        assert_says(&said, &["of mean length 5"]);
        assert_eq!(imported, [package]);
    }
    assert_eq!(run(&sandbox, 0, &["eval", "latest"]).1, ["arms"]);
    assert_eq!(run(&sandbox, 0, &["train", "--resume=latest", "steps=128"]).1, ["arms"]);

    let (said, _) = run(&sandbox, 2, &["env", "check", "--env=TinyMaze-v1"]);
    assert_says(&said, &["did you mean `TinyMaze-v0`?"]);
    // A script of the user's own may well train when it is imported.
    sandbox.write(
        "twin.py",
        "open('twin.imported', 'w')\nimport gymnasium\ngymnasium.register('Own-v0')",
    );
    let (said, imported) = run(&sandbox, 2, &["env", "check", "--env=Own-v0"]);
    assert!(said.contains("unknown `env.id`") && imported.is_empty(), "{said}");
}

#[test]
fn an_id_that_two_packages_register_is_refused() {
    let sandbox = Sandbox::new();
    for name in ["mazes", "twin"] {
        install(&sandbox, name, "gymnasium", "__init__", "'TinyMaze-v0'");
    }
    let (said, _) = run(&sandbox, 2, &["env", "check", "--env=TinyMaze-v0"]);
    assert_says(&said, &["both mazes and twin", "mazes:TinyMaze-v0"]);
}
