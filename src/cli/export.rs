//! `rlkit export`: a policy for use outside rlkit.

use std::path::PathBuf;
use std::process::ExitCode;

use clap::Args;

use super::{Global, output};
use crate::policy::onnx;
use crate::run::checkpoint::Checkpoint;
use crate::run::checkpoint::{Which, store};
use crate::terminal::{grouped, note};
use crate::{Result, files};

#[derive(Args)]
pub(super) struct Arguments {
    /// An id, a prefix of one, `latest`, a run's folder, or a checkpoint file
    run: PathBuf,
    /// The ONNX file to write, with the normaliser and the action bounds in it
    #[arg(long, value_name = "FILE")]
    onnx: PathBuf,
    /// Which policy to export
    #[arg(long, value_name = "last|best|STEP", default_value = "last")]
    checkpoint: Which,
}

pub(super) fn run(arguments: Arguments, global: &Global) -> Result<ExitCode> {
    let (_, Checkpoint { label, config, policy, .. }) =
        store::find(&global.runs_dir, &arguments.run, arguments.checkpoint)?;
    let metadata = [
        ("env_id", crate::secret::redact_text(&config.env.id, crate::secret::Syntax::Text)),
        ("context", config.env.context.to_string()),
        ("step", label.step.to_string()),
        ("weights_sha256", policy.weights_sha256()),
    ];
    let (path, model) = (&arguments.onnx, onnx::export(&policy, &metadata)?);
    let mut report = super::files::report(path, &files::write(path, &model)?);
    note(format_args!("wrote the policy of step {} to {}", grouped(label.step), path.display()));
    if global.json {
        report["step"] = label.step.into();
        output::json(&report)?;
    }
    Ok(ExitCode::SUCCESS)
}
