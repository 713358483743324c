//! What a run's folder records.

use std::collections::BTreeMap;

section! {
    /// The `log` keys.
    LogConfig {
        /// Draw `curve.png` when the run stops.
        curve: bool = true,
        /// Write TensorBoard event files.
        tensorboard: bool = false,
        /// More environment variables to record.
        env_vars: Vec<String> = vec![],
        /// Values of the environment's `info` to turn into per-episode metrics.
        info: BTreeMap<String, Reduce> = BTreeMap::new(),
    }
}

choice! {
    /// How an episode's `info` values become one number.
    Reduce {
        /// The last one reported.
        Last,
        /// Their sum.
        Sum,
        /// Their mean.
        Mean,
        /// The smallest.
        Min,
        /// The largest.
        Max,
    }
}
