//! Which environment variables a log records. Logs get shared, so it is few, and no secrets.

use serde_json::{Map, Value};

use crate::secret;

const PREFIXES: [&str; 14] = [
    "CUBLAS_",
    "CUDA_",
    "CUDNN_",
    "KMP_",
    "MKL_",
    "MUJOCO_",
    "NCCL_",
    "NVIDIA_TF32_",
    "OMP_",
    "OPENBLAS_",
    "PYTORCH_",
    "RAYON_",
    "RLKIT_",
    "TORCH_",
];
const NAMES: [&str; 6] = [
    "LSB_JOBID",
    "PBS_JOBID",
    "PYTHONHASHSEED",
    "SLURM_ARRAY_JOB_ID",
    "SLURM_ARRAY_TASK_ID",
    "SLURM_JOB_ID",
];

/// Of `variables`, those that affect results and those named in `extra`, where `MY_*` is a prefix.
pub(super) fn select(
    variables: impl IntoIterator<Item = (String, String)>,
    extra: &[String],
) -> Map<String, Value> {
    let wanted = |name: &str| {
        let asks =
            |entry: &String| entry.strip_suffix('*').map_or(entry == name, |p| name.starts_with(p));
        PREFIXES.iter().any(|prefix| name.starts_with(prefix))
            || NAMES.contains(&name)
            || extra.iter().any(asks)
    };
    let shown = |(name, value): (String, String)| {
        let value = secret::redact_variable(&name, &value);
        (name, Value::String(value))
    };
    let mut selected: Map<_, _> =
        variables.into_iter().filter(|(name, _)| wanted(name)).map(shown).collect();
    selected.sort_keys();
    selected
}

/// This process's variables.
pub(super) fn current() -> impl Iterator<Item = (String, String)> {
    std::env::vars_os()
        .map(|(name, value)| (name.display().to_string(), value.display().to_string()))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    #[test]
    fn few_are_recorded_and_secrets_are_redacted() {
        let variables = [
            ("HOME", "/home/ada"),
            ("OMP_NUM_THREADS", "1"),
            ("RLKIT_API_TOKEN", "s"),
            ("WANDB_API_KEY", "s"),
            ("WANDB_MODE", "offline"),
            ("STORE", "postgres://ada:s@db/runs"),
        ];
        let variables = variables.map(|(name, value)| (name.to_owned(), value.to_owned()));
        let expected = json!({
            "OMP_NUM_THREADS": "1", "RLKIT_API_TOKEN": "<redacted>", "STORE": "<redacted>",
            "WANDB_API_KEY": "<redacted>", "WANDB_MODE": "offline",
        });
        assert_eq!(json!(super::select(variables, &["WANDB_*".into(), "STORE".into()])), expected);
    }
}
