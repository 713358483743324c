//! Users' text stays text: on terminals, in commands to paste, and in logs that they add to.

use std::io::Write;
use std::process::Command;

use serde_json::{Value, json};

use crate::gymnasium::{self, project};
use crate::resume::{send, small, start};
use crate::sandbox::{Sandbox, rlkit, stderr, stdout};

const NASTY: &str = "a\x1b[2J\nforged\u{202e}b\u{9b}";

#[test]
fn no_command_lets_control_characters_reach_the_terminal() {
    let sandbox = project();
    let (name, key) =
        (format!("name={NASTY}"), Value::from(NASTY).to_string().replace('\u{9b}', "\\u009b"));
    let source = format!(
        "import environments\nclass Loud(environments.Walk):\n    def step(self, action):\n        \
         return *super().step(action)[:4], {{{key}: 1}}"
    );
    sandbox.write("loud.py", source);
    let info = format!("log.info={{{key}: last, {}: sum}}", key.replace("forged", "forged too"));
    let settings = ["env.id=loud.py:Loud", "eval.episodes=2", &name, &info];
    let configured =
        |command: [&'static str; 2]| [&command[..], &["--config=small.yaml"], &settings].concat();
    let unknown = format!("--{NASTY}").replace('\n', "");
    for arguments in [
        gymnasium::small("run", &settings),
        vec!["eval", "run"],
        vec!["eval", "run", "--json"],
        vec!["logs", "show", "run"],
        vec!["logs", "show", "run", "--json"],
        vec!["logs", "list"],
        vec!["logs", "export", "run"],
        vec!["logs", "compare", "run", "--metric=none"],
        configured(["env", "check"]),
        configured(["config", "show"]),
        vec!["train", &unknown],
    ] {
        let script = "import os, pty, sys; os.environ['RLKIT_PYTHON'] = sys.executable; pty.spawn(sys.argv[1:])";
        let shown = sandbox.python(&[&["-c", script, &rlkit()], &arguments[..]].concat());
        assert!(shown.contains("forged"), "{arguments:?}: {shown}");
        // In CSV a line break is quoted, and is a part of the format.
        let raw = ["a\x1b[2J", "\u{202e}", "\u{9b}", "\nforged"];
        let raw = &raw[..if arguments[1] == "export" { 3 } else { 4 }];
        assert!(!raw.iter().any(|text| shown.contains(text)), "{arguments:?}: {shown:?}");
    }
    assert_eq!(sandbox.json(&["eval", "run"])["info"], json!({NASTY: 1.0}));
    assert!(stdout(&sandbox.exits(0, &["logs", "export", "run"])).contains(NASTY));
    sandbox.write("shown.yaml", sandbox.exits(0, &configured(["config", "show"])).stdout);
    assert_eq!(sandbox.json(&["config", "show", "--config=shown.yaml"])["name"], NASTY);
}

#[test]
fn the_commands_that_rlkit_suggests_run_as_printed() {
    let sandbox = Sandbox::new();
    for folder in ["-r", "it's \u{202e}here\x1b"] {
        let flag = format!("--runs-dir={folder}");
        let said = stderr(&sandbox.exits(0, &small(&["steps=512", &flag])));
        let suggested = said.lines().find_map(|line| line.strip_prefix("next: rlkit")).unwrap();
        let mut shell = Command::new("sh");
        shell.args(["-c", &format!("\"$0\"{suggested}"), &rlkit()]).current_dir(sandbox.path(""));
        assert!(stdout(&shell.output().unwrap()).starts_with("step 512: return"), "{suggested}");
    }
}

fn append(sandbox: &Sandbox, text: &str) {
    let log = std::fs::File::options().append(true).open(sandbox.path("runs/a/log.yaml"));
    log.unwrap().write_all(text.as_bytes()).unwrap();
}

fn last_event_by_pyyaml(sandbox: &Sandbox) -> String {
    let script =
        "import yaml; print(yaml.safe_load(open('runs/a/log.yaml'))['events'][-1]['event'])";
    sandbox.python(&["-c", script]).trim().into()
}

#[test]
fn comments_that_are_added_to_a_log_stay_there() {
    let sandbox = Sandbox::new();
    sandbox.json(&small(&["steps=512", "--id", "a"]));
    let long = format!("# {}\n", "-".repeat(100)).repeat(500);
    let comments = ["# no line break", "\n  # indented\r\n\r\n\n", &long];
    for (rounds, comment) in (2..).zip(comments) {
        append(&sandbox, comment);
        for command in [&["logs", "show", "a"][..], &["logs", "list"]] {
            let output = sandbox.exits(0, command);
            assert!(stdout(&output).contains("finished") && output.stderr.is_empty());
        }
        let resumed =
            sandbox.exits(0, &["train", "--resume", "a", &format!("steps={}", 512 * rounds)]);
        assert!(!stderr(&resumed).contains("warning"), "{}", stderr(&resumed));
        assert!(sandbox.read("runs/a/log.yaml").contains(comment));
        assert_eq!(last_event_by_pyyaml(&sandbox), "finished");
    }

    append(&sandbox, "a note without its sign\n# and one with\n");
    sandbox.json(&["train", "--resume", "a", "steps=4096"]);
    assert!(sandbox.read("runs/a/log.yaml").contains("\n# and one with\n"));
    assert_eq!(last_event_by_pyyaml(&sandbox), "finished");
    let versions = sandbox.json(&["files", "versions", "runs/a/log.yaml"]);
    assert!(sandbox.read(versions[0]["path"].as_str().unwrap()).contains("without its sign"));
}

#[test]
fn a_live_log_may_be_added_to_and_saved_by_an_editor() {
    for replaced in [false, true] {
        let sandbox = project();
        sandbox.write("gate", "");
        let gated =
            ["train", "--config=small.yaml", "env.kwargs={fault: wait, at: 20}", "steps=1e9"];
        let mut command = sandbox.command(&gated);
        command.arg("checkpoint.seconds=0");
        let mut child = start(&sandbox, command, "a", "event: checkpoint");
        append(&sandbox, "# so far, so good");
        if replaced {
            let edited = sandbox.write("edited", sandbox.read("runs/a/log.yaml") + " indeed");
            std::fs::rename(edited, sandbox.path("runs/a/log.yaml")).unwrap();
        }
        send(&child, libc::SIGINT);
        std::fs::remove_file(sandbox.path("gate")).unwrap();
        assert_eq!(child.wait().unwrap().code(), Some(130));
        assert!(sandbox.read("runs/a/log.yaml").contains("# so far, so good\n- {event: "));
        assert_eq!(last_event_by_pyyaml(&sandbox), "interrupted");
        let versions = sandbox.json(&["files", "versions", "runs/a/log.yaml"]);
        let oldest = sandbox.read(versions[0]["path"].as_str().unwrap());
        assert_eq!(oldest.ends_with("indeed"), replaced);
    }
}
