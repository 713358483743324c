//! What a run may take from an earlier one, and what may change on the way.

use std::path::{Path, PathBuf};

use serde_json::{Map, Value};

use super::plan::Plan;
use super::round::total_steps;
use crate::backend::Policy;
use crate::config::yaml::flow;
use crate::config::{Config, Difference, Draft};
use crate::eval::check_fit;
use crate::run::checkpoint::Checkpoint;
use crate::run::checkpoints::{self, Checkpoints, Which};
use crate::run::{self, Log, Run};
use crate::{Error, Result};

/// The keys, and sections, that leave a saved state meaning what it meant.
const CHANGEABLE: [&str; 8] =
    ["steps", "backend", "devices", "env.timeout", "ppo.", "eval.", "checkpoint.", "log.curve"];

/// A run's config as of its last resume, before any overrides.
pub(crate) fn logged_config(summary: &run::Summary) -> Result<Draft> {
    let source = summary.run.log.display().to_string();
    if summary.header.config.pointer("/env/id").is_none() || summary.header.format == 0 {
        return Err(Error::input(format!("{source} is not the log of `rlkit train`")));
    }
    let mut draft = Draft::from_json(&summary.header.config, &source)?;
    draft.origin.folders = environment_folders(&summary.run);
    Ok(draft)
}

/// Where `run` looked for its environment's files.
pub(crate) fn environment_folders(run: &Run) -> Vec<PathBuf> {
    let folders = run
        .first_header()
        .ok()
        .and_then(|header| header.code.pointer("/environment/folders").cloned());
    folders.and_then(|folders| serde_json::from_value(folders).ok()).unwrap_or_default()
}

fn describe(Difference { key, before, after }: &Difference) -> String {
    format!("`{key}` from {} to {}", flow(before), flow(after))
}

/// The changes that a resume from `step` makes, if all of them can apply.
pub(super) fn changes(logged: &Config, wanted: &Config, step: u64) -> Result<Map<String, Value>> {
    let differences = logged.differences(wanted);
    if let Some(fixed) =
        differences.iter().find(|d| !CHANGEABLE.iter().any(|key| d.key.starts_with(key)))
    {
        let problem = format!("a resumed run cannot change {}", describe(fixed));
        return Err(wanted
            .refuse(&[&fixed.key], problem)
            .hint("start a new run with --rerun, or fine-tune with init_from=RUN"));
    }
    if total_steps(wanted) < step {
        return Err(wanted.refuse(
            &["steps"],
            format!("`steps` is {}, but the run is at step {step} already", wanted.steps),
        ));
    }
    Ok(differences.into_iter().map(|difference| (difference.key, difference.after)).collect())
}

/// Refuses to take `--id` for a run that is not the one asked for. What resumes have changed on
/// purpose since then does not count.
pub(super) fn check_same(summary: &run::Summary, asked: &Config) -> Result<()> {
    let current = logged_config(summary)?.resolve(&[""; 0])?;
    let original =
        Draft::from_json(&summary.run.first_header()?.config, "the log")?.resolve(&[""; 0])?;
    let differences = current.differences(asked);
    if differences.is_empty() || original.differences(asked).is_empty() {
        return Ok(());
    }
    let (id, listed) = (&summary.header.id, differences.iter().map(describe).collect::<Vec<_>>());
    let problem =
        format!("run {id} exists with another config; this one would change {}", listed.join(", "));
    Err(Error::input(problem).hint("choose another --id, or change that run with --resume"))
}

/// A warning, if the environment's code is not what `run` was trained on.
pub(crate) fn code_change(run: &Run, now: Option<&Value>) -> Option<String> {
    let (now, summary) = (now?.get("hash")?, Log::read(run).ok()?.summary);
    let changed = summary.environment_hashes().any(|hash| hash != now);
    changed.then(|| format!("the environment's code has changed since run {0} began; `rlkit logs show {0} --code` has it as it was", summary.header.id))
}

/// Whether `code` differs from the environment's code that `run` logged last.
pub(super) fn is_new_code(run: &Run, code: &Value) -> bool {
    Log::read(run).is_ok_and(|log| {
        log.summary.environment_hashes().last().is_some_and(|hash| code["hash"] != hash)
    })
}

/// The policy that a fine-tuning run starts from.
pub(super) struct Parent {
    pub id: String,
    pub step: u64,
    pub policy: Policy,
}

/// The last policy of the run that `name` stands for, or that checkpoint file, if it fits the plan.
pub(super) fn parent(runs_dir: &Path, name: &Path, plan: &Plan) -> Result<Parent> {
    let load = || {
        let (run, Checkpoint { label, config, policy, .. }) =
            checkpoints::find(runs_dir, name, Which::Last)?;
        check_fit(&policy.architecture.spec, &plan.architecture.spec)?;
        let shapes = |d: &Difference| {
            d.key.starts_with("model.")
                || ["env.context", "normalize.observations"].contains(&&*d.key)
        };
        if let Some(difference) = config.differences(&plan.config).into_iter().find(shapes) {
            return Err(Error::input(format!(
                "fine-tuning cannot change {}",
                describe(&difference)
            )));
        }
        let id = run.first_header().map_or_else(|_| name.display().to_string(), |header| header.id);
        Ok(Parent { id, step: label.step, policy })
    };
    load().map_err(|error| plan.config.locate(&["init_from"], error.at("`init_from`")))
}

/// The parent of a new run, if it has one. A rerun starts from what the `earlier` run started from,
/// whatever has become of its parent since.
pub(super) fn parent_of_new(
    runs_dir: &Path,
    plan: &Plan,
    earlier: Option<&Run>,
) -> Result<Option<Parent>> {
    let Some(name) = &plan.config.init_from else { return Ok(None) };
    if let Some(run) = earlier
        && let header = run.first_header()?
        && header.config["init_from"] == **name
    {
        let policy = parent(runs_dir, &Checkpoints::of(run.dir()).path(0), plan)?.policy;
        let step = header.code["parent"]["step"].as_u64().unwrap_or_default();
        return Ok(Some(Parent { id: header.parent.unwrap_or_default(), step, policy }));
    }
    parent(runs_dir, Path::new(name), plan).map(Some)
}
