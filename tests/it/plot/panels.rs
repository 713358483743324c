//! Several metrics and environments in one figure, and reference lines.

use serde_json::{Value, json};

use crate::logs::builder;
use crate::sandbox::Sandbox;

fn spec(sandbox: &Sandbox, arguments: &[&str]) -> Value {
    sandbox.exits(0, &[&["plot", "curve", "-o", "f.png"], arguments].concat());
    sandbox.exits(0, &["plot", "unpack", "f.png"]);
    serde_json::from_str(&sandbox.read("f/plot.json")).unwrap()
}

#[test]
fn each_metric_on_each_environment_has_a_panel_and_is_redrawn_pixel_for_pixel() {
    let sandbox = Sandbox::new();
    for (id, sign) in [("Up", 1.0), ("Down", -1.0)] {
        let mut log = builder(&sandbox, id).config(&json!({"env_id": id})).start().unwrap();
        for step in 0..=2 {
            log.progress(step, &[("return", sign * step as f64)]).unwrap();
        }
        [0, 2]
            .iter()
            .for_each(|&step| log.figures("eval", step, &[("cost", -sign * step as f64)]).unwrap());
        log.finished(2).unwrap();
    }
    let spec =
        spec(&sandbox, &["Up", "Down", "--y=return", "--y=eval/cost", "--against", "half=1"]);
    assert_eq!(
        spec["references"],
        json!([{"label": "half", "value": 1.0, "y": "return", "environment": null}])
    );
    assert!(
        sandbox
            .read("f/data.csv")
            .starts_with("run,seed,step,seconds,return,eval/cost\nUp,,0,,0.0,0.0\nUp,,1,,1.0,\n")
    );
    let picture = image::open(sandbox.path("f.png")).unwrap().into_rgb8();
    let blue = |x: u32, top: u32| {
        (top..top + 560).find(|&y| matches!(picture[(x, y)].0, [..40, 100..140, 160..200])).unwrap()
    };
    let rises = |(left, top): (u32, u32)| blue(left + 700, top) < blue(left + 250, top);
    assert_eq!([(0, 0), (800, 0), (0, 630), (800, 630)].map(rises), [true, false, false, true]);
    // In the first panel the return goes from 0 to 2, so the line at 1 is halfway up.
    let dashes = |y: &u32| {
        (200..750).filter(|&x| matches!(picture[(x, *y)].0, [70..130, 70..130, 70..130])).count()
    };
    let level = (60..480).max_by_key(dashes).unwrap();
    assert!(dashes(&level) > 200 && level.abs_diff(blue(452, 0)) < 8, "{level} {}", blue(452, 0));

    sandbox.exits(0, &["plot", "redraw", "f.png", "-o", "again.png"]);
    assert!(image::open(sandbox.path("again.png")).unwrap().into_rgb8() == picture);
    assert!(
        sandbox
            .refusal(&["plot", "redraw", "f.png", "--y=loss", "-o", "g.png"])
            .contains("holds only")
    );
    assert!(
        sandbox
            .refusal(&["plot", "curve", "Up", "--y=return", "--y=cots", "-o", "g.png"])
            .contains("`cots`")
    );
}

#[test]
fn a_players_line_is_its_score_on_each_tasks_own_episodes() {
    let sandbox = Sandbox::new();
    let small =
        ["--env=Pendulum-v1", "steps=4096", "model.hidden=8", "eval.episodes=2", "log.curve=false"];
    sandbox.json(
        &[&["sweep", "--id=s", "--seeds=2", "--vary=env.kwargs.g=2,10"], &small[..]].concat(),
    );
    let random = |id| {
        sandbox.json(&["eval", id, "--against=random"])["against"]["return_mean"].as_f64().unwrap()
    };
    let references = spec(&sandbox, &["s", "--against=random"])["references"].clone();
    for (index, (g, ids)) in [(2, ["s-0", "s-1"]), (10, ["s-2", "s-3"])].into_iter().enumerate() {
        assert_eq!(references[index]["label"], format!("random, env.kwargs.g={g}"));
        assert_eq!(references[index]["value"], (random(ids[0]) + random(ids[1])) / 2.0);
    }
    let refusal =
        sandbox.refusal(&["plot", "curve", "s-0", "--y=kl", "--against=random", "-o", "g.png"]);
    assert!(refusal.contains("no score in `kl`"), "{refusal}");
}
