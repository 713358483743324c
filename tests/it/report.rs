//! `rlkit report`. tests/package/test_page.py opens the page in a browser.

use std::process::Command;

use rlkit::Logger;
use serde_json::{Value, json};

use crate::logs::builder;
use crate::sandbox::{Sandbox, repository, rlkit, stderr, stdout};

const SMALL: [&str; 4] = ["steps=2048", "model.hidden=8", "eval.episodes=2", "log.curve=false"];

fn finished(sandbox: &Sandbox, id: &str, config: Value, returns: &[f64]) {
    let mut log = builder(sandbox, id).config(&config).start().unwrap();
    (1..).zip(returns).for_each(|(step, value)| log.progress(step, &[("return", *value)]).unwrap());
    log.finished(returns.len() as u64).unwrap();
}

/// The page, and all that it carries.
fn everything(sandbox: &Sandbox, page: &str) -> String {
    let payload = rlkit::plot::unpack(sandbox.path(page)).unwrap();
    let files = payload.sources().iter().chain(payload.data());
    sandbox.read(page)
        + &String::from_iter(files.map(|file| String::from_utf8_lossy(file.content())))
}

#[test]
fn the_table_has_each_environments_groups_best_first_and_then_its_references() {
    let sandbox = Sandbox::new();
    let runs = [
        ("A", 0.1, 1.0),
        ("A", 0.1, 2.0),
        ("A", 0.1, 3.0),
        ("B", 0.1, -5e3),
        ("A", 0.2, 9.0),
        ("B", 0.2, -6e3),
    ];
    for (seed, (env, lr, last)) in runs.into_iter().enumerate() {
        finished(
            &sandbox,
            &seed.to_string(),
            json!({"env_id": env, "lr": lr, "seed": seed}),
            &[0.0, last],
        );
    }
    let report = |more: &[&str]| {
        sandbox.exits(0, &[&["report", "0", "1", "2", "3", "4", "5", "-o", "t.md"], more].concat());
        sandbox.read("t.md")
    };
    let expected = "\
| environment | group  | return (IQM) |     95% interval | runs |
| ----------- | ------ | -----------: | ---------------: | ---: |
| A           | lr=0.2 |            9 |                - |    1 |
| A           | lr=0.1 |            2 | -0.4841 to 4.484 |    3 |
| B           | lr=0.1 |       -5,000 |                - |    1 |
| B           | lr=0.2 |       -6,000 |                - |    1 |
| B           | known  |         -100 |                - |    - |
";
    assert_eq!(report(&["--against", "B=known=-100"]), expected);
    // Returns of different tasks are never pooled.
    let labelled = report(&["--label=x", "--label=x", "--label=y", "--label=y"]);
    assert!(
        labelled.lines().count() == 6 && labelled.contains("| B           | x     |       -5,000"),
        "{labelled}"
    );
    let kept = sandbox.path(".rlkit-versions/t.md~").read_dir().unwrap().next().unwrap().unwrap();
    assert_eq!(std::fs::read_to_string(kept.path()).unwrap(), expected);
    assert!(sandbox.refusal(&["report", "0", "-o", "t.pdf"]).contains(".html, .md or .tex"));
    assert!(
        sandbox
            .refusal(&["report", "0", "-o", "t.md", "--against=random"])
            .contains("give a number")
    );
}

#[test]
fn latex_compiles_the_table_and_users_text_stays_text() {
    let sandbox = Sandbox::new();
    let latin = String::from_iter('¡'..='ſ');
    let labels = [
        r"\input{x} 5% a&b #1 $y$ <z>|",
        "[1cm] a--b",
        "*b* !`c' \"d\" e_f^g~h",
        "λ=0.9 中 é",
        "αβγδεζηθικλμνξοπρςστυφχψω ±×…–—",
        &latin,
    ];
    let mut arguments = vec!["report".to_owned(), "-o".into(), "t.tex".into()];
    for (index, label) in labels.iter().enumerate() {
        finished(
            &sandbox,
            &index.to_string(),
            json!({"kind": index}),
            &[-1.5e-7 * (index + 1) as f64],
        );
        arguments.extend([index.to_string(), format!("--label={label}")]);
    }
    sandbox.exits(0, &Vec::from_iter(arguments.iter().map(String::as_str)));
    let paper =
        r"\documentclass{article}\pdfpagewidth=400cm\begin{document}\input{t}\end{document}";
    sandbox.write("paper.tex", paper);
    let run = |program: &str, arguments: &[&str]| {
        let mut command = Command::new(program);
        command
            .args(arguments)
            .current_dir(sandbox.path(""))
            .env("TEXMFVAR", sandbox.path("fonts"));
        let output = command.output().expect("run scripts/test");
        assert!(output.status.success(), "{}{}", stdout(&output), stderr(&output));
        stdout(&output)
    };
    run(
        "pdflatex",
        &["-interaction=nonstopmode", "-halt-on-error", "-no-shell-escape", "paper.tex"],
    );
    let printed = run("pdftotext", &["-layout", "paper.pdf", "-"]).replace(' ', "");
    for text in
        [r"\input{x}5%a&b#1", "<z>|", "[1cm]a--b", "*b*!", "\"d\"", "λ=0.9[U+4E2D]", "−1.500e−7"]
    {
        assert!(printed.contains(text), "{text}\n{printed}");
    }
}

#[test]
fn a_page_carries_the_logs_values_and_commands_that_give_the_same_table() {
    let sandbox = Sandbox::new();
    let grid = [
        "sweep",
        "--id=s",
        "--config=cartpole.yaml",
        "--seeds=2",
        "--vary=algorithm=ppo,dqn",
        "replay.warmup=500",
    ];
    sandbox.json(&[&grid[..], &SMALL].concat());
    sandbox.json(
        &[
            &["train", "--id=one", "--env=Pendulum-v1", "env.kwargs.g=5", "seed=7", "steps=8192"],
            &SMALL[1..],
        ]
        .concat(),
    );
    sandbox.exits(0, &["report", "s", "one", "-o", "page.html", "--against=random"]);
    sandbox.exits(0, &["plot", "unpack", "page.html"]);

    let mut data = csv::Reader::from_path(sandbox.path("page/data.csv")).unwrap();
    let rows = Vec::from_iter(
        data.deserialize::<std::collections::HashMap<String, String>>().map(Result::unwrap),
    );
    for (id, metric) in [("s-0", "return"), ("s-3", "q_loss"), ("one", "value_loss")] {
        let own = rows.iter().filter(|row| row["run"] == id);
        let packed =
            own.filter_map(|row| Some((row["step"].parse().ok()?, row[metric].parse().ok()?)));
        let shown = sandbox.json(&["logs", "show", id]);
        let lines = shown["progress"].as_array().unwrap().iter();
        let logged = Vec::from_iter(
            lines.filter_map(|line| line["step"].as_u64().zip(line[metric].as_f64())),
        );
        assert!(!logged.is_empty() && packed.eq(logged), "{id}");
    }
    let random =
        sandbox.json(&["eval", "one", "--against=random"])["against"]["return_mean"].clone();
    assert!(sandbox.read("page/table.csv").contains(&format!("Pendulum-v1,random,{random},")));

    let elsewhere = Sandbox::new();
    sandbox.exits(0, &["report", "one", "-o", "other.html"]);
    let ids = |page| {
        let all = everything(&sandbox, page);
        Vec::from_iter(
            all.split_whitespace().filter(|word| word.starts_with("repeat-")).map(String::from),
        )
    };
    assert!(!ids("page.html").contains(&ids("other.html")[0]));
    let script = format!(
        "set -e; rlkit() {{ '{}' \"$@\"; }}\n{}",
        rlkit(),
        sandbox.read("page/commands.sh")
    );
    let mut shell = Command::new("sh");
    let repeated = shell
        .args(["-c", &script])
        .env_remove("RLKIT_RUNS_DIR")
        .current_dir(elsewhere.path(""))
        .output()
        .unwrap();
    assert!(repeated.status.success(), "{script}\n{}", stderr(&repeated));
    elsewhere.exits(0, &["plot", "unpack", "repeated.html"]);
    assert_eq!(elsewhere.read("repeated/table.csv"), sandbox.read("page/table.csv"));
}

#[test]
fn a_searchs_page_has_its_trials_and_a_command_that_draws_them_again() {
    let sandbox = Sandbox::new();
    let found = sandbox.json(
        &[&["tune", "--id=s", "--env=CartPole-v1", "--trials=3", "--seeds=1"], &SMALL[..]].concat(),
    );
    sandbox.exits(0, &["report", "s", "-o", "page.html"]);
    sandbox.exits(0, &["plot", "unpack", "page.html"]);
    let trials = sandbox.read("page/trials.csv");
    let cell = |row: usize, key: &str| {
        let column =
            trials.lines().next().unwrap().split(',').position(|name| name == key).unwrap();
        trials.lines().nth(row + 1).unwrap().split(',').nth(column).unwrap().parse::<f64>().ok()
    };
    assert_eq!(cell(2, "eval/return_mean"), found["trials"][2]["value"].as_f64());
    assert_eq!(
        [cell(0, "ppo.lr"), cell(2, "ppo.lr")],
        [Some(6e-4), found["trials"][2]["overrides"]["ppo.lr"].as_f64()]
    );
    let commands = sandbox.read("page/commands.sh");
    let words = shlex::split(commands.lines().find(|line| line.starts_with("rlkit tune")).unwrap())
        .unwrap();
    assert_eq!(
        sandbox.json(&Vec::from_iter(words[1..].iter().map(String::as_str)))["trials"],
        found["trials"]
    );
}

#[test]
fn a_page_has_no_secret_and_nothing_of_this_machine() {
    let sandbox = Sandbox::new();
    let source = "import gymnasium\ndef make(**_):\n    return gymnasium.make('CartPole-v1')  # unpublished\n";
    let env = format!("--env={}:make", sandbox.write("deep/plant.py", source).display());
    let private = [
        "env.kwargs.password=hunter2222",
        "env.kwargs.who=somebody-in-particular",
        "workers.envs=1",
        "steps=256",
    ];
    let vary = "env.kwargs.url=redis://bob:first-secret@db,redis://bob:other-secret@db";
    let common = [&[&*env, "--seeds=1"], &SMALL[1..], &private].concat();
    sandbox.json(&[&["sweep", "--id=s", "--vary", vary], &common[..]].concat());
    sandbox.json(
        &[&["tune", "--id=t", "--trials=2", "--only", "--search", vary], &common[..]].concat(),
    );
    sandbox.json(
        &[&["train", "--id=plain", &*env, "workers.envs=1", "steps=256"], &SMALL[1..]].concat(),
    );
    let script = "log = open('runs/own/log.yaml').read().split('\\n')\n\
        log[6] = 'command: [/opt/bin/python, /srv/train.py, -p, innocent, --lr=0.5, --note, confidential]'\n\
        open('runs/own/log.yaml', 'w').write('\\n'.join(log))";
    finished(&sandbox, "own", json!({"lr": 0.5, "note": "confidential and long"}), &[1.0, 2.0]);
    sandbox.python(&["-c", script]);
    sandbox.exits(
        0,
        &[
            "report",
            "s",
            "t",
            "own",
            "plain",
            "--against=random",
            "--metric=return",
            "-o",
            "page.html",
        ],
    );
    let all = everything(&sandbox, "page.html");
    let folder = sandbox.path("").display().to_string();
    for text in [
        "hunter2",
        "-secret",
        "somebody",
        "unpublished",
        "innocent",
        "confidential",
        "/srv",
        "deep",
        &folder,
    ] {
        assert!(!all.contains(text), "{text}");
    }
    assert!(
        all.contains("python train.py -p '<left out>' --lr=0.5 --note '<left out>'")
            && all.contains("plant.py:make")
    );
    // A command that lacks such text trains on nothing else in its place.
    let command =
        all.lines().rfind(|line| line.starts_with("rlkit train") && line.contains("who")).unwrap();
    assert!(command.contains(r#"who: "<redacted>""#), "{command}");
    for study in ["s", "t"] {
        assert!(!sandbox.json(&["logs", "show", study]).to_string().contains("-secret"));
    }
}

#[test]
fn a_page_of_long_runs_stays_small_and_its_table_is_of_the_whole_logs() {
    let sandbox = Sandbox::new();
    let ids = Vec::from_iter((0..100).map(|index| format!("r{index}")));
    for (index, id) in ids.iter().enumerate() {
        let mut log: Logger =
            builder(&sandbox, id).config(&json!({"kind": index})).start().unwrap();
        let names = ["return", "a", "b", "c", "d", "e", "f", "g", "h"];
        for step in 1..=1000 {
            let noise = |key: usize| ((step * 900 + index * 9 + key) as f64).sin();
            log.progress(step as u64, &Vec::from_iter(names.into_iter().zip((0..).map(noise))))
                .unwrap();
        }
        log.finished(1000).unwrap();
    }
    let ids = Vec::from_iter(ids.iter().map(String::as_str).chain(["--auc"]));
    let written = sandbox.json(&[&["report", "-o", "page.html"], &ids[..]].concat());
    assert_eq!(
        written["groups"],
        sandbox.json(&[&["logs", "compare"], &ids[..]].concat())["groups"]
    );
    let page = sandbox.read("page.html");
    assert!(
        page.len() < 5_000_000 && page.contains("up to 320 evenly spaced points"),
        "{}",
        page.len()
    );
    assert!(
        everything(&sandbox, "page.html").contains(&format!("\nr0,,1000,,{:?},", 900_000f64.sin()))
    );
}

#[test]
fn a_stored_page_opens_and_is_drawn_as_a_figure() {
    let (sandbox, page) = (Sandbox::new(), repository("tests/fixtures/report-format-1.html"));
    sandbox.exits(0, &["plot", "redraw", page.to_str().unwrap(), "--y=loss", "-o", "f.svg"]);
    sandbox.exits(0, &["plot", "unpack", "f.svg"]);
    let expected = "run,seed,step,seconds,loss\na,0,1,,0.5\na,0,3,,0.25\nb,0,1,,1.0\nb,0,3,,0.5\n";
    assert_eq!(sandbox.read("f/data.csv"), expected);
    assert!(
        ["Maze", "Plain"]
            .iter()
            .all(|name| sandbox.read("f.svg").contains(&format!("<title>{name}<")))
    );
    let whole = std::fs::read(page).unwrap();
    sandbox.write("cut.html", &whole[..whole.len() - 100]);
    assert!(sandbox.refusal(&["plot", "unpack", "cut.html"]).contains("cut off"));
}
