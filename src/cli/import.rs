//! `rlkit import`: a run made of a Stable-Baselines3 model.

use std::path::PathBuf;
use std::process::ExitCode;

use clap::{ArgGroup, Args};
use serde_json::json;

use super::config::Choice;
use super::train::naming;
use super::{Global, output};
use crate::config::Difference;
use crate::import::{Imported, import};
use crate::terminal::{note, warn};
use crate::train::Options;
use crate::{Result, yaml};

#[derive(Args)]
#[command(
    group(ArgGroup::new("where").required(true).multiple(true).args(["config", "env"])),
    after_help = "Examples:\n  rlkit import ppo_hopper.zip --env Hopper-v5 --normalize vecnormalize.pkl\n  \
                  rlkit import dqn_pong.zip --config pong_wrappers.yaml env.context=4"
)]
pub(super) struct Arguments {
    /// What `model.save` wrote, for PPO, SAC, TD3 or DQN
    #[arg(value_name = "MODEL.zip")]
    model: PathBuf,
    #[command(flatten)]
    choice: Choice,
    /// What `VecNormalize.save` wrote
    #[arg(long, value_name = "FILE.pkl")]
    normalize: Option<PathBuf>,
    /// Name the run
    #[arg(long, value_name = "NAME")]
    id: Option<String>,
}

pub(super) fn run(
    Arguments { model, choice, normalize, id }: Arguments,
    global: &Global,
) -> Result<ExitCode> {
    let options = Options { runs_dir: global.runs_dir.clone(), id, ..Options::default() };
    let Imported { id, dir, algorithm, is_normalized, overruled } =
        import(&options, &model, normalize.as_deref(), choice.draft()?)?;
    for Difference { key, before, after } in overruled {
        let [written, kept] = [before, after].map(|value| yaml::flow(&value));
        warn(format_args!("`{key}` is {kept} in this model, and not {written}"));
    }
    let (algorithm, run) = (algorithm.name(), naming(&id, &global.runs_dir));
    if global.json {
        output::json(
            &json!({"id": id, "dir": dir.to_string_lossy(), "algorithm": algorithm, "normalized": is_normalized}),
        )?;
    } else {
        let sees = if is_normalized {
            "with its normaliser"
        } else {
            "which takes observations as they are"
        };
        output::line(format!("imported a policy of {algorithm}, {sees}, into {}", dir.display()))?;
    }
    note(format_args!("next: rlkit eval {run}"));
    Ok(ExitCode::SUCCESS)
}
