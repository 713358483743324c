//! Random streams. Each is keyed by a hash of (seed, worker, purpose), so neighbouring seeds share
//! nothing.

use rand::{RngExt, SeedableRng};
use sha2::{Digest, Sha256};

pub(crate) type Stream = rand_xoshiro::Xoshiro256PlusPlus;

/// The numbers are part of what makes a seed repeat. Never change them.
#[derive(Clone, Copy)]
pub(crate) enum Purpose {
    Weights = 0,
    Actions = 1,
    Shuffle = 2,
    Environments = 3,
    EvalEnvironments = 4,
    EvalActions = 5,
    Replay = 6,
    Critics = 7,
    /// With a trial's number in place of a worker's.
    Search = 8,
    Recording = 9,
    Data = 10,
    TestVectors = 11,
}

pub(crate) fn stream(seed: u64, worker: usize, purpose: Purpose) -> Stream {
    let key = [seed, worker as u64, purpose as u64].map(u64::to_le_bytes);
    Stream::from_seed(Sha256::digest(key.as_flattened()).into())
}

/// A seed for each of a worker's environments.
pub(crate) fn environment_seeds(
    seed: u64,
    worker: usize,
    purpose: Purpose,
    count: usize,
) -> Vec<u64> {
    let mut stream = stream(seed, worker, purpose);
    (0..count).map(|_| stream.random()).collect()
}

/// The seed of an environment's `episode`th episode.
pub(crate) fn episode_seed(environment_seed: u64, episode: u64) -> u64 {
    Stream::seed_from_u64(environment_seed.wrapping_add(episode)).random()
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn neighbouring_seeds_workers_and_purposes_share_no_numbers() {
        let mut seen = HashSet::new();
        for (seed, worker) in (0..8).flat_map(|seed| (0..8).map(move |worker| (seed, worker))) {
            for purpose in [Purpose::Weights, Purpose::Actions, Purpose::Shuffle] {
                let mut stream = stream(seed, worker, purpose);
                assert!((0..50).all(|_| seen.insert(stream.random::<u64>())));
            }
        }
    }
}
