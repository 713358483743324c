//! A few rounds of real training, stopped and resumed, in a temporary folder.

use std::path::Path;

use super::{Check, Family, Subject, relative_error};
use crate::config::presets;
use crate::nn::reference::widened;
use crate::run::checkpoint::{Checkpoints, Which};
use crate::terminal::grouped;
use crate::{Config, Error, Result, Summary, Trainer};

/// PPO's rounds before the stop, and again after it.
const ROUNDS: u64 = 2;
/// The same for the steps of an off-policy algorithm, which learns after the first `WARMUP` of them.
const STEPS: u64 = 512;
const WARMUP: u64 = 256;

/// The weights of one run when it stopped, when it had been resumed, and without the stop.
struct Runs {
    stopped: Vec<f32>,
    resumed: Result<Vec<f32>>,
    unbroken: Vec<f32>,
    steps_per_second: f64,
}

pub(super) fn checks(subject: Subject) -> Vec<Check> {
    let Runs { stopped, resumed, unbroken, steps_per_second } = match train(subject) {
        Ok(runs) => runs,
        Err(error) => return vec![subject.check("train", Err(error.to_string()))],
    };
    let learnt = match stopped == unbroken {
        true => Err("the weights do not change".into()),
        false => Ok(format!("{} steps/s", grouped(steps_per_second as u64))),
    };
    let same = resumed.map_err(|error| error.to_string()).and_then(|resumed| {
        if resumed == unbroken {
            return Ok("the same bits as an unbroken run".into());
        }
        let [missed, moved] =
            [&resumed, &stopped].map(|weights| relative_error(weights, &widened(&unbroken)));
        Err(format!("off an unbroken run by {:.1e} of its last rounds' change", missed / moved))
    });
    let steps_per_second = Some(steps_per_second);
    vec![
        Check { steps_per_second, ..subject.check("train", learnt) },
        subject.check("resume", same),
    ]
}

fn train(Subject { family, backend, device }: Subject) -> Result<Runs> {
    let runs = tempfile::tempdir().map_err(|error| Error::writing(&std::env::temp_dir(), error))?;
    let preset = match family {
        Family::Mlp => "pendulum",
        Family::Cnn => "catch",
        Family::Lstm => "recall",
        Family::Sac => "pendulum-sac",
        Family::Dqn => "cartpole-dqn",
    };
    let (_, text) = presets::find(preset).expect("it is built in");
    let config = Config::from_yaml(text)?;
    let mut keys = vec![
        format!("backend={}", backend.name()),
        format!("devices=[{device}]"),
        // A falling rate would depend on where the run ends.
        format!("{}.schedule=constant", config.algorithm.name()),
        "eval.episodes=0".into(),
        "log.curve=false".into(),
    ];
    keys.extend(config.learning().map(|_| format!("replay.warmup={WARMUP}")));
    keys.extend((family == Family::Sac).then(|| "model.critic.atoms=64".into()));
    keys.extend((family == Family::Dqn).then(|| "dqn.exploration=ladder".into()));
    let (config, round) = (config.with(&keys)?, config.workers.round() as u64);
    let half =
        if config.learning().is_some() { STEPS.next_multiple_of(round) } else { ROUNDS * round };
    let [half, whole] = [half, 2 * half].map(|steps| format!("steps={steps}"));
    let run = |trainer: Trainer| trainer.runs_dir(runs.path()).quiet(true).signals(false).run();

    let first = run(Trainer::new(config.with(&[half])?))?;
    let stopped = weights(&first.dir)?;
    let resumed = run(Trainer::resume(first.dir, &[&whole])).and_then(|run| weights(&run.dir));
    // Last, so that its speed is that of a device that has warmed up.
    let Summary { dir, steps, seconds, .. } = run(Trainer::new(config.with(&[whole])?))?;
    Ok(Runs {
        stopped,
        resumed,
        unbroken: weights(&dir)?,
        steps_per_second: steps as f64 / seconds,
    })
}

fn weights(run: &Path) -> Result<Vec<f32>> {
    Ok(Checkpoints::of(run).load(Which::Last)?.policy.weights)
}
