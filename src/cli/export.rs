//! `rlkit export`: a policy for use outside rlkit.

use std::path::PathBuf;
use std::process::ExitCode;

use clap::{ArgGroup, Args};
use indicatif::HumanBytes;
use serde_json::json;

use super::{Global, output};
use crate::policy::{c, onnx};
use crate::run::checkpoint::Checkpoint;
use crate::run::checkpoint::{Which, store};
use crate::terminal::{grouped, note};
use crate::{Result, files};

#[derive(Args)]
#[command(group(ArgGroup::new("format").required(true).args(["onnx", "c"])))]
pub(super) struct Arguments {
    /// An id, a prefix of one, `latest`, a run's folder, or a checkpoint file
    run: PathBuf,
    /// The ONNX file to write, with the normaliser and the action bounds in it
    #[arg(long, value_name = "FILE")]
    onnx: Option<PathBuf>,
    /// The C header to write, which needs only math.h. Its names start with the file's
    #[arg(long, value_name = "FILE.h")]
    c: Option<PathBuf>,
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
    let path =
        arguments.onnx.as_ref().or(arguments.c.as_ref()).expect("one of the two is required");
    let stem = path.file_stem().unwrap_or_default().to_string_lossy();
    let header = arguments.c.as_ref().map(|_| c::export(&policy, &stem, &metadata)).transpose()?;
    let written = match &header {
        Some(header) => files::write(path, &header.text),
        None => files::write(path, onnx::export(&policy, &metadata)?),
    };
    let mut report = super::files::report(path, &written?);
    note(format_args!("wrote the policy of step {} to {}", grouped(label.step), path.display()));
    if let Some(c::Header { prefix, flash_bytes, ram_bytes, .. }) = header {
        let [flash, ram] = [flash_bytes, ram_bytes].map(|bytes| HumanBytes(bytes as u64));
        note(format_args!(
            "{prefix}_act needs {flash} of flash besides its code, and {ram} of RAM"
        ));
        (report["prefix"], report["flash_bytes"], report["ram_bytes"]) =
            (json!(prefix), json!(flash_bytes), json!(ram_bytes));
    }
    if global.json {
        report["step"] = label.step.into();
        output::json(&report)?;
    }
    Ok(ExitCode::SUCCESS)
}
