//! `rlkit._native`. It converts and calls, and decides nothing. `_native.pyi` has its types.

mod error;
mod exit;
mod figures;
mod logger;
mod policy;
mod runs;

#[pyo3::pymodule]
mod _native {
    #[pymodule_export]
    use crate::{
        error::Error,
        figures::{guard_folder, is_secret, keep, learn_secrets, pack_call, unpack},
        logger::Logger,
        policy::Predictor,
        runs::{Events, describe_run, find_study},
    };

    #[pymodule_export]
    const VERSION: &str = rlkit::binding::VERSION;
}
