//! What an earlier run's log says that it was trained with.

use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::config::{Config, Draft};
use crate::data::{self, Data};
use crate::env::{Source, vec_env};
use crate::eval::try_environment;
use crate::math::random::{Purpose, environment_seeds};
use crate::policy::Traced;
use crate::run::checkpoint::{Checkpoints, Which};
use crate::run::log::Header;
use crate::run::{self, Log, Run, code};
use crate::terminal::note;
use crate::{Error, Result, secret, tracing};

/// A run's config as of its last resume, before any overrides.
pub(crate) fn logged_config(overview: &run::Overview) -> Result<Draft> {
    let source = overview.run.log.display().to_string();
    if !overview.is_of_training() {
        return Err(Error::input(format!("{source} is not the log of `rlkit train`")));
    }
    Draft::from_json(&overview.header.config, &source)
}

/// Has `config`'s environment look for its files where `run` did, and work where `run` did.
///
/// It stays in this folder if the project has been copied here, or if a changed setting is a path
/// from here.
pub(crate) fn find_environment(run: &Run, config: &mut Config) {
    let Ok(header) = run.first_header() else { return };
    let parts = ["environment", "eval_environment", "model", "data"].map(|part| &header.code[part]);
    let code = parts.into_iter().find(|code| !code.is_null()).unwrap_or(&Value::Null);
    let folders: Vec<PathBuf> = serde_json::from_value(code["folders"].clone()).unwrap_or_default();
    let run_folder =
        code["working_folder"].as_str().map(PathBuf::from).or(folders.first().cloned());
    let files = code["files"].as_object().into_iter().flatten().map(|(name, _)| name.as_str());
    let left_out = code["left_out"].as_array().into_iter().flatten().filter_map(Value::as_str);
    let (logged, mut named) = (secret::reveal(&header.config).to_string(), vec![]);
    let given = config.to_json();
    [&given["env"], &given["eval"]].into_iter().for_each(|section| texts(section, &mut named));
    named.retain(|text| !logged.contains(&Value::from(*text).to_string()));
    let is_file = |text: &&str| is_here(text.rsplit_once(':').map_or(text, |(file, _)| file));
    let stays = files.chain(left_out).any(is_here) || named.iter().any(is_file);
    let is_other = |run_folder: &PathBuf| {
        run_folder.is_dir() && Path::new(".").canonicalize().ok().as_ref() != Some(run_folder)
    };
    config.origin.working_folder = run_folder.filter(|run_folder| !stays && is_other(run_folder));
    let of_data: Vec<PathBuf> =
        serde_json::from_value(header.code["data"]["folders"].clone()).unwrap_or_default();
    config.origin.folders = [folders, of_data].concat();
}

fn is_here(name: &str) -> bool {
    Path::new(name).is_relative() && Path::new(name).exists()
}

fn texts<'a>(value: &'a Value, found: &mut Vec<&'a str>) {
    match value {
        Value::String(text) => found.push(text),
        Value::Array(items) => items.iter().for_each(|item| texts(item, found)),
        Value::Object(entries) => entries.values().for_each(|item| texts(item, found)),
        _ => {}
    }
}

/// A warning, if the environment's code is not what `run` was trained on.
pub(crate) fn code_change(run: &Run, now: Option<&Value>) -> Option<String> {
    code_warning(now?, &Log::read(run).ok()?)
}

pub(super) fn code_warning(now: &Value, Log { overview, .. }: &Log) -> Option<String> {
    let is_other = |hash: &str| now.get("hash").is_some() && !code::is_same(hash, now);
    overview.environment_hashes().any(is_other).then(|| code_has_changed(&overview.header.id))
}

/// The same without starting the environment, if Python has sent it: a notebook's cell is soon
/// edited and run again.
pub(super) fn sent_code_warning(overview: &run::Overview, config: &Config) -> Option<String> {
    let now = &crate::host::get()?.environments.get(&config.env.id)?["digest"];
    let header = overview.run.first_header().ok()?;
    (header.code["environment"].get("digest")? != now).then(|| code_has_changed(&header.id))
}

/// Whether the environments of `config` have other code now than `run` last trained on. It starts
/// them to find out, unless the run has no code of the user's.
pub(crate) fn has_other_code(run: &Run, mut config: Config) -> Result<bool> {
    let Some(Log { overview, .. }) = Log::read(run).ok().filter(|log| log.overview.steps > 0)
    else {
        return Ok(false);
    };
    let logged = &overview.header.code;
    // How a sent environment's digest was made is known only beside a `text_hash`.
    let is_known = |code: &Value| code["digest"].is_null() || !code["text_hash"].is_null();
    let hashes = Vec::from_iter(overview.environment_hashes());
    let trained = hashes.last().copied().filter(|_| is_known(&logged["environment"]));
    // Only its first code is logged, so it counts only until a resume brings any other.
    let is_first = hashes.len() < 2 && !overview.changes.contains_key("eval.env");
    let evaluated = Some(&logged["eval_environment"]).filter(|code| is_first && is_known(code));
    let evaluated = evaluated.and_then(|code| code["hash"].as_str());
    let differs =
        |hash: &str, now: Option<&Value>| now.is_some_and(|now| !code::is_same(hash, now));

    find_environment(run, &mut config);
    let mut source = Source::default();
    source.quiet = true;
    if let Some(hash) = evaluated.filter(|hash| !code::is_empty(hash)) {
        try_environment(&mut config, &source)?;
        if differs(hash, config.origin.evaluation_code.as_deref()) {
            return Ok(true);
        }
    }
    let Some(hash) = trained.filter(|hash| !code::is_empty(hash)) else { return Ok(false) };
    // The first worker's own, since what has been imported by their first reset may depend on them.
    let seeds = environment_seeds(config.seed, 0, Purpose::Environments, config.workers.envs);
    let processes = config.workers.processes;
    let request = vec_env::Request { processes, ..vec_env::Request::new(&config, &seeds) };
    Ok(differs(hash, source.open(&request)?.code().as_ref()))
}

fn code_has_changed(id: &str) -> String {
    format!(
        "the environment's code has changed since run {id} began; \
         `rlkit logs show {id} --code` has it as it was"
    )
}

/// A warning, if `data` is not what `run` learnt from.
pub(super) fn data_change(run: &Run, data: &Data) -> Option<String> {
    let Header { id, code, .. } = run.first_header().ok()?;
    let key = if code["data"]["hash"].is_null() { "sha256" } else { "hash" };
    (code["data"].get(key)? != &data.code[key])
        .then(|| format!("`data.source` is not what it was when run {id} began"))
}

/// Whether `config`'s file or controller is another now than `run` began with.
pub(crate) fn has_other_data(run: &Run, mut config: Config) -> bool {
    find_environment(run, &mut config);
    run.first_header().is_ok_and(|header| data::has_changed(&config, &header.code["data"]))
}

/// What to say, if the code that has been traced is not what `run` was trained with.
pub(super) fn model_change(run: &Run, now: &Value) -> Option<String> {
    let Header { id, code, .. } = run.first_header().ok()?;
    (!code::is_same(code["model"]["hash"].as_str()?, now)).then(|| {
        format!("the code of the module or the loss has changed since run {id} began; `rlkit logs show {id} --code` has it as it was")
    })
}

/// The same by tracing `config`'s code, if `run` has any. Where that cannot be done, as without PyTorch
/// or the file, the graph in its checkpoint is all that there is to go by.
pub(super) fn other_model(run: &Run, mut config: Config, source: &Source) -> Option<String> {
    run.first_header().ok()?.code.get("model")?;
    let model = Checkpoints::of(run.dir()).load(Which::Last).ok()?.policy.model;
    find_environment(run, &mut config);
    config.origin.layout = Some(model.spec.layout().into());
    let inherited = config.init_from.iter().flat_map(|_| model.traced.modules.clone());
    match tracing::complete(
        &config,
        source,
        Traced { modules: inherited.collect(), ..Traced::default() },
    ) {
        Ok(traced) => model_change(run, &traced.code?),
        Err(error) => {
            let why = error.to_string();
            note(format_args!(
                "going on with the graph in the checkpoint: {}",
                why.lines().next()?
            ));
            None
        }
    }
}
