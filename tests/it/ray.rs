//! Workers on a real two-node Ray cluster, which needs Linux's network namespaces.
#![cfg(target_os = "linux")]

use crate::sandbox::{Sandbox, repository};

#[test]
fn a_cluster_gives_the_same_bits_as_threads_and_survives_a_lost_node() {
    let script = repository("tests/python/ray_checks.py");
    let output = Sandbox::new().python(&[script.to_str().unwrap(), &crate::sandbox::rlkit()]);
    assert!(output.contains("all checks passed"), "{output}");
}
