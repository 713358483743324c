//! `rlkit devices`: what this build can compute on.

use std::process::ExitCode;

use serde_json::json;

use super::{Global, output};
use crate::Result;
use crate::backend::native::simd::InstructionSet;
use crate::backend::{TorchSurvey, survey_torch};

pub(super) fn run(global: &Global) -> Result<ExitCode> {
    let simd = InstructionSet::chosen()?.name();
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let torch = survey_torch();
    if global.json {
        let torch = torch.as_ref();
        output::json(&json!({
            "simd": simd,
            "cores": cores,
            "libtorch": torch.map(|torch| torch.version),
            "cuda_linked": torch.is_some_and(|torch| torch.cuda_linked),
            "gpus": torch.map_or(&[][..], |torch| &torch.gpus),
            "no_gpu_because": torch.map_or(Some("this build has no libtorch"), |torch| torch.problem.as_deref()),
        }))?;
        return Ok(ExitCode::SUCCESS);
    }
    let mut rows = vec![("cpu".to_owned(), format!("{cores} cores, {simd}"))];
    match torch {
        None => rows
            .push(("libtorch".into(), "not in this build; `scripts/build-torch` adds it".into())),
        Some(TorchSurvey { version, cuda_linked, gpus, problem }) => {
            rows.push(("libtorch".into(), version.into()));
            rows.push(("CUDA".into(), if cuda_linked { "linked" } else { "not linked" }.into()));
            rows.extend(problem.map(|problem| ("GPUs".into(), format!("none: {problem}"))));
            rows.extend(
                gpus.into_iter().map(|gpu| (gpu.device, gpu.name.unwrap_or("a GPU".into()))),
            );
        }
    }
    rows.iter().try_for_each(|(name, value)| output::line(format_args!("{name:<10}{value}")))?;
    Ok(ExitCode::SUCCESS)
}
