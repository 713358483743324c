//! An algorithm between two rounds, and how that lies in a checkpoint's `training` tensor.

use std::ops::Range;
use std::sync::Arc;

use serde::de::{DeserializeOwned, IgnoredAny};
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use super::format::Unusable;
use super::stored::{Record, Trainer, Workers};
use crate::env::gym;
use crate::replay::Segment;
use crate::rope::Rope;
use crate::{Error, Result};

/// With the policy, all that an algorithm needs to go on. One is taken after every round and few are
/// saved, so it shares whatever it can, and is only encoded when it is saved.
#[derive(Clone)]
pub(crate) struct Snapshot {
    /// Environment steps so far.
    pub step: u64,
    /// Whatever changes with every round: a struct with none of the fields of [`Trainer`], since
    /// the two are stored as one map.
    pub state: Arc<dyn Encode>,
    /// For each worker and each environment that is replayed: its unfinished episode's actions.
    pub actions: Vec<Vec<Rope>>,
    /// Whatever is large and never changes. Each is written once, however many checkpoints name it.
    pub segments: Arc<[Segment]>,
    /// Those of them that it expects to have still at the run's last step.
    pub lasting: Range<usize>,
}

/// As MessagePack.
pub(crate) trait Encode: Send + Sync {
    fn encode(&self) -> Result<Vec<u8>>;
}

impl<T: Serialize + Send + Sync> Encode for T {
    fn encode(&self) -> Result<Vec<u8>> {
        rmp_serde::to_vec_named(self).map_err(Error::failed)
    }
}

/// A state as it was read from a checkpoint.
struct Encoded(Vec<u8>);

impl Encode for Encoded {
    fn encode(&self) -> Result<Vec<u8>> {
        Ok(self.0.clone())
    }
}

impl Snapshot {
    pub(super) fn empty(step: u64) -> Self {
        let state = Arc::new(serde_json::Map::new());
        Self { step, state, actions: vec![], segments: [].into(), lasting: 0..0 }
    }

    pub fn decode<T: DeserializeOwned>(&self) -> Result<T> {
        rmp_serde::from_slice(&self.state.encode()?).map_err(|why| {
            Error::input(format!("cannot read the checkpoint's training state: {why}"))
        })
    }

    /// What each worker's environments have saved.
    pub fn environments(&self) -> Result<Vec<Vec<u8>>> {
        let Workers { workers } = self.decode()?;
        Ok(workers.into_iter().map(|worker| worker.environments).collect())
    }

    /// The `training` tensor.
    pub(super) fn training(&self, record: &Record) -> Result<Vec<u8>> {
        let lengths = |ropes: &Vec<Rope>| ropes.iter().map(Rope::len).collect();
        let trainer = Trainer {
            record: record.clone(),
            action_bytes: self.actions.iter().map(lengths).collect(),
        };
        let maps = [with_environments(self.state.encode()?, gym::conceal)?, trainer.encode()?];
        merged(&[&maps[0], &maps[1]], &[])
            .map_err(|_| Error::failed("the training state is no map"))
    }

    /// From the `training` and `actions` tensors, and without its segments.
    pub(super) fn read(
        step: u64,
        training: &[u8],
        mut unread: &[u8],
    ) -> Result<(Self, Record), Unusable> {
        let Trainer { record, action_bytes } = rmp_serde::from_slice(training)?;
        let mut take = |&bytes: &usize| unread.split_off(..bytes).map(Rope::from);
        let actions = (action_bytes.iter().map(|lengths| lengths.iter().map(&mut take).collect()))
            .collect::<Option<_>>()
            .ok_or(Unusable::Damaged("it lacks some actions".into()))?;
        let state = with_environments(merged(&[training], &Trainer::KEYS)?, gym::reveal);
        let state = Arc::new(Encoded(state.map_err(Unusable::Refused)?));
        Ok((Self { step, state, actions, segments: [].into(), lasting: 0..0 }, record))
    }
}

/// An encoded `state` in which each worker's environments are what `change` makes of them, if anything.
fn with_environments(mut state: Vec<u8>, change: fn(&[u8]) -> Option<Vec<u8>>) -> Result<Vec<u8>> {
    let Ok(Workers { workers }) = rmp_serde::from_slice(&state) else { return Ok(state) };
    for old in workers.into_iter().map(|worker| worker.environments) {
        let Some(new) = change(&old) else { continue };
        // MessagePack counts the entries of a map and not its bytes, so a value can change in size.
        let (old, new) = (ByteBuf::from(old).encode()?, ByteBuf::from(new).encode()?);
        let start = memchr::memmem::find(&state, &old).expect("it was read from there");
        state.splice(start..start + old.len(), new);
    }
    Ok(state)
}

/// One MessagePack map with the entries of all these, but for the keys in `without`.
fn merged(maps: &[&[u8]], without: &[&str]) -> Result<Vec<u8>, Unusable> {
    let mut entries = vec![];
    for mut rest in maps.iter().copied() {
        for _ in 0..rmp::decode::read_map_len(&mut rest)? {
            let (entry, mut reader) = (rest, rmp_serde::Deserializer::new(&mut rest));
            let key = String::deserialize(&mut reader)?;
            IgnoredAny::deserialize(&mut reader)?;
            entries.extend((!without.contains(&&*key)).then(|| &entry[..entry.len() - rest.len()]));
        }
    }
    let mut head = vec![];
    rmp::encode::write_map_len(&mut head, entries.len() as u32)?;
    entries.insert(0, &head);
    Ok(entries.concat())
}
