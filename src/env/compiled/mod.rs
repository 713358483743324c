//! Environments in C, or in a shared library with the functions of include/rlkit.h.

mod code;
mod compile;
pub(crate) mod crash;
mod instance;
mod library;
mod setup;

use std::path::{Path, PathBuf};

use serde_json::Value;

use super::local::Local;
use super::vec_env::{Fault, Request, Restored, Saved, Stepped, Trained, VecEnv, Warnings};
use super::{Frame, Outcome, Spec};
use crate::Result;
use crate::config::Config;
use crate::rope::Rope;
use crate::terminal::{one_line, warn};
pub(crate) use compile::HEADER;
use instance::{Instance, Observed};
use library::Library;
use setup::Made;

const OTHER_LANGUAGES: &[&str] = &["cc", "cpp", "cxx", "rs", "zig"];

fn ends_in(id: &str, extensions: &[&str]) -> bool {
    let extension = Path::new(id).extension().unwrap_or_default();
    extensions.iter().any(|known| extension.eq_ignore_ascii_case(known))
}

pub(crate) fn is_source(id: &str) -> bool {
    ends_in(id, &["c"])
}

/// Whether `id` names such a file. This looks at nothing but the name.
pub(crate) fn is_named_by(id: &str) -> bool {
    is_source(id) || ends_in(id, &["so", "dylib"]) || ends_in(id, OTHER_LANGUAGES)
}

pub(super) fn open(request: &Request) -> Result<Box<dyn VecEnv>> {
    let config = request.config;
    if !config.env.wrappers.is_empty() {
        let problem = format!("`env.wrappers` is for Python environments, not {}", config.env.id);
        return Err(config.refuse(&["env.wrappers"], problem));
    }
    if ends_in(&config.env.id, OTHER_LANGUAGES) {
        let hint = "build it as a shared library with the functions that `rlkit env header` prints";
        return Err(config.refuse(&["env.id"], "rlkit compiles only C").hint(hint));
    }
    super::check_has_secrets(config)?;
    let library = Library::of(config).map_err(|error| config.locate(&["env.id"], error))?;
    let first = Made::new(library, request, 0)?;
    (request.admit)(first.declared.observation)?;
    check_metrics(request, &first.declared.metrics)?;
    match first.declared.observation.has_pixels() {
        true => Compiled::<u8>::open(first, request),
        false => Compiled::<f32>::open(first, request),
    }
}

/// An evaluation's own environment may lack some of training's.
fn check_metrics(&Request { config, training, .. }: &Request, declared: &[String]) -> Result<()> {
    let mut keys = config.log.info.keys().filter(|_| training);
    let Some(key) = keys.find(|key| !declared.contains(key)) else { return Ok(()) };
    let problem = format!("`log.info` has `{key}`, but {} has no such metric", config.env.id);
    Err(config.refuse(&["log.info"], problem).hint(match declared {
        [] => "`add_metric` declares one in `rlkit_make`".into(),
        _ => format!("it has {}", declared.join(", ")),
    }))
}

/// A batch in this process, with what the `Env` trait has no word for.
struct Compiled<T: Observed> {
    local: Local<Instance<T>>,
    library: &'static Library,
    code: Value,
    warnings: Warnings,
}

impl<T: Observed> Compiled<T> {
    fn open(first: Made, request: &Request) -> Result<Box<dyn VecEnv>> {
        let (config, library, declared) = (request.config, first.library, first.declared.clone());
        let mut envs = vec![Instance::<T>::new(first, config)];
        for index in 1..request.seeds.len() {
            let made = Made::new(library, request, index)?;
            if made.declared != declared {
                let problem = format!("the copies of {} declare different spaces", config.env.id);
                return Err(config.refuse(&["env.id"], problem));
            }
            envs.push(Instance::new(made, config));
        }
        let local = Local::new(envs, request, Some(declared.step_limit))?;
        let (code, warnings) = (code_in(config, library), code::unknown_functions(&library.code));
        Ok(Box::new(Self { local, library, code, warnings }))
    }
}

fn code_in(config: &Config, library: &Library) -> Value {
    let mut code = library.code.clone();
    if let Some(folder) = &config.origin.working_folder {
        code["working_folder"] = folder.to_string_lossy().into();
    }
    code
}

impl<T: Observed> VecEnv for Compiled<T> {
    fn spec(&self) -> &Spec {
        self.local.spec()
    }

    fn set_step(&mut self, step: u64) {
        self.local.set_step(step);
    }

    fn reset(&mut self, out: &mut Stepped) -> Result<(), Fault> {
        self.local.reset(out)
    }

    fn step(&mut self, actions: &[f32], out: &mut Stepped) -> Result<(), Fault> {
        self.local.step(actions, out)?;
        if out.info_keys > 0 {
            let rows = out.info.chunks_exact_mut(out.info_keys).zip(&out.outcomes);
            for (env, (info, outcome)) in self.local.envs().zip(rows) {
                if *outcome != Outcome::Running {
                    info.copy_from_slice(&env.last_metrics);
                }
            }
        }
        Ok(())
    }

    fn save(&mut self) -> Result<Saved> {
        let saved = self.local.save()?;
        self.local.envs().try_for_each(Instance::check_saved_size).map(|()| saved)
    }

    fn restore(&mut self, state: &[u8], actions: &[Rope]) -> Result<Restored, Fault> {
        let restored = self.local.restore(state, actions)?;
        Ok(match self.library.functions.save {
            Some(_) => restored,
            None => Restored::not("it has no `rlkit_save` and `rlkit_restore`"),
        })
    }

    /// An edit to the saved struct must not keep a policy from being evaluated.
    fn inherit(&mut self, trained: &Trained) -> Result<(), Fault> {
        if let Err(Fault { error, .. }) = self.local.inherit(trained) {
            warn(format_args!("this evaluation has no state from training: {error}"));
        }
        Ok(())
    }

    fn render(&mut self) -> Result<Option<Frame>> {
        self.local.envs().next().map(Instance::draw).transpose()
    }

    fn take_warnings(&mut self) -> Warnings {
        std::mem::take(&mut self.warnings)
    }

    fn frame_rate(&self) -> Option<f64> {
        self.local.frame_rate()
    }

    fn step_limit(&self) -> Option<u64> {
        self.local.step_limit()
    }

    fn code(&self) -> Option<Value> {
        Some(self.code.clone())
    }

    fn library(&self) -> Option<PathBuf> {
        Some(self.library.path.clone())
    }

    fn describe(&self) -> Option<String> {
        Some(match self.code["compiler"].as_str() {
            Some(command) => format!("rlkit's own threads, compiled by {}", one_line(command)),
            None => "rlkit's own threads, from a shared library".into(),
        })
    }
}
