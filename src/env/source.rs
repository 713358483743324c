//! Where a run's environments come from: its config, or the program that calls rlkit.

use std::sync::Arc;

use super::vec_env::{Request, VecEnv};
use super::{Env, EnvError, local};
use crate::Result;
use crate::config::Config;

type Factory = dyn Fn(&Request) -> Result<Box<dyn VecEnv>> + Send + Sync;

/// By default, whatever `env.id` names.
#[derive(Clone, Default)]
pub(crate) struct Source {
    factory: Option<Arc<Factory>>,
    /// Whether a slow start goes unmentioned.
    pub quiet: bool,
}

impl Source {
    pub fn from_factory<E: Env + 'static>(
        make: impl Fn() -> Result<E, EnvError> + Send + Sync + 'static,
    ) -> Self {
        Self {
            factory: Some(Arc::new(move |request| local::open(&make, request, None))),
            quiet: false,
        }
    }

    /// Whatever `open` makes of each request.
    pub fn from_batches(
        open: impl Fn(&Request) -> Result<Box<dyn VecEnv>> + Send + Sync + 'static,
    ) -> Self {
        Self { factory: Some(Arc::new(open)), quiet: true }
    }

    /// An `eval.env.id` names its own, also beside a program's.
    pub fn for_evaluation(&self, config: &Config) -> Result<Self> {
        match (&self.factory, &config.eval.env.id) {
            (Some(_), None) if config.has_eval_env() => {
                let problem = "a program's own environment takes no `eval.env.kwargs` or wrappers";
                Err(config.refuse(&["eval.env"], problem))
            }
            (_, Some(_)) => Ok(Self { factory: None, quiet: self.quiet }),
            _ => Ok(self.clone()),
        }
    }

    /// Whether they are part of the program that calls rlkit.
    pub fn has_factory(&self) -> bool {
        self.factory.is_some()
    }

    /// Whether they are rlkit's own, whose copies are known to share nothing.
    pub fn is_built_in(&self, config: &Config) -> bool {
        self.factory.is_none() && super::is_built_in(config)
    }

    pub fn is_in_process(&self, config: &Config) -> bool {
        self.factory.is_some() || super::is_in_process(config)
    }

    pub fn open(&self, request: &Request) -> Result<Box<dyn VecEnv>> {
        match &self.factory {
            Some(open) => open(request),
            None if request.config.env.id.starts_with(FACTORY_PREFIX) => {
                let problem = format!(
                    "`{}` is part of the Rust program that trained on it",
                    request.config.env.id
                );
                Err(request
                    .config
                    .refuse(&["env.id"], problem)
                    .hint("only that program can run it"))
            }
            None if self.quiet => super::open(&Request { waiting: &|_, _| (), ..request.clone() }),
            None => super::open(request),
        }
    }
}

/// What the `env.id` of a program's own environment starts with, unless its config gives one.
pub(crate) const FACTORY_PREFIX: &str = "rust::";
