//! `rlkit config list|show`, and how other commands choose a config.

use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Args, Subcommand};
use serde_json::json;

use super::table::{Align, Table};
use super::{Global, output};
use crate::Result;
use crate::config::{Config, Draft, PRESETS};
use crate::terminal::grouped;
use crate::yaml::{block, flow};

/// `--config`, `--env` and `KEY=VALUE`.
#[derive(Args)]
pub(super) struct Choice {
    /// A config: looked for here, then in configs/, then among the presets
    #[arg(long, value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// A built-in environment, a Gymnasium id, module:ID, FILE.py[:Class], FILE.c or FILE.so
    #[arg(long, value_name = "ID")]
    env: Option<String>,
    /// The same as seed=S
    #[arg(long, value_name = "S")]
    seed: Option<String>,
    /// Settings to override, such as seed=3 or ppo.lr=1e-3
    #[arg(value_name = "KEY=VALUE")]
    overrides: Vec<String>,
    /// From a sweep over algorithms: leave out the keys of the others
    #[arg(long, hide = true)]
    own_keys: bool,
}

/// `--env ID` as an override.
pub(super) fn env_override(id: &str) -> String {
    format!("env.id={}", flow(&id.into()))
}

impl Choice {
    /// With those that the flags stand for.
    pub fn overrides(&self) -> Vec<String> {
        let seed = self.seed.iter().map(|seed| format!("seed={seed}"));
        self.env
            .iter()
            .map(|id| env_override(id))
            .chain(seed)
            .chain(self.overrides.clone())
            .collect()
    }

    pub fn draft(&self) -> Result<Draft> {
        let draft = self.config.as_deref().map_or(Ok(Draft::empty()), Draft::find)?;
        let draft = draft.with(&self.overrides())?;
        if self.own_keys { draft.without_foreign_keys() } else { Ok(draft) }
    }

    /// Says on stderr which file it took. Its keys are checked by their types alone.
    pub fn unchecked(&self) -> Result<Config> {
        let draft = self.draft()?;
        let source = draft.source().to_owned();
        let config = draft.unchecked()?;
        if self.config.is_some() {
            config.require_task()?;
            crate::host::routine(format_args!("config: {source}"));
        }
        Ok(config)
    }

    pub fn resolve(&self) -> Result<Config> {
        let config = self.unchecked()?;
        config.check().map(|()| config)
    }
}

#[derive(Args)]
pub(super) struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// List the presets that are built in
    List,
    /// Print a config with its overrides and every default filled in
    Show(Choice),
}

pub(super) fn run(arguments: Arguments, global: &Global) -> Result<ExitCode> {
    match arguments.command {
        Command::List => list(global)?,
        Command::Show(choice) if global.json => output::json(&choice.resolve()?)?,
        Command::Show(choice) => output::line(block(&choice.resolve()?.to_json()).trim_end())?,
    }
    Ok(ExitCode::SUCCESS)
}

fn list(global: &Global) -> Result<()> {
    let mut table = Table::new([
        ("PRESET", Align::Left),
        ("ENVIRONMENT", Align::Left),
        ("STEPS", Align::Right),
        ("ABOUT", Align::Left),
    ]);
    let mut entries = vec![];
    for (name, text) in PRESETS {
        let Config { env, steps, .. } = Config::from_yaml(text)?;
        let about = text.lines().next().unwrap_or_default().trim_start_matches("# ");
        table.row([name, env.id.as_str(), &grouped(steps), about]);
        entries.push(json!({"name": name, "env": env.id, "steps": steps, "description": about}));
    }
    if global.json { output::json(&entries) } else { output::line(table) }
}
