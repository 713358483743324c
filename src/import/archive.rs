//! What Stable-Baselines3's `save` writes: a ZIP with settings in JSON, and with tensors in more ZIPs,
//! as `torch.save` makes them.

use std::collections::BTreeMap;
use std::io::{Cursor, Read};

use base64::prelude::{BASE64_STANDARD, Engine};
use indicatif::HumanBytes;
use serde_json::Value;
use zip::ZipArchive;

use crate::math::packed;
use crate::nn::graph::op::size;
use crate::nn::graph::places::Picks;
use crate::pickle::{Found, Pickle};
use crate::terminal::one_line;
use crate::{Error, Result};

/// Of a file, of each part once it is unpacked, and of all its tensors together.
pub(super) const MAX_BYTES: u64 = 2 << 30;

#[derive(Clone)]
pub(super) struct Tensor {
    pub shape: Vec<usize>,
    pub values: Vec<f32>,
}

pub(super) struct Archive {
    /// The model's attributes.
    pub data: Value,
    /// Those of its policy, and any temperature.
    pub tensors: BTreeMap<String, Tensor>,
    pub version: String,
}

type Zip<'a> = ZipArchive<Cursor<&'a [u8]>>;

fn part(zip: &mut Zip, name: &str) -> Result<Vec<u8>> {
    let missing = |_| Error::input(format!("it has no `{}`", one_line(name))).hint(WHAT_IT_TAKES);
    let (file, mut bytes) = (zip.by_name(name).map_err(missing)?, vec![]);
    if file.size() > MAX_BYTES {
        return Err(too_large());
    }
    file.take(MAX_BYTES).read_to_end(&mut bytes).map_err(Error::damaged)?;
    Ok(bytes)
}

const WHAT_IT_TAKES: &str = "give the .zip that `model.save` wrote in Stable-Baselines3";

pub(super) fn too_large() -> Error {
    Error::input(format!("it is past the limit of {}", HumanBytes(MAX_BYTES)))
}

impl Archive {
    pub fn read(bytes: &[u8]) -> Result<Self> {
        let no_zip =
            |error| Error::input(format!("it is no whole ZIP file ({error})")).hint(WHAT_IT_TAKES);
        let zip = &mut ZipArchive::new(Cursor::new(bytes)).map_err(no_zip)?;
        // Python writes an infinite number as a bare word, which is no JSON. Within a text, the change is harmless.
        let data = String::from_utf8_lossy(&part(zip, "data")?)
            .replace(": Infinity", ": 1e300")
            .replace(": -Infinity", ": -1e300")
            .replace(": NaN", ": null");
        let data = serde_json::from_str(&data).map_err(Error::damaged)?;
        let mut tensors = read_tensors(&part(zip, "policy.pth")?)?;
        if let Ok(variables) = part(zip, "pytorch_variables.pth") {
            tensors.extend(read_tensors(&variables)?);
        }
        let version = part(zip, "_stable_baselines3_version").unwrap_or_default();
        Ok(Self { data, tensors, version: String::from_utf8_lossy(&version).trim().into() })
    }

    /// The pickle of an attribute that JSON could not hold.
    pub fn pickled(&self, name: &str) -> Result<Vec<u8>> {
        let text = self.data[name][":serialized:"].as_str();
        BASE64_STANDARD
            .decode(text.ok_or_else(|| Error::input(format!("it has no `{name}`")))?)
            .map_err(Error::damaged)
    }
}

fn read_tensors(bytes: &[u8]) -> Result<BTreeMap<String, Tensor>> {
    let zip = &mut ZipArchive::new(Cursor::new(bytes)).map_err(Error::damaged)?;
    let folder =
        zip.file_names().flatten().find_map(|name| Some(name.strip_suffix("data.pkl")?.to_owned()));
    let folder = folder.ok_or_else(|| Error::damaged("its tensors have no index"))?;
    let index = part(zip, &format!("{folder}data.pkl"))?;
    let (index, mut room, mut tensors) =
        (Pickle::read(&index)?, MAX_BYTES as usize / 4, BTreeMap::new());
    for (name, found) in index.top().entries().unwrap_or_default() {
        let unreadable =
            || Error::input(format!("its `{}` is no tensor of float32 or int64", one_line(name)));
        let View { storage, is_whole, start, sides } = View::of(found).ok_or_else(unreadable)?;
        let shape = Vec::from_iter(sides.iter().map(|side| side.0));
        room = room
            .checked_sub(size(&Vec::from_iter(shape.iter().map(|&side| side.max(1)))))
            .ok_or_else(too_large)?;
        let bytes = part(zip, &format!("{folder}data/{storage}"))?;
        let stored: Vec<f32> = match is_whole {
            true => {
                bytes.as_chunks().0.iter().map(|&bytes| i64::from_le_bytes(bytes) as f32).collect()
            }
            false => packed::from_bytes(&bytes),
        };
        let reach = sides.iter().map(|&(length, step)| size(&[length.max(1) - 1, step]));
        if reach.fold(start, usize::saturating_add) >= stored.len() && size(&shape) > 0 {
            return Err(Error::damaged(format!("`{}` lies outside its storage", one_line(name))));
        }
        let values =
            Picks::Strided { start, sides }.indices().into_iter().map(|at| stored[at]).collect();
        tensors.insert(name.into(), Tensor { shape, values });
    }
    Ok(tensors)
}

/// A tensor as PyTorch pickles it.
struct View<'a> {
    storage: &'a str,
    /// Whether it holds int64.
    is_whole: bool,
    start: usize,
    sides: Vec<(usize, usize)>,
}

impl<'a> View<'a> {
    fn of(found: Found<'a>) -> Option<Self> {
        let [storage, start, shape, steps, ..] = found.items()?[..] else { return None };
        let [_, kind, key, ..] = storage.items()?[..] else { return None };
        let is_known = found.name()? == "_rebuild_tensor_v2"
            && ["FloatStorage", "LongStorage"].contains(&kind.name()?);
        is_known.then_some(Self {
            storage: key.text()?,
            is_whole: kind.name()? == "LongStorage",
            start: *start.counts()?.first()?,
            sides: shape.counts()?.into_iter().zip(steps.counts()?).collect(),
        })
    }
}
