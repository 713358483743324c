//! `rlkit watch`, in tmux and without a terminal.

use std::path::{Path, PathBuf};
use std::time::SystemTime;

use rlkit::Logger;
use serde_json::{Value, json};
use unicode_width::UnicodeWidthStr;

use crate::logs::builder;
use crate::sandbox::{Sandbox, stdout, wait_until};
use crate::tmux::{Terminal, has_line};

/// Its return rises in ten lines to `last`, and its loss is a hundredth of that.
fn start(sandbox: &Sandbox, id: &str, lr: f64, seed: u64, last: f64) -> Logger {
    let config = json!({"seed": seed, "lr": lr, "steps": 2000});
    let mut log = builder(sandbox, id).config(&config).start().unwrap();
    for line in 1..=10 {
        let value = last * line as f64 / 10.0;
        let figures = [("return", value), ("loss", value / 100.0), ("steps_per_second", 5.0)];
        log.progress(100 * line, &figures).unwrap();
    }
    log
}

/// `lr=0.1` has three seeds with a mean of 20, and `lr=0.2` one of 50 that is still running.
fn with_runs() -> (Sandbox, Logger) {
    let sandbox = Sandbox::new();
    for (seed, last) in [(0, 10.0), (1, 20.0), (2, 30.0)] {
        start(&sandbox, &format!("slow-{seed}"), 0.1, seed, last).finished(1000).unwrap();
    }
    let live = start(&sandbox, "fast-0", 0.2, 0, 50.0);
    (sandbox, live)
}

fn is_braille(c: char) -> bool {
    ('\u{2801}'..='\u{28ff}').contains(&c)
}

/// The frame fills the terminal, down to its help line.
fn fills(screen: &str, [columns, rows]: [u16; 2]) -> bool {
    let lines = Vec::from_iter(screen.lines());
    lines.len() == usize::from(rows)
        && lines[0].ends_with("finished")
        && lines[0].width() == usize::from(columns) - 1
        && has_line(
            lines[lines.len() - 1],
            "q quit m metric / filter s smooth ↑↓ select tab pane enter open r flip",
        )
}

#[test]
fn it_follows_runs_at_80x24_and_200x50_and_through_a_resize() {
    let (sandbox, mut live) = with_runs();
    let terminal = Terminal::new(&sandbox, [80, 24]);
    terminal.enter("$R watch");
    let screen = terminal.until(|screen| fills(screen, [80, 24]));
    // Student's interval is 4.303 x 10 / √3 to either side. 1,000 steps are left, at 5 a second.
    for line in [
        "━1 ~50 - 1 lr=0.2",
        "━2 20 -4.841 to 44.84 3 lr=0.1",
        "fast-0 running 50 1.00k 50% 5 3m20s",
    ] {
        assert!(has_line(&screen, line), "{line}\n{screen}");
    }
    assert!(screen.contains("1 running, 3 finished"), "{screen}");
    // The live run's memory is this process's, and so depends on the tests beside this one.
    let row = screen.lines().find(|line| line.contains("fast-0")).unwrap().trim_end();
    assert!(row.ends_with(" MB") || row.ends_with(" GB"), "{screen}");
    assert!(screen.contains("#1 differs in lr=0.2"), "{screen}");
    // The best curve rises from the bottom left to the top right.
    let dots = Vec::from_iter(screen.lines().filter_map(|line| line.chars().position(is_braille)));
    assert!(dots.len() > 8 && dots.is_sorted_by(|a, b| a > b) && dots[0] > 65, "{screen}");

    live.progress(1500, &[("return", 7.0)]).unwrap();
    live.event("warning", 1500, &json!({"message": "the policy has collapsed"})).unwrap();
    start(&sandbox, "new-0", 0.3, 0, 90.0).finished(1000).unwrap();
    for line in ["━1 90 - 1 lr=0.3", "━3 ~7 - 1 lr=0.2", "! fast-0: the policy has collapsed"] {
        terminal.shows(line);
    }

    for size in [[200, 50], [80, 24]] {
        // One that is too small for anything must do no harm.
        terminal.tmux(&["resize-window", "-x3", "-y2"]);
        terminal.until(|screen| screen.ends_with(" q\n"));
        terminal.tmux(&["resize-window", &format!("-x{}", size[0]), &format!("-y{}", size[1])]);
        let screen = terminal.until(|screen| fills(screen, size));
        assert_eq!(has_line(&screen, "lr 0.3 0.1, 0.2"), size[0] == 200, "{screen}");
    }
    drop(live);
    terminal.shows("fast-0 killed !");
    std::fs::remove_dir_all(sandbox.path("runs/new-0")).unwrap();
    terminal.shows("━1 20 -4.841");
}

#[test]
fn keys_choose_the_metric_filter_smooth_and_open_a_run() {
    let (sandbox, _live) = with_runs();
    let terminal = Terminal::new(&sandbox, [200, 50]);
    terminal.enter("$R watch");
    let dots = |screen: &str| String::from_iter(screen.chars().filter(|c| is_braille(*c)));
    let plain = dots(&terminal.until(|screen| fills(screen, [200, 50])));
    terminal.press(&["s"]);
    terminal.until(|screen| screen.contains("return (smoothed 0.6)") && dots(screen) != plain);
    // The ranking follows: Σ 0.6^k (50 - 5k) / Σ 0.6^k, for k from 0 to 9.
    terminal.shows("━1 ~42.80 - 1 lr=0.2");
    terminal.press(&["s", "s", "s"]);
    // A loss is the better the lower.
    terminal.press(&["m"]);
    terminal.shows("━1 0.2000 -0.04841 to 0.4484 3 lr=0.1");
    terminal.press(&["r"]);
    terminal.shows("━1 ~0.5000 - 1 lr=0.2");
    terminal.press(&["M", "/", "lr=1e-1 SEED=2", "Enter"]);
    terminal.until(|screen| has_line(screen, "━1 30 - 1 lr=0.1") && !screen.contains("slow-1"));
    terminal.press(&["Escape"]);
    terminal.shows("slow-1 finished");
    terminal.press(&["Tab", "Down", "Down", "Enter"]);
    for line in
        ["return of slow-1", "set seed=1, name=test, lr=0.1", "latest return=20, loss=0.2000"]
    {
        terminal.shows(line);
    }
    terminal.press(&["Escape"]);
    terminal.shows("▸━2 slow-1");
}

#[test]
fn the_terminal_is_given_back_however_it_ends() {
    let (sandbox, _live) = with_runs();
    let terminal = Terminal::new(&sandbox, [80, 24]);
    terminal.enter("stty -g >before");
    let watch = "sh -c 'echo $$ >pid; exec $R watch'";
    let signal = |name: &str| {
        let mut kill = std::process::Command::new("sh");
        kill.args(["-c", &format!("kill -{name} {}", sandbox.read("pid"))])
            .output()
            .unwrap()
            .status
            .success()
    };
    let assert_given_back = |case: usize, code: i32| {
        terminal.until(|screen| screen.trim_end().ends_with("shell>"));
        terminal.enter(&format!("echo case {case} $? $(stty -g | cmp - before && echo same)"));
        terminal.shows(&format!("case {case} {code} same"));
        assert_eq!(terminal.state("#{alternate_on} #{cursor_flag}"), "0 1");
    };
    let endings =
        [("q", 0), ("C-c", 130), ("C-\\", 131), ("TERM", 143), ("INT", 130), ("HUP", 129)];
    for (case, (ending, code)) in endings.into_iter().enumerate() {
        terminal.enter(watch);
        terminal.shows("fast-0 running");
        assert_eq!(terminal.state("#{alternate_on} #{cursor_flag}"), "1 0");
        if ending.chars().all(char::is_uppercase) {
            assert!(signal(ending))
        } else {
            terminal.press(&[ending])
        }
        assert_given_back(case, code);
    }
    terminal.enter(watch);
    terminal.shows("fast-0 running");
    terminal.press(&["C-z"]);
    assert_given_back(endings.len(), 128 + libc::SIGSTOP);
    terminal.enter("fg");
    terminal.until(|screen| fills(screen, [80, 24]));
    // As when a connection is lost.
    drop(terminal);
    let ps = || {
        std::process::Command::new("ps")
            .args(["-o", "stat=", "-p", sandbox.read("pid").trim()])
            .output()
    };
    wait_until("it has ended", || {
        matches!(stdout(&ps().unwrap()).trim().chars().next(), None | Some('Z'))
    });
}

#[test]
fn text_from_a_log_is_never_an_escape() {
    let sandbox = Sandbox::new();
    let evil = "\x1b]2;pwned\x07\u{9b}2J\u{202e}";
    for (id, value) in [("a", evil), ("b", "中文")] {
        let named = Logger::builder(value).runs_dir(sandbox.path("runs")).id(id);
        let mut log = named.config(&json!({evil: value, "env": evil})).start().unwrap();
        log.progress(1, &[(evil, 1.0)]).unwrap();
        log.event("warning", 1, &json!({"message": evil})).unwrap();
        log.failed(1, evil).unwrap();
    }
    std::fs::rename(sandbox.path("runs/a"), sandbox.path(&format!("runs/{evil}"))).unwrap();
    sandbox.write(&format!("runs/torn{evil}/log.yaml"), evil);
    let terminal = Terminal::new(&sandbox, [200, 50]);
    terminal.tmux(&["pipe-pane", &format!("cat >'{}'", sandbox.path("bytes").display())]);
    terminal.enter("$R watch; echo left $?");
    terminal.shows(r"\u{1b}]2;pwned\u{7}\u{9b}2J\u{202e}");
    terminal.press(&["Enter"]);
    terminal.shows(r"error \u{1b}]2;pwned");
    terminal.press(&["q"]);
    wait_until("it has left", || sandbox.read("bytes").contains("left 0"));
    assert_ne!(terminal.state("#{pane_title}"), "pwned");
    for printed in [sandbox.read("bytes"), stdout(&sandbox.exits(0, &["watch"]))] {
        assert!(
            !printed.contains(['\x07', '\u{9b}', '\u{202e}']) && !printed.contains("\x1b]"),
            "{printed:?}"
        );
    }
}

fn files(dir: &Path) -> Vec<(PathBuf, SystemTime)> {
    let inside =
        dir.read_dir().into_iter().flatten().flat_map(|entry| files(&entry.unwrap().path()));
    inside.chain([(dir.into(), dir.metadata().unwrap().modified().unwrap())]).collect()
}

#[test]
fn one_frame_of_a_sweep_and_a_search_ranks_as_compare_does_and_writes_nothing() {
    let sandbox = Sandbox::new();
    let small =
        ["--env=CartPole-v1", "steps=4096", "model.hidden=8", "eval.episodes=2", "log.curve=false"];
    sandbox.json(
        &[&["sweep", "--id=grid", "--seeds=2", "--vary=ppo.lr=1e-3,1e-2"], &small[..]].concat(),
    );
    sandbox.json(&[&["tune", "--id=hunt", "--trials=2", "--seeds=1"], &small[..]].concat());
    let before = files(&sandbox.path(""));
    let scores = |result: Value| {
        let groups = result["groups"].as_array().unwrap().iter();
        Vec::from_iter(groups.map(|group| ["name", "iqm", "ci_low"].map(|key| group[key].clone())))
    };
    for metric in ["--metric=return", "--metric=eval/return_mean"] {
        assert_eq!(
            scores(sandbox.json(&["watch", "grid", metric])),
            scores(sandbox.json(&["logs", "compare", "grid", metric]))
        );
    }
    let frame = stdout(&sandbox.exits(0, &["watch"]));
    for text in ["return on CartPole-v1", "hunt trial 0 (yours)", "hunt/trial-001", "ppo.lr=0.01"] {
        assert!(frame.contains(text), "{text}\n{frame}");
    }
    assert!(frame.lines().all(|line| line.width() <= 80) && !frame.contains('\x1b'), "{frame}");
    assert!(!stdout(&sandbox.exits(0, &["watch", "hunt", "--once"])).contains("grid"));
    assert!(
        sandbox.refusal(&["watch", "grid", "--metric=retrun"]).contains("did you mean `return`")
    );
    assert!(sandbox.refusal(&["watch", "nothing"]).contains("no run `nothing`"));
    assert!(stdout(&sandbox.exits(0, &["watch", "--runs-dir=none"])).contains("no run yet"));
    assert_eq!(files(&sandbox.path("")), before);
    sandbox.write("notes.yaml", "no log");
    assert!(sandbox.refusal(&["watch", "notes.yaml"]).contains("is not a run's log"));
}

#[test]
fn a_seed_that_has_just_begun_does_not_pull_its_group_down() {
    let (sandbox, _live) = with_runs();
    let _young = start(&sandbox, "slow-3", 0.1, 3, -1000.0);
    start(&sandbox, "slow-4", 0.1, 4, 1000.0).failed(1000, "no").unwrap();
    let group = &sandbox.json(&["watch"])["groups"][1];
    assert_eq!(
        [&group["iqm"], &group["counted"], &group["provisional"]],
        [&json!(20.0), &json!(3), &json!(false)]
    );
}
