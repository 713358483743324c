//! `rlkit completions`.

use std::process::ExitCode;

use clap::{Args, CommandFactory};
use clap_complete::Shell;

use super::{Cli, Global, output};
use crate::Result;

#[derive(Args)]
pub(super) struct Arguments {
    /// The shell to complete for
    shell: Shell,
}

pub(super) fn run(arguments: Arguments, global: &Global) -> Result<ExitCode> {
    let mut script = Vec::new();
    clap_complete::generate(arguments.shell, &mut Cli::command(), "rlkit", &mut script);
    if global.json {
        output::json(&serde_json::json!({"script": String::from_utf8_lossy(&script)}))?;
    } else {
        output::bytes(&script)?;
    }
    Ok(ExitCode::SUCCESS)
}
