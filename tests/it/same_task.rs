//! Every worker and every evaluation plays the task that was trained.

use std::collections::HashSet;

use serde_json::Value;

use crate::curriculum::DQN;
use crate::gymnasium::{check_dataset, project, small};
use crate::randomness::assert_repeats_and_resumes;

const SEEDS: [&str; 3] = ["seed=0", "seed=1", "seed=2"];
const VECTOR: &str = "env.vector=true";

#[track_caller]
fn assert_returns(evaluation: &Value, expected: f64) {
    let found = evaluation["return_mean"].as_f64().unwrap();
    assert!((found - expected).abs() < 1e-9, "not {expected}: {evaluation}");
}

#[test]
fn a_table_that_is_drawn_at_import_is_learnt() {
    for seed in SEEDS {
        let sandbox = project();
        let run = sandbox.json(&["train", "--env=by_default.py:DrawnAtImport", "steps=1e5", seed]);
        assert_returns(&run["evaluation"], 10.0);
        assert_returns(&sandbox.json(&["eval", "latest", "--seed=77"]), 10.0);
    }
}

/// Each copy writes down what was drawn as modules were imported, and then what is drawn for it.
const DRAWING: &str = "import random, numpy as np, as_written
NUMPY, PYTHON = np.random.default_rng(), random.Random()
TABLE = [np.random.random(), random.random(), NUMPY.random(), PYTHON.random()]
class Drawing(as_written.Cue):
    def __init__(self):
        import late
        own = [np.random.random(), random.random(), NUMPY.random(), PYTHON.random()]
        with open('imported', 'a') as file:
            file.write(f'{TABLE + late.TABLE}\\n')
        with open('own', 'a') as file:
            file.write(''.join(f'{number}\\n' for number in [*own, late.NUMPY.random()]))
";

#[test]
fn imports_draw_the_same_everywhere_and_constructors_do_not() {
    let sandbox = project();
    sandbox.write("drawing.py", DRAWING);
    sandbox.write("late.py", DRAWING.split("class").next().unwrap());
    let different = |file| sandbox.read(file).lines().collect::<HashSet<_>>().len();
    sandbox.json(&small("run", &["env.id=drawing.py:Drawing", "eval.episodes=2"]));
    sandbox.json(&["eval", "run", "--seed=5"]);
    assert_eq!([different("imported"), different("own")], [1, (4 + 2 + 2) * 5]);
    sandbox.json(&["train", "--resume=run", "steps=320", "workers.processes=2"]);
    assert_eq!(different("imported"), 1);
    sandbox.json(&small("other", &["env.id=drawing.py:Drawing", "seed=1"]));
    assert_eq!(different("imported"), 2);
}

#[test]
fn a_seed_that_a_module_sets_holds_for_its_constructors() {
    let source = "import random, numpy as np, as_written
np.random.seed(3), random.seed(4)
class Seeded(as_written.Cue):
    def __init__(self):
        assert np.random.random() == np.random.RandomState(3).random()
        assert random.random() == random.Random(4).random()";
    let sandbox = project();
    sandbox.write("seeded.py", source);
    let settings = ["env.id=seeded.py:Seeded", "workers.envs=1", "eval.episodes=1"];
    assert_eq!(sandbox.json(&small("run", &settings))["status"], "finished");
}

#[test]
fn a_curriculum_is_evaluated_at_the_level_that_it_has_reached() {
    for seed in SEEDS {
        let sandbox = project();
        let run = sandbox.json(&["train", "--env=by_default.py:GetsHarder", "steps=2e4", seed]);
        assert_returns(&run["evaluation"], 1.0);
        assert_returns(&sandbox.json(&["eval", "latest"]), 1.0);
    }
}

#[test]
fn each_evaluation_has_the_level_of_its_own_step_and_does_not_raise_it() {
    let sandbox = project();
    let climbing = ["env.id=changing.py:SavedClimbing", "env.kwargs.top=999", "workers.envs=1"];
    let every = ["steps=128", "eval={every: 64, episodes: 30}", "checkpoint.every=64"];
    sandbox.json(&small("run", &[&climbing[..], &every].concat()));
    // After 32 steps a copy is in its fourth episode. Each worker has had one more reset.
    let lines = sandbox.json(&["logs", "export", "run", "--event=eval"]);
    assert_returns(&lines[0], 5.0);
    assert_returns(&lines[1], 8.0);
    assert_returns(&sandbox.json(&["eval", "run", "--checkpoint=64"]), 5.0);
}

#[test]
fn a_level_is_taken_over_wherever_it_is_kept_unless_another_task_is_asked_for() {
    let ppo = ["--config=small.yaml"];
    for (algorithm, id) in [(&ppo[..], "Climbing"), (&DQN, "Climbing"), (&DQN, "SavedClimbing")] {
        let (sandbox, env) = (project(), format!("--env=changing.py:{id}"));
        let train = [&["train", &env], algorithm, &["steps=256", "eval.episodes=1"]].concat();
        assert_returns(&sandbox.json(&train)["evaluation"], 4.0);
        // The first copy is reset twice.
        assert_returns(&sandbox.json(&["eval", "latest", "env.kwargs.level=1"]), 3.0);
        assert_returns(&sandbox.json(&["eval", "latest", "eval.env.kwargs.level=0"]), 2.0);
    }
    for id in ["--env=batched.py:Levelled", "--env=batched.py:SavedLevelled"] {
        let sandbox = project();
        let run = sandbox.json(&small("run", &[id, VECTOR, "eval.episodes=1"]));
        assert_returns(&run["evaluation"], 5.0);
        assert_eq!(run["evaluation"]["episodes"], 1);
        sandbox.json(&["train", "--resume=run", "steps=320"]);
        let lines = sandbox.json(&["logs", "export", "run"]);
        assert_eq!(lines.as_array().unwrap().last().unwrap()["return"], 5.0, "{id}");
    }
}

#[test]
fn the_copies_of_gymnasiums_batches_keep_their_level_in_any_process() {
    for kwargs in [
        "env.kwargs={kind: Climbing}",
        "env.kwargs={kind: Climbing, context: spawn}",
        "env.kwargs={kind: SavedClimbing, context: fork}",
    ] {
        let sandbox = project();
        let settings = ["--env=scored.py:climbing", VECTOR, kwargs, "workers.count=1"];
        let run = sandbox.json(&small("run", &[&settings[..], &["eval.episodes=1"]].concat()));
        assert_returns(&run["evaluation"], 4.0);
        sandbox.json(&["train", "--resume=run", "steps=288", "eval.episodes=0"]);
        let lines = sandbox.json(&["logs", "export", "run"]);
        let last = lines.as_array().unwrap().last().unwrap()["return"].as_f64().unwrap();
        assert!((last - 4.0).abs() < 1e-9, "{kwargs}: {last}");
    }
}

#[test]
fn normalising_wrappers_are_frozen_at_trainings_statistics() {
    let both = "[NormalizeObservation, NormalizeReward]";
    let (around, inside) = (format!("env.wrappers={both}"), format!("env.kwargs.inside={both}"));
    let batch = "--env=scored.py:far";
    for settings in [
        &["--env=scored.py:Far", &around][..],
        &["--env=scored.py:Far", &around, "eval.env.kwargs.max_episode_steps=99"],
        &[batch, VECTOR, &around],
        &[batch, VECTOR, &inside],
        &[batch, VECTOR, &inside, "env.kwargs.context=fork"],
    ] {
        let sandbox = project();
        sandbox.json(&small("run", &[settings, &["steps=2048"]].concat()));
        sandbox.json(&["eval", "run", "--episodes=6", "--dataset=data.npz"]);
        // The numbers 0 to 10 have a mean of 5 and a variance of 10.
        let checks = "seen = data['observations'].reshape(6, 10)
assert (seen == seen[0]).all() and len(set(data['rewards'])) == 1
assert np.allclose(seen[0], (np.arange(10) - 5) / 10**0.5, atol=0.05), seen[0]
returns = 7 * np.cumsum(0.99 ** np.arange(10))
returns[-1] = 7
assert np.isclose(data['rewards'][0], 7 / returns.std(), rtol=0.1), data['rewards'][0]";
        check_dataset(&sandbox, checks);
    }
}

#[test]
fn normalising_wrappers_resume_bit_for_bit() {
    let wrapped = ["env.id=CartPole-v1", "env.wrappers=[NormalizeObservation, NormalizeReward]"];
    assert_repeats_and_resumes(&wrapped, ["steps=192", "steps=384"]);
}
