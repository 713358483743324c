//! One checkpoint: a safetensors file. docs/formats.md specifies it.

use std::collections::HashMap;
use std::io::Read;
use std::path::Path;

use safetensors::tensor::{Metadata, TensorInfo, TensorView};
use safetensors::{Dtype, SafeTensors};

use super::snapshot::Encode;
use super::{Label, Owner, Record, Snapshot, model, stored};
use crate::config::{Config, Draft};
use crate::digest::{sha256, sha256_of};
use crate::files::{self, Written};
use crate::math::moments::Moments;
use crate::math::packed;
use crate::policy::normalizer::Flags;
use crate::policy::{Model, Normalizer, Policy};
use crate::rope::Rope;
use crate::{Error, Result, secret};

const FORMAT: u64 = 2;
/// The most that safetensors allows.
const MAX_HEADER_BYTES: u64 = 100_000_000;
/// By their numbers in `normalizer.flags`.
const FLAGS: [Flags; 3] = [Flags::Standardised, Flags::Centred, Flags::Kept];
/// What stands in the header while the checksum is computed.
const UNSEALED: &str = "0000000000000000000000000000000000000000000000000000000000000000";

pub(crate) struct Checkpoint {
    pub label: Label,
    /// Not every checkpoint of format 1 has one.
    pub owner: Option<Owner>,
    pub config: Config,
    pub policy: Policy,
    /// Reading leaves its segments out; only a resume needs them.
    pub snapshot: Snapshot,
    pub record: Record,
}

/// Why a checkpoint cannot be used.
pub(crate) enum Unusable {
    /// An earlier one may serve instead.
    Damaged(String),
    /// Going back to an earlier one would throw away good work.
    Refused(Error),
}

impl Unusable {
    pub fn into_error(self, path: &Path) -> Error {
        match self {
            Self::Refused(error) => error,
            Self::Damaged(why) => Error::input(format!("{} is damaged: {why}", path.display())),
        }
    }
}

impl<E: std::error::Error> From<E> for Unusable {
    fn from(error: E) -> Self {
        Self::Damaged(error.to_string())
    }
}

/// A tensor's name, type, shape and bytes.
pub(crate) type Tensor = (String, Dtype, Vec<usize>, Vec<u8>);

pub(crate) fn safetensors(
    tensors: &[Tensor],
    metadata: HashMap<String, String>,
) -> Result<Vec<u8>> {
    let views = tensors.iter().map(|(name, dtype, shape, bytes)| {
        Ok((name, TensorView::new(*dtype, shape.clone(), bytes)?))
    });
    (views.collect::<Result<Vec<_>, _>>())
        .and_then(|views| safetensors::serialize(views, Some(metadata)))
        .map_err(Error::failed)
}

impl Checkpoint {
    /// For a best policy that a newer checkpoint follows at once.
    pub fn policy_only(mut self) -> Self {
        self.label.policy_only = !std::mem::take(&mut self.snapshot.segments).is_empty();
        self
    }

    /// Without what only training needs.
    pub fn for_acting(self) -> Self {
        Self { snapshot: Snapshot::empty(self.label.step), record: Record::default(), ..self }
    }

    /// Into a folder that is there.
    pub fn write(self, path: &Path) -> Result<Written> {
        self.with_pieces(|pieces| {
            files::write_in_folder(path, |file| {
                pieces.iter().try_for_each(|piece| file.write_all(piece))
            })
        })
    }

    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        self.with_pieces(|pieces| Ok(pieces.concat()))
    }

    /// Gives `take` the file's bytes, in pieces that are not copied together.
    fn with_pieces<T>(&self, take: impl FnOnce(&[&[u8]]) -> Result<T>) -> Result<T> {
        // First, so that its secrets are known wherever the environments have put them.
        let config = secret::conceal(&self.config.to_json());
        let Policy { model, weights, normalizer } = &self.policy;
        let mut tensors: Vec<Tensor> = vec![];
        for tensor in &model.network.tensors {
            let bytes = packed::to_bytes(&weights[tensor.range.clone()]);
            tensors.push((tensor.name.clone(), Dtype::F32, tensor.shape.clone(), bytes));
        }
        if let Some(Normalizer { moments, epsilon, clip, flags, peers }) = normalizer {
            let flags = FLAGS.iter().position(|known| known == flags).expect("all are listed");
            let peers = Vec::from_iter(peers.iter().map(|peer| peer.map_or(-1.0, f64::from)));
            for (name, values) in [
                ("mean", &moments.mean[..]),
                ("m2", &moments.m2),
                ("count", &[moments.count as f64]),
                ("epsilon", &[*epsilon]),
                ("clip", &[f64::from(*clip)]),
                ("flags", &[flags as f64]),
                ("peers", &peers),
            ] {
                if values.is_empty() {
                    continue;
                }
                let bytes = values.iter().flat_map(|x| x.to_le_bytes()).collect();
                tensors.push((format!("normalizer.{name}"), Dtype::F64, vec![values.len()], bytes));
            }
        }
        let spaces = stored::Spaces::from(model.spec.clone()).encode()?;
        let training = self.snapshot.training(&self.record)?;
        for (name, bytes) in [("spaces", spaces), ("training", training)] {
            tensors.push((name.into(), Dtype::U8, vec![bytes.len()], bytes));
        }
        // Wider numbers come first, so that each is aligned.
        tensors.sort_by_key(|(_, dtype, ..)| std::cmp::Reverse(dtype.bitsize()));
        let all_actions: Rope = self.snapshot.actions.iter().flatten().collect();
        let actions = all_actions.len();
        let layout = (tensors.iter())
            .map(|(name, dtype, shape, bytes)| (name.as_str(), *dtype, shape.clone(), bytes.len()))
            .chain((actions > 0).then(|| ("actions", Dtype::U8, vec![actions], actions)));
        let metadata = [
            ("format", FORMAT.to_string()),
            ("label", serde_json::to_string(&self.label).map_err(Error::failed)?),
            ("run", serde_json::to_string(&self.owner).map_err(Error::failed)?),
            ("config", config.to_string()),
            ("model", serde_json::to_string(&model::Model::of(model)).map_err(Error::failed)?),
            ("sha256", UNSEALED.into()),
        ];
        let mut header = header(layout, metadata.map(|(key, value)| (key.into(), value)).into())?;
        let body = tensors.iter().map(|(.., bytes)| &bytes[..]).chain(all_actions.pieces());
        let body: Vec<&[u8]> = body.collect();
        let checksum = sha256_of([&[&header[..]], &body[..]].concat());
        let seal = seal_at(&header).expect("it was just written");
        header[seal].copy_from_slice(checksum.as_bytes());
        take(&[&[&header[..]], &body[..]].concat())
    }

    pub fn read(path: &Path) -> Result<Self, Unusable> {
        let file =
            std::fs::read(path).map_err(|error| Unusable::Refused(Error::reading(path, error)))?;
        Self::from_bytes(file, path)
    }

    /// `path` is only for errors.
    pub fn from_bytes(mut file: Vec<u8>, path: &Path) -> Result<Self, Unusable> {
        let damaged = |why: &str| Unusable::Damaged(why.into());
        let seal = seal_at(&file).ok_or_else(|| damaged("it has no checksum"))?;
        let stated = file[seal.clone()].to_vec();
        file[seal].copy_from_slice(UNSEALED.as_bytes());
        if sha256(&file).as_bytes() != stated {
            return Err(damaged("its checksum does not match"));
        }

        let (_, header) = SafeTensors::read_metadata(&file)?;
        let entry = |key: &str| {
            header.metadata().as_ref().and_then(|all| all.get(key)).map_or("", |text| text)
        };
        if entry("format").parse::<u64>()? > FORMAT {
            let problem = format!("it has format {}, and needs a newer rlkit", entry("format"));
            return Err(Unusable::Refused(Error::reading(path, problem)));
        }
        let config =
            Draft::from_json(&serde_json::from_str(entry("config"))?, &path.to_string_lossy())
                .and_then(|draft| draft.resolve(&[""; 0]))
                .map_err(Unusable::Refused)?;
        let tensors = SafeTensors::deserialize(&file)?;
        let spec =
            rmp_serde::from_slice::<stored::Spaces>(tensors.tensor("spaces")?.data())?.into();
        let model = match entry("model") {
            "" => Model::actor_critic(&config, &spec, &Default::default()),
            described => serde_json::from_str::<model::Model>(described)?.on(spec),
        };
        let mut weights = vec![];
        for expected in &model.network.tensors {
            weights.extend(packed::from_bytes(tensors.tensor(&expected.name)?.data()));
            if weights.len() != expected.range.end {
                return Err(damaged("its tensors do not fit its model"));
            }
        }
        let normalizer = read_normalizer(&tensors);
        let label: Label = serde_json::from_str(entry("label"))?;
        let actions = tensors.tensor("actions").map_or(&[][..], |found| found.data());
        let (snapshot, record) =
            Snapshot::read(label.step, tensors.tensor("training")?.data(), actions)?;
        let policy = Policy { model: model.into(), weights, normalizer };
        policy
            .check()
            .map_err(|why| Unusable::Damaged(format!("its policy cannot be run: {why}")))?;
        let owner = serde_json::from_str(entry("run")).ok();
        Ok(Self { label, owner, config, policy, snapshot, record })
    }
}

/// What a safetensors file starts with, for tensors of these names, types, shapes and bytes. The
/// library would write it only along with one more copy of all of them.
fn header<'a>(
    tensors: impl Iterator<Item = (&'a str, Dtype, Vec<usize>, usize)>,
    metadata: HashMap<String, String>,
) -> Result<Vec<u8>> {
    let mut end = 0;
    let place = |(name, dtype, shape, bytes): (&str, _, _, _)| {
        end += bytes;
        (name.to_owned(), TensorInfo { dtype, shape, data_offsets: (end - bytes, end) })
    };
    let header = Metadata::new(Some(metadata), tensors.map(place).collect());
    let mut json = serde_json::to_vec(&header.map_err(Error::failed)?).map_err(Error::failed)?;
    json.resize(json.len().next_multiple_of(8), b' ');
    Ok([&(json.len() as u64).to_le_bytes()[..], &json].concat())
}

fn read_normalizer(tensors: &SafeTensors) -> Option<Normalizer> {
    let floats = |name: &str| -> Option<Vec<f64>> {
        let tensor = tensors.tensor(&format!("normalizer.{name}")).ok()?;
        Some(tensor.data().as_chunks().0.iter().copied().map(f64::from_le_bytes).collect())
    };
    let one = |name: &str| floats(name)?.first().copied();
    let moments = Moments { count: one("count")? as u64, mean: floats("mean")?, m2: floats("m2")? };
    let (epsilon, clip) = (one("epsilon")?, one("clip")? as f32);
    let flags = FLAGS.get(one("flags").unwrap_or(0.0) as usize).copied().unwrap_or(FLAGS[0]);
    let peers =
        floats("peers").into_iter().flatten().map(|peer| (peer >= 0.0).then_some(peer as u32));
    Some(Normalizer { moments, epsilon, clip, flags, peers: peers.collect() })
}

impl Label {
    /// Reads only the header, and so verifies nothing.
    pub fn read(path: &Path) -> Option<Self> {
        let (mut file, mut length) = (std::fs::File::open(path).ok()?, [0; 8]);
        file.read_exact(&mut length).ok()?;
        let header =
            std::io::BufReader::new(file.take(u64::from_le_bytes(length).min(MAX_HEADER_BYTES)));
        let header: serde_json::Value = serde_json::from_reader(header).ok()?;
        serde_json::from_str(header["__metadata__"]["label"].as_str()?).ok()
    }
}

/// Where the checksum's digits are. Inside the other entries every quote is escaped, so the first
/// match is the real one.
fn seal_at(file: &[u8]) -> Option<std::ops::Range<usize>> {
    let key = br#""sha256":""#;
    let start = file.windows(key.len()).position(|window| window == key)? + key.len();
    Some(start..start + UNSEALED.len()).filter(|seal| seal.end <= file.len())
}
