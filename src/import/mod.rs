//! Making a run of a Stable-Baselines3 model. Its pickles are read as data, and never executed.

mod archive;
mod layers;
mod policies;
mod spaces;
mod statistics;

use std::io::Read;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use crate::config::{AlgorithmChoice, Config, Difference, Draft};
use crate::digest::sha256;
use crate::env::vec_env::Request;
use crate::nn::graph::{self, Graph, Network};
use crate::policy::{Model, OBSERVATION, Policy, RESULT, Traced, all_finite};
use crate::terminal::one_line;
use crate::train::{Options, adopt};
use crate::{Error, Result, tracing, yaml};
use archive::Archive;
use layers::{Converted, Converter};
use statistics::Statistics;

/// PyTorch's activations, and what `model.activation` calls them.
const ACTIVATIONS: [(&str, &str); 6] = [
    ("Tanh", "tanh"),
    ("ReLU", "relu"),
    ("LeakyReLU", "leaky_relu"),
    ("ELU", "elu"),
    ("SiLU", "silu"),
    ("GELU", "gelu"),
];
const MASKABLE: &str = "sb3_contrib.common.maskable.";
/// A run has to have room for its buffer, also if it is only ever evaluated.
const BUFFER_OF_PICTURES: usize = 50_000;

pub(crate) struct Imported {
    pub id: String,
    pub dir: PathBuf,
    pub algorithm: AlgorithmChoice,
    pub is_normalized: bool,
    /// The keys that were written with other values than the model has.
    pub overruled: Vec<Difference>,
}

fn read(path: &Path) -> Result<Vec<u8>> {
    let file = std::fs::File::open(path).map_err(|error| Error::reading(path, error))?;
    if file.metadata().is_ok_and(|known| known.len() > archive::MAX_BYTES) {
        return Err(archive::too_large().at(path.display()));
    }
    let mut bytes = vec![];
    file.take(archive::MAX_BYTES)
        .read_to_end(&mut bytes)
        .map_err(|error| Error::reading(path, error))?;
    Ok(bytes)
}

/// `draft` says which environment it is for, and `normalize` is its `VecNormalize`.
pub(crate) fn import(
    options: &Options,
    path: &Path,
    normalize: Option<&Path>,
    draft: Draft,
) -> Result<Imported> {
    let (bytes, cannot) = (read(path)?, |path: &Path, error: Error| {
        error.at(format_args!("cannot import {}", path.display()))
    });
    let in_model = |error| cannot(path, error);
    let archive = Archive::read(&bytes).map_err(in_model)?;
    let (kwargs, converted) = (&archive.data["policy_kwargs"], Converted::default());
    let pixel_std = if kwargs["normalize_images"] == false { 1.0 } else { 255.0 };
    let mut converter = Converter {
        tensors: &archive.tensors,
        parts: &[],
        pixel_factor: 1.0 / pixel_std,
        has_module: false,
        converted,
    };
    let algorithm = converter.algorithm().map_err(in_model)?;
    let written = draft.clone();
    let draft = with_keys(draft, &shaping_keys(&archive, algorithm, pixel_std).map_err(in_model)?)?;
    let gamma = archive.data["gamma"]
        .as_f64()
        .map(|gamma| (format!("{}.gamma", algorithm.name()), gamma.into()));
    let arguments = Some(&kwargs["features_extractor_kwargs"])
        .filter(|given| given.is_object() && draft.sets("model.module"));
    let draft = draft.or(&gamma
        .into_iter()
        .chain(arguments.map(|given| ("model.kwargs".into(), given.clone())))
        .collect())?;
    let config = draft.clone().resolve(&[""; 0])?;
    check_code(&archive, &config).map_err(in_model)?;

    let mut batch = options
        .source
        .open(&Request { training: false, ..Request::new(&config, &[config.seed]) })?;
    let (spec, leaves) = (batch.spec().clone(), batch.leaves().map_err(|fault| fault.error)?);
    drop(batch);
    spaces::check_actions(&archive, &spec).map_err(in_model)?;
    if home_of(&archive).starts_with(MASKABLE) && !spec.masked {
        let hint =
            "give the environment an `action_masks()` method, or an ActionMasker in `env.wrappers`";
        return Err(in_model(
            Error::input("it was trained with masks, and the environment has none").hint(hint),
        ));
    }
    let parts = spaces::observed(&archive, &spec, &leaves, config.env.context).map_err(in_model)?;
    let mut origin = json!({"file": path.to_string_lossy(), "sha256": sha256(&bytes), "version": archive.version, "steps": archive.data["num_timesteps"]});
    // Only an on-policy model that has played shows this.
    let [has_played, was_normalized] = ["_last_obs", "_last_original_obs"]
        .map(|name| algorithm == AlgorithmChoice::Ppo && !archive.data[name].is_null());
    let statistics = match normalize {
        Some(_) if has_played && !was_normalized => {
            return Err(in_model(
                Error::input("it was trained without VecNormalize").hint("leave out --normalize"),
            ));
        }
        Some(path) => {
            let bytes = read(path)?;
            origin["normalize"] = json!({"file": path.to_string_lossy(), "sha256": sha256(&bytes)});
            Statistics::read(&bytes, &parts, spec.observation.numbers())
                .map_err(|error| cannot(path, error))?
        }
        None if was_normalized && !draft.sets("normalize.observations") => {
            let hint = "give its statistics with --normalize FILE.pkl; or if it left observations alone, set normalize.observations=false";
            return Err(in_model(Error::input("it was trained under VecNormalize").hint(hint)));
        }
        None => Statistics::default(),
    };

    (converter.parts, converter.has_module) = (&parts, config.model.module.is_some());
    let source =
        policies::Source { actions: &spec.action, kwargs, reward_scale: statistics.reward_scale };
    let mut keys = converter.convert(algorithm, &source).map_err(in_model)?;
    let Converted { initial, modules, features, after_modules } = converter.converted;
    if !initial.values().all(|values| all_finite(values)) {
        return Err(in_model(Error::input("some of its weights are NaN or infinite")));
    }
    let is_normalized = statistics.normalizer.is_some();
    keys["normalize.observations"] = is_normalized.into();
    features.into_iter().for_each(|width| keys["model.cnn.features"] = width.into());
    let buffer = spec
        .observation
        .has_pixels()
        .then(|| ("replay.capacity".into(), BUFFER_OF_PICTURES.into()));
    let config = with_keys(draft, &keys)?.or(&buffer.into_iter().collect())?.resolve(&[""; 0])?;
    let asked = written.clone().with(&[format!("algorithm={}", algorithm.name())])?.unchecked()?;
    let overruled =
        asked.differences(&config).into_iter().filter(|change| written.sets(&change.key));
    let overruled = overruled.collect();
    let traced = tracing::complete_with(
        &config,
        &options.source,
        Traced { initial, ..Traced::default() },
        &modules,
    )?;
    let given = traced
        .modules
        .first()
        .and_then(|module| Some(module.nodes[module.output(RESULT)?].width()));
    if let Some((given, taken)) =
        given.and_then(|given| Some((given, after_modules.iter().find(|&&taken| taken != given)?)))
    {
        return Err(in_model(Error::input(format!(
            "its layers take {taken} features, but `model.module` gives {given}"
        ))));
    }

    // With gSDE, SAC clips its means before the tanh.
    let bound = (algorithm == AlgorithmChoice::Sac
        && archive.tensors.contains_key("actor.mu.0.weight"))
    .then(|| kwargs["clip_mean"].as_f64().unwrap_or(2.0));
    let finish = |policy: Policy| Policy {
        model: bound.map_or(policy.model.clone(), |bound| {
            with_clipped_means(&policy.model, bound as f32).into()
        }),
        normalizer: statistics.normalizer,
        ..policy
    };
    let (id, dir) = adopt(options, config, traced, ("imported", origin), finish)?;
    Ok(Imported { id, dir, algorithm, is_normalized, overruled })
}

/// Whatever is written for them.
fn with_keys(draft: Draft, keys: &Value) -> Result<Draft> {
    let keys = keys.as_object().into_iter().flatten();
    draft.with(&Vec::from_iter(keys.map(|(key, value)| format!("{key}={}", yaml::flow(value)))))
}

/// The name of a class, from Python's words for it, if it is of this package.
fn class_in<'a>(described: &'a Value, package: &str) -> Option<&'a str> {
    let path = described.as_str()?.strip_prefix("<class '")?.strip_suffix("'>")?;
    path.starts_with(package).then(|| path.rsplit('.').next())?
}

/// Those that are known before its layers are.
fn shaping_keys(archive: &Archive, algorithm: AlgorithmChoice, pixel_std: f32) -> Result<Value> {
    let given = &archive.data["policy_kwargs"]["activation_fn"];
    let usual = if algorithm == AlgorithmChoice::Ppo { "Tanh" } else { "ReLU" };
    let name = if given.is_null() { Some(usual) } else { class_in(given, "torch.nn.") };
    let Some((_, activation)) = ACTIVATIONS.into_iter().find(|(known, _)| Some(*known) == name)
    else {
        let (given, known) =
            (one_line(given.as_str().unwrap_or("?")), ACTIVATIONS.map(|(name, _)| name).join(", "));
        return Err(Error::input(format!(
            "its activation is {given}, and `model.activation` has only {known}"
        )));
    };
    let mut keys = json!({
        "algorithm": algorithm.name(),
        "model.activation": activation,
        "model.layer_norm": false,
        "model.value_scale": 1,
        "model.images": null,
        "model.critic_only": [],
        "model.cnn": {"pixel_mean": 0, "pixel_std": pixel_std},
        "normalize.flags": false,
    });
    if algorithm == AlgorithmChoice::Ppo {
        (keys["model.lstm"], keys["model.std"], keys["model.critic"]) =
            (0.into(), "free".into(), json!({}));
    }
    Ok(keys)
}

/// The Python module of its policy's class.
fn home_of(archive: &Archive) -> &str {
    archive.data["policy_class"]["__module__"].as_str().unwrap_or_default()
}

/// Refuses a model that has code of its own, unless that is an extractor which `config` names.
fn check_code(archive: &Archive, config: &Config) -> Result<()> {
    let home = home_of(archive);
    if !["stable_baselines3.", MASKABLE].iter().any(|package| home.starts_with(package)) {
        return Err(Error::input(format!(
            "its policy is a class of `{}`, which rlkit does not know",
            one_line(home)
        )));
    }
    let extractor = &archive.data["policy_kwargs"]["features_extractor_class"];
    if extractor.is_null()
        || class_in(extractor, "stable_baselines3.").is_some()
        || config.model.module.is_some()
    {
        return Ok(());
    }
    let name = one_line(class_in(extractor, "").unwrap_or("NAME"));
    Err(Error::input(format!("its features extractor is a class of your own, `{name}`"))
        .hint(format!("say where that is, with model.module=FILE.py:{name}")))
}

fn with_clipped_means(model: &Model, bound: f32) -> Model {
    let graph = Graph::new(model.network.frame_stack.clone());
    let head = graph.include(&model.network, "", &[graph.observation(OBSERVATION)]).output("head");
    let (means, rest) =
        (head.slice(0..head.width() / 2), head.slice(head.width() / 2..head.width()));
    let head = graph::Value::concat(&[means.clamp(-bound, bound), rest]);
    Model { network: Network::new(&graph, &[("head", head)]), ..model.clone() }
}
