//! Where a run's environments come from: its config, or the program that calls rlkit.

use std::sync::Arc;

use super::batch::{Batch, Request};
use super::{Env, EnvError, local};
use crate::Result;
use crate::config::Config;

type Factory = dyn Fn(&Request) -> Result<Box<dyn Batch>> + Send + Sync;

/// By default, whatever `env.id` names.
#[derive(Clone, Default)]
pub(crate) struct Source(Option<Arc<Factory>>);

impl Source {
    pub fn own<E: Env + 'static>(
        make: impl Fn() -> Result<E, EnvError> + Send + Sync + 'static,
    ) -> Self {
        Self(Some(Arc::new(move |request| local::open(&make, request))))
    }

    /// Whether they are rlkit's own, whose copies are known to share nothing.
    pub fn is_built_in(&self, config: &Config) -> bool {
        self.0.is_none() && super::is_built_in(config)
    }

    pub fn is_in_process(&self, config: &Config) -> bool {
        self.0.is_some() || super::is_built_in(config)
    }

    pub fn open(&self, request: &Request) -> Result<Box<dyn Batch>> {
        match &self.0 {
            Some(open) => open(request),
            None if request.config.env.id.starts_with(OWN_PREFIX) => {
                let problem = format!(
                    "`{}` is part of the Rust program that trained on it",
                    request.config.env.id
                );
                Err(request
                    .config
                    .refuse(&["env.id"], problem)
                    .hint("only that program can run it"))
            }
            None => super::open(request),
        }
    }
}

/// What the `env.id` of a program's own environment starts with, unless its config gives one.
pub(crate) const OWN_PREFIX: &str = "rust::";
