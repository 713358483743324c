//! Arguments in, text or JSON out. Errors become exit codes here and nowhere else.

mod completions;
mod config;
mod devices;
mod env;
mod eval;
mod export;
mod files;
mod import;
mod logs;
mod output;
mod plot;
mod report;
mod sweep;
mod table;
mod train;
mod tune;
mod watch;

use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::atomic::AtomicBool;

use clap::error::{ContextKind, ContextValue};
use clap::{Args, Parser, Subcommand};

use crate::env::compiled::crash;
use crate::terminal::{is_unsafe, note, own_stdout};
use crate::{ErrorKind, Result, host};

/// Fast reinforcement learning that never loses an experiment
#[derive(Parser)]
#[command(name = "rlkit", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    global: Global,
}

/// The flags that every command takes.
#[derive(Args)]
#[command(next_help_heading = "Global options")]
struct Global {
    /// Where runs live; RLKIT_RUNS_DIR sets the default
    #[arg(long, global = true, value_name = "DIR", default_value_os_t = crate::run::default_runs_dir())]
    runs_dir: PathBuf,
    /// Print one JSON value, and nothing else, on stdout
    #[arg(long, global = true)]
    json: bool,
    /// Work for the Python package, which is at the other end of stdin and stdout
    #[arg(long, global = true, hide = true, requires = "json")]
    hosted: bool,
}

#[derive(Subcommand)]
enum Command {
    /// Train an agent, or go on with a stopped run
    Train(train::Arguments),
    /// Play a trained policy, or each of a sweep's, and report the return
    Eval(eval::Arguments),
    /// Train a grid of configs on several seeds each, and rank them
    Sweep(sweep::Arguments),
    /// Search for good settings, and test the best on fresh seeds
    Tune(tune::Arguments),
    /// Follow runs, sweeps and searches live, in the terminal
    Watch(watch::Arguments),
    /// Write a study as one HTML page, or its ranking as a Markdown or LaTeX table
    Report(report::Arguments),
    /// Write a policy as ONNX, for use outside rlkit
    Export(export::Arguments),
    /// Make a run of a Stable-Baselines3 model
    Import(import::Arguments),
    /// List the presets, or show a config with every default filled in
    Config(config::Arguments),
    /// List, show, export and compare runs
    Logs(logs::Arguments),
    /// Start a new environment, or try one out before training on it
    Env(env::Arguments),
    /// Draw, pack and unpack figures that carry their data and source
    Plot(plot::Arguments),
    /// Write files without losing their old content, and bring it back
    Files(files::Arguments),
    /// List the CPU level, libtorch and the GPUs that this build can use, and check them
    Devices(devices::Arguments),
    /// Print a completion script for a shell
    Completions(completions::Arguments),
    /// What `train --ray` runs on each node
    #[command(hide = true)]
    RayWorker,
}

/// Runs the command line.
pub fn main() -> ExitCode {
    let Cli { command, global } = match Cli::try_parse() {
        Ok(cli) => cli,
        // It quotes the argument that it refuses.
        Err(error)
            if std::env::args_os().any(|word| word.to_string_lossy().contains(is_unsafe))
                && error.use_stderr() =>
        {
            note(error.to_string().trim_end());
            return ExitCode::from(2);
        }
        Err(error) => with_key_for_flag(error).exit(),
    };
    // Past a file size limit a write should fail, as on a full disk, rather than kill the process.
    static IGNORED: AtomicBool = AtomicBool::new(false);
    let _ = signal_hook::flag::register(libc::SIGXFSZ, &IGNORED);
    own_stdout();
    let code = run(command, &global).unwrap_or_else(|error| {
        match host::listening() {
            Some(_) => host::tell(serde_json::json!({"error": error.to_string()})),
            None => note(format_args!("error: {error}")),
        }
        match error.kind() {
            ErrorKind::Input => ExitCode::from(2),
            ErrorKind::Failed => ExitCode::FAILURE,
        }
    });
    if crash::so_far().is_some() {
        // The thread that crashed may hold a lock that an ordinary exit waits for.
        signal_hook::low_level::exit(1);
    }
    code
}

/// Has the refusal of `--steps 100` name `steps=`, where the command takes such.
fn with_key_for_flag(mut error: clap::Error) -> clap::Error {
    let takes_keys =
        error.get(ContextKind::Usage).is_some_and(|usage| usage.to_string().contains("KEY=VALUE"));
    let flag = error
        .get(ContextKind::InvalidArg)
        .filter(|_| takes_keys && error.kind() == clap::error::ErrorKind::UnknownArgument);
    if let Some(key) = flag.and_then(|flag| crate::config::key_for_flag(&flag.to_string())) {
        error.remove(ContextKind::SuggestedArg);
        let tip = format!("a config key is set without dashes, as {key}=VALUE");
        error.insert(ContextKind::Suggested, ContextValue::StyledStrs(vec![tip.into()]));
    }
    error
}

fn run(command: Command, global: &Global) -> Result<ExitCode> {
    if global.hosted {
        host::connect()?;
    }
    if global.runs_dir.is_file() && !matches!(command, Command::Files(_) | Command::Plot(_)) {
        return Err(crate::Error::input(format!(
            "runs cannot live in {}, which is no folder",
            global.runs_dir.display()
        )));
    }
    match command {
        Command::Train(arguments) => train::run(arguments, global),
        Command::Eval(arguments) => eval::run(arguments, global),
        Command::Sweep(arguments) => sweep::run(arguments, global),
        Command::Tune(arguments) => tune::run(arguments, global),
        Command::Watch(arguments) => watch::run(arguments, global),
        Command::Report(arguments) => report::run(arguments, global),
        Command::Config(arguments) => config::run(arguments, global),
        Command::Logs(arguments) => logs::run(arguments, global),
        Command::Env(arguments) => env::run(arguments, global),
        Command::Plot(arguments) => plot::run(arguments, global),
        Command::Export(arguments) => export::run(arguments, global),
        Command::Import(arguments) => import::run(arguments, global),
        Command::Files(arguments) => files::run(arguments, global),
        Command::Devices(arguments) => devices::run(arguments, global),
        Command::Completions(arguments) => completions::run(arguments, global),
        Command::RayWorker => crate::algorithm::serve_on_ray().map(|()| ExitCode::SUCCESS),
    }
}
