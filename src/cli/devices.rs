//! `rlkit devices`: what this build can compute on, and whether it computes rightly.

use std::process::ExitCode;

use clap::Args;
use serde_json::{Value, json};

use super::{Global, output};
use crate::nn::native::simd::InstructionSet;
use crate::nn::{Gpu, TorchSurvey, survey_torch};
use crate::self_check::{self, Check};
use crate::{Error, Result};

#[derive(Args)]
pub(super) struct Arguments {
    /// Test each device's arithmetic, train and resume on it, and exit 1 if anything is wrong
    #[arg(long)]
    check: bool,
}

pub(super) fn run(arguments: Arguments, global: &Global) -> Result<ExitCode> {
    let simd = InstructionSet::chosen()?.name();
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let torch = survey_torch();
    let say = |text: &str| if global.json { Ok(()) } else { output::line(text) };
    let cpu = ("cpu".to_owned(), format!("{cores} cores, {simd}"));
    for (name, value) in [cpu].into_iter().chain(torch_rows(torch)) {
        say(&format!("{name:<10}{value}"))?;
    }

    let mut checks = vec![];
    if arguments.check {
        say("")?;
        // Each is shown as it ends, so that a crash or a hang shows where it came.
        for check in self_check::run(torch) {
            let Check { device, name, passed, detail, .. } = &check;
            say(&format!(
                "{:<8}{device:<8}{name:<22}{detail}",
                if *passed { "ok" } else { "FAILED" }
            ))?;
            checks.push(check);
        }
    }
    if global.json {
        let mut report = survey_json(simd, cores, torch);
        if arguments.check {
            report["checks"] = json!(checks);
        }
        output::json(&report)?;
    }
    match checks.iter().filter(|check| !check.passed).count() {
        0 if arguments.check => say(&format!("\nall {} checks passed", checks.len()))?,
        0 => {}
        failed => return Err(Error::failed(format!("{failed} of {} checks failed", checks.len()))),
    }
    Ok(ExitCode::SUCCESS)
}

fn torch_rows(torch: Option<&TorchSurvey>) -> Vec<(String, String)> {
    let Some(TorchSurvey { version, folder, cuda, cards }) = torch else {
        return vec![(
            "libtorch".into(),
            "not in this build; `scripts/build-torch` adds it".into(),
        )];
    };
    let linked = cuda.as_ref().map_or("not linked".into(), |version| format!("linked, {version}"));
    let mut rows = vec![
        ("libtorch".into(), format!("{version}, in {}", folder.display())),
        ("CUDA".into(), linked),
    ];
    let row = |Gpu { device, name, compute_capability, unusable_because }: &Gpu| {
        let name = name.as_deref().unwrap_or("a GPU");
        let value = match unusable_because {
            Some(problem) => format!("unusable: {problem}"),
            None => format!("{name}, compute capability {compute_capability}"),
        };
        (device.to_string(), value)
    };
    match cards {
        Ok(cards) => rows.extend(cards.iter().map(row)),
        Err(problem) => rows.push(("GPUs".into(), format!("none: {problem}"))),
    }
    rows
}

fn survey_json(simd: &str, cores: usize, torch: Option<&TorchSurvey>) -> Value {
    let gpu = |gpu: &Gpu| {
        let Gpu { device, name, compute_capability, .. } = gpu;
        json!({"device": device.to_string(), "name": name, "compute_capability": compute_capability})
    };
    let cuda = torch.and_then(|torch| torch.cuda.as_ref());
    json!({
        "simd": simd,
        "cores": cores,
        "libtorch": torch.map(|torch| torch.version),
        "libtorch_folder": torch.map(|torch| torch.folder.to_string_lossy()),
        "cuda_linked": cuda.is_some(),
        "cuda": cuda,
        "gpus": torch.into_iter().flat_map(TorchSurvey::gpus).map(gpu).collect::<Value>(),
        "no_gpu_because": torch.map_or(Some("this build has no libtorch"), TorchSurvey::no_gpu_because),
    })
}
