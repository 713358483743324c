//! `plot curve`, and `redraw` of its figures.

use std::fs;

use serde_json::{Value, json};

use super::{fixture, tool};
use crate::logs::builder;
use crate::sandbox::{Sandbox, stderr};

/// Runs `a0` to `a2` differ only by seed; `b` has another rate, and `c` another environment source.
fn with_runs() -> Sandbox {
    let sandbox = Sandbox::new();
    for (id, seed, lr, hash) in [
        ("a0", 0, 0.1, "1"),
        ("a1", 1, 0.1, "1"),
        ("a2", 2, 0.1, "1"),
        ("b", 0, 0.2, "1"),
        ("c", 3, 0.1, "2"),
    ] {
        let config = json!({"seed": seed, "lr": lr, "env": "/home/ada/maze.py:Maze"});
        let environment = json!({"hash": hash, "source": "unpublished"});
        let mut log =
            builder(&sandbox, id).config(&config).code("environment", environment).start().unwrap();
        for step in 1..=20 {
            let value = if step == 7 { f64::NAN } else { step as f64 * lr + f64::from(seed) / 3.0 };
            log.progress(step, &[("seconds", step as f64 / 8.0), ("return", value)]).unwrap();
        }
        log.figures("eval", 20, &[("return_mean", f64::from(seed))]).unwrap();
        log.finished(20).unwrap();
    }
    sandbox
}

fn pixels(sandbox: &Sandbox, name: &str) -> image::RgbImage {
    image::open(sandbox.path(name)).unwrap().into_rgb8()
}

#[test]
fn a_figure_is_redrawn_pixel_for_pixel_without_its_runs() {
    let sandbox = with_runs();
    let options = [
        "--smooth", "0.6", "--x", "seconds", "--band", "std", "--title", "λ <&>", "--size",
        "640x400",
    ];
    sandbox.exits(0, &[&["plot", "curve", "a0", "a1", "b", "-o", "a.png"], &options[..]].concat());
    sandbox.exits(0, &[&["plot", "curve", "a0", "a1", "b", "-o", "a.svg"], &options[..]].concat());
    fs::remove_dir_all(sandbox.path("runs")).unwrap();
    for source in ["a.png", "a.svg"] {
        sandbox.exits(0, &["plot", "redraw", source, "-o", "again.png"]);
        assert!(pixels(&sandbox, "again.png") == pixels(&sandbox, "a.png"));
    }
    for change in [["--smooth", "0"], ["--band", "ci95"], ["--label", "ours"], ["--x", "step"]] {
        sandbox
            .exits(0, &[&["plot", "redraw", "a.png", "-o", "changed.png"], &change[..]].concat());
        assert!(pixels(&sandbox, "changed.png") != pixels(&sandbox, "a.png"), "{change:?}");
    }
    let texts = "import xml.etree.ElementTree as E; print([t.text for t in E.parse('a.svg').iterfind('.//{*}title')])";
    let texts = sandbox.python(&["-c", texts]);
    for text in ["λ <&>", "lr=0.1 (2 seeds)", "'lr=0.2'", "one standard deviation"] {
        assert!(texts.contains(text), "{texts}");
    }
}

#[test]
fn a_training_runs_own_curve_is_redrawn_pixel_for_pixel() {
    let sandbox = Sandbox::new();
    sandbox.exits(0, &["train", "--config", "cartpole.yaml", "steps=8000", "--id", "a"]);
    fs::rename(sandbox.path("runs/a/curve.png"), sandbox.path("curve.png")).unwrap();
    fs::remove_dir_all(sandbox.path("runs")).unwrap();
    sandbox.exits(0, &["plot", "redraw", "curve.png", "-o", "again.png"]);
    assert!(pixels(&sandbox, "again.png") == pixels(&sandbox, "curve.png"));
    assert!(sandbox.json(&["plot", "show", "curve.png"])["data"][0]["bytes"].as_u64() > Some(100));
}

#[test]
fn the_payload_has_the_raw_data_and_nothing_private() {
    let sandbox = with_runs();
    sandbox.exits(
        0,
        &[
            "plot", "curve", "a0", "b", "a1", "c", "a2", "--smooth", "5", "-o", "f.png", "--size",
            "400x300",
        ],
    );
    sandbox.exits(0, &["plot", "unpack", "f.png"]);
    let (data, spec) = (sandbox.read("f/data.csv"), sandbox.read("f/plot.json"));
    assert!(
        data.starts_with("run,seed,step,seconds,return\na0,0,1,0.125,0.1\n")
            && data.lines().count() == 101
    );
    let host = sandbox.json(&["logs", "show", "b"])["host"].to_string();
    for private in ["/home/ada", "unpublished", "diff", &host, sandbox.path("").to_str().unwrap()] {
        assert!(!spec.contains(private), "{private}");
    }
    let spec: Value = serde_json::from_str(&spec).unwrap();
    let sizes: Vec<_> = spec["lines"]
        .as_array()
        .unwrap()
        .iter()
        .map(|line| line["runs"].as_array().unwrap().len())
        .collect();
    assert_eq!(sizes, [3, 1, 1]);
    assert_eq!(spec["lines"][1]["runs"][0]["rlkit"]["version"], env!("CARGO_PKG_VERSION"));
}

#[test]
fn a_rising_line_is_drawn_rising() {
    let sandbox = with_runs();
    sandbox.exits(0, &["plot", "curve", "b", "-o", "f.png", "--size", "800x500"]);
    let picture = pixels(&sandbox, "f.png");
    let height = |x| {
        (0..400).find(|&y| matches!(picture[(x, y)].0, [..40, 100..140, 160..200])).unwrap() as i32
    };
    let [left, middle, right] = [200, 450, 700].map(height);
    assert!(left - middle > 80 && (left - middle).abs_diff(middle - right) <= 2);
}

#[test]
fn equal_labels_merge_lines_or_runs() {
    let sandbox = with_runs();
    let lines = |arguments: &[&str]| {
        sandbox.exits(0, &[&["plot"], arguments, &["-o", "f.svg"]].concat());
        sandbox.exits(0, &["plot", "unpack", "f.svg"]);
        let spec: Value = serde_json::from_str(&sandbox.read("f/plot.json")).unwrap();
        let line = |line: &Value| {
            let ids =
                line["runs"].as_array().unwrap().iter().map(|run| run["id"].as_str().unwrap());
            format!("{}: {}", line["label"].as_str().unwrap(), Vec::from_iter(ids).join(" "))
        };
        Vec::from_iter(spec["lines"].as_array().unwrap().iter().map(line))
    };
    let (x, y) = ("--label=x", "--label=y");
    assert_eq!(lines(&["curve", "a0", "b", "a1", "c", x, y, x]), ["x: a0 a1 c", "y: b"]);
    assert_eq!(lines(&["curve", "a0", "b", "a1", "c", x, y, y, x]), ["x: a0 c", "y: b a1"]);
    assert_eq!(lines(&["redraw", "f.svg", y, y]), ["y: a0 c b a1"]);
}

#[test]
fn limits_cut_the_lines_at_the_axes_and_are_kept_for_redrawing() {
    let sandbox = with_runs();
    // `b` rises from 0.2 at step 1 to 4 at step 20.
    let limits = ["--x-limits", "..10", "--y-limits", "-1..1", "--size=800x500"];
    sandbox.exits(0, &[&["plot", "curve", "b", "-o", "f.png"], &limits[..]].concat());
    let picture = pixels(&sandbox, "f.png");
    let blue = picture
        .enumerate_pixels()
        .filter(|(_, y, pixel)| *y < 440 && matches!(pixel.0, [..40, 100..140, 160..200]));
    let (right, top) =
        blue.fold((0, u32::MAX), |(right, top), (x, y, _)| (right.max(x), top.min(y)));
    // It leaves through the top, at step 5: half way along.
    assert!((410..460).contains(&right) && (15..25).contains(&top), "{right} {top}");
    sandbox.exits(0, &["plot", "redraw", "f.png", "-o", "again.png"]);
    assert!(pixels(&sandbox, "again.png") == picture);
    for limits in ["1e9..", "..-1e9", "1e-9,2e-9", "-1e149..1e149"] {
        sandbox.exits(
            0,
            &["plot", "curve", "a0", "a1", "-o", "f.svg", "--xlim", limits, "--ylim", limits],
        );
    }
}

#[test]
fn a_pdf_looks_like_the_png_and_carries_the_same_data() {
    let sandbox = with_runs();
    let arguments =
        ["plot", "curve", "a0", "a1", "b", "--band=std", "--title=(λ) \\", "--size=800x500"];
    sandbox.exits(0, &[&arguments[..], &["-o", "f.pdf"]].concat());
    tool(&sandbox, "qpdf", &["--check", "f.pdf"]);
    tool(&sandbox, "pdftoppm", &["-png", "-r", "200", "-singlefile", "f.pdf", "poppler"]);
    fs::remove_dir_all(sandbox.path("runs")).unwrap();
    sandbox.exits(0, &["plot", "redraw", "f.pdf", "-o", "f.png"]);
    let [by_rlkit, by_poppler] = ["f.png", "poppler.png"].map(|name| pixels(&sandbox, name));
    assert_eq!(by_poppler.dimensions(), (800, 500));
    // In blocks, since the two smooth their edges in other ways.
    let [by_rlkit, by_poppler] =
        [by_rlkit, by_poppler].map(|picture| image::imageops::thumbnail(&picture, 50, 31));
    let worst = by_rlkit.iter().zip(by_poppler.iter()).map(|(a, b)| a.abs_diff(*b)).max();
    assert!(worst < Some(20), "{worst:?}");
}

#[test]
fn packing_warns_of_data_that_a_script_would_not_find_again() {
    let sandbox = with_runs();
    sandbox.exits(0, &["plot", "curve", "b", "-o", "paper/f.svg"]);
    let [outside, inside] = ["x.csv", "paper/y.csv"].map(|name| sandbox.write(name, "1"));
    for (data, warns) in [
        ("../x.csv", true),
        (outside.to_str().unwrap(), true),
        ("./y.csv", false),
        (inside.to_str().unwrap(), false),
    ] {
        let output = sandbox
            .command(&["plot", "pack", "f.svg", "--data", data])
            .current_dir(sandbox.path("paper"))
            .output()
            .unwrap();
        assert!(
            output.status.success() && stderr(&output).contains("cannot redraw") == warns,
            "{}",
            stderr(&output)
        );
    }
}

#[test]
fn odd_data_and_bad_options_get_a_figure_or_a_reason() {
    let sandbox = with_runs();
    let mut log = builder(&sandbox, "odd").start().unwrap();
    log.progress(1, &[("flat", 5.0), ("vast", f64::MAX), ("lost", f64::NAN), ("tiny", 1e-300)])
        .unwrap();
    log.progress(
        u64::MAX,
        &[("flat", 5.0), ("vast", -1e140), ("lost", f64::INFINITY), ("tiny", 0.0)],
    )
    .unwrap();
    for metric in ["flat", "vast", "lost", "tiny", "eval/return_mean"] {
        sandbox.exits(
            0,
            &[
                "plot", "curve", "odd", "a0", "a1", "--y", metric, "-o", "f.png", "--size",
                "200x200",
            ],
        );
    }
    let foreign = sandbox
        .exits(0, &["plot", "curve", "b", "--title", "中文", "-o", "f.png", "--size", "200x200"]);
    assert!(stderr(&foreign).contains("has no 中文"));
    for (options, cause) in [
        (&["--y", "retrun"][..], "did you mean `return`"),
        (&["--size", "99999x10"], "200 to 8000"),
        (&["--smooth", "-1"], "cannot smooth"),
        (&["--label", "a", "--label", "b"], "2 labels for 1 line"),
        (&["--y-limits", "5..5"], "must lie below"),
        (&["--x-limits", "0...5"], "expected LOW..HIGH"),
        (&["--x-limits", "7"], "expected LOW..HIGH"),
    ] {
        let refusal = sandbox.refusal(&[&["plot", "curve", "b", "-o", "g.png"], options].concat());
        assert!(refusal.contains(cause) && !sandbox.path("g.png").exists(), "{refusal}");
    }
}

#[test]
fn a_figure_of_format_1_still_opens() {
    let sandbox = Sandbox::new();
    sandbox.write("old.png", fixture("payload-format-1.png"));
    sandbox.exits(0, &["plot", "redraw", "old.png", "-o", "new.svg"]);
    sandbox.exits(0, &["plot", "unpack", "new.svg"]);
    assert!(sandbox.read("new/data.csv").ends_with("3fa9c2d1,3,300,1.6,-400.0\n"));
}
