//! Figures from the Python `@packplot` decorator, which hold a pickle of
//! `(arguments, source, function name)`.

use std::collections::BTreeSet;

use super::payload::{MAX_BYTES, MAX_FILES};
use super::{Payload, Recipe};
use crate::pickle::{Array, Elements, Id, Pickle, Value};
use crate::{Error, Result};

pub(super) const ARGUMENTS_FILE: &str = "arguments.json";
pub(super) const PICKLE_FILE: &str = "payload.pickle";
pub(super) const SOURCE_FILE: &str = "source.py";
const MAX_DEPTH: usize = 100;

pub(super) fn read(bytes: &[u8]) -> Result<Payload> {
    let pickle = Pickle::read(bytes)?;
    let parts = pickle.sequence(pickle.root).and_then(|parts| <[Id; 3]>::try_from(parts).ok());
    let Some((arguments, [_, Value::Text(source), Value::Text(function)])) =
        parts.map(|parts| (parts[0], parts.map(|id| pickle.value(id))))
    else {
        return Err(Error::damaged("its pickle is not (arguments, source, function name)"));
    };
    // A shared object is written out at each use, so a tiny pickle can stand for terabytes.
    let budget = MAX_BYTES.min((32 << 20) + 16 * bytes.len());
    let mut writer = Writer {
        pickle: &pickle,
        budget,
        json: vec![],
        path: vec![],
        arrays: vec![],
        lost: BTreeSet::new(),
    };
    writer.value(arguments, 0)?;
    writer.json.push(b'\n');

    let mut payload = Payload::new()
        .with_source(SOURCE_FILE, source.as_bytes())
        .with_data(ARGUMENTS_FILE, writer.json)
        .with_data(PICKLE_FILE, bytes);
    for (name, npy) in writer.arrays {
        payload = payload.with_data(name, npy);
    }
    payload.recipe = Recipe::Packplot { function: function.into() };
    let warning = |name| {
        format!(
            "argument `{name}` cannot all be read without running code; arguments.json has null there, and {PICKLE_FILE} has the original"
        )
    };
    payload.warnings = writer.lost.into_iter().map(warning).collect();
    Ok(payload)
}

/// Writes `arguments.json`, and collects the arrays on its way.
struct Writer<'a> {
    pickle: &'a Pickle<'a>,
    /// What the JSON may grow to. Arrays' files count against it too.
    budget: usize,
    json: Vec<u8>,
    /// The keys and indices that lead to the value being written.
    path: Vec<Step>,
    arrays: Vec<(String, Vec<u8>)>,
    /// The arguments with something opaque in them.
    lost: BTreeSet<String>,
}

enum Step {
    Key(String),
    Index(usize),
}

impl Writer<'_> {
    fn value(&mut self, id: Id, depth: usize) -> Result<()> {
        if depth > MAX_DEPTH {
            return Err(Error::input(format!(
                "its pickle is nested more than {MAX_DEPTH} levels deep, or holds itself"
            )));
        }
        match self.pickle.value(id) {
            Value::Scalar(value) => self.scalar(&value),
            Value::Digits(digits) => self.text(&digits),
            Value::Text(text) => self.scalar(&text),
            Value::Bytes(bytes) => match str::from_utf8(bytes) {
                Ok(text) => self.scalar(&text),
                Err(_) => self.list(bytes.len(), |writer, index| writer.scalar(&bytes[index])),
            },
            Value::Sequence(items) => {
                self.list(items.len(), |writer, index| writer.value(items[index], depth + 1))
            }
            Value::Dict(items) => self.dict(items, depth + 1),
            Value::Range { start, stop, step } => {
                let [start, stop, step] = [start, stop, step].map(i128::from);
                let count =
                    (stop - start + step - step.signum()).checked_div(step).unwrap_or(0).max(0);
                self.list(count as usize, |writer, index| {
                    writer.scalar(&(start + step * index as i128))
                })
            }
            Value::Array(array) => {
                self.keep_array(&array)?;
                self.axis(&array, 0, 0, depth + 1)
            }
            Value::Opaque => {
                if self.lost.len() < 20 {
                    self.lost.insert(self.name(1));
                }
                self.text("null")
            }
        }
    }

    fn list(
        &mut self,
        count: usize,
        mut item: impl FnMut(&mut Self, usize) -> Result<()>,
    ) -> Result<()> {
        self.text("[")?;
        for index in 0..count {
            self.text(if index > 0 { ", " } else { "" })?;
            self.path.push(Step::Index(index));
            item(self, index)?;
            self.path.pop();
        }
        self.text("]")
    }

    fn dict(&mut self, items: &[Id], depth: usize) -> Result<()> {
        // Each argument gets a line of its own.
        let [open, separator, close] =
            if depth == 1 { ["{\n  ", ",\n  ", "\n}"] } else { ["{", ", ", "}"] };
        self.text(open)?;
        for (index, &[key, value]) in items.as_chunks().0.iter().enumerate() {
            self.text(if index > 0 { separator } else { "" })?;
            // JSON's keys are text, so any other key becomes the text of its JSON.
            let start = self.json.len();
            self.value(key, depth)?;
            let written = String::from_utf8_lossy(&self.json.split_off(start)).into_owned();
            let key = serde_json::from_str(&written).unwrap_or(written);
            self.scalar(&key)?;
            self.text(": ")?;
            self.path.push(Step::Key(key.chars().take(80).collect()));
            self.value(value, depth)?;
            self.path.pop();
        }
        self.text(close)
    }

    /// Writes the part of `array` that starts at element `offset` and runs along `axis`.
    fn axis(&mut self, array: &Array, axis: usize, offset: usize, depth: usize) -> Result<()> {
        let Some(&length) = array.shape.get(axis) else {
            return match array.elements {
                Elements::Objects(objects) => self.value(objects[offset], depth),
                Elements::Raw { dtype, bytes, .. } => {
                    self.budget = self.budget.saturating_sub(dtype.size() / 16);
                    self.scalar(&dtype.to_json(&bytes[offset * dtype.size()..][..dtype.size()]))
                }
            };
        };
        let fortran = matches!(array.elements, Elements::Raw { fortran: true, .. });
        let stride: usize =
            if fortran { &array.shape[..axis] } else { &array.shape[axis + 1..] }.iter().product();
        self.list(length, |writer, index| {
            writer.axis(array, axis + 1, offset + index * stride, depth + 1)
        })
    }

    fn keep_array(&mut self, array: &Array) -> Result<()> {
        let Elements::Raw { dtype, fortran, bytes } = array.elements else { return Ok(()) };
        if self.arrays.len() + 3 >= MAX_FILES {
            return Err(Error::input(format!(
                "its pickle is past the limit of {MAX_FILES} arrays"
            )));
        }
        self.budget = self.budget.saturating_sub(bytes.len());
        self.text("")?;
        self.arrays.push((self.name(usize::MAX) + ".npy", dtype.npy(&array.shape, fortran, bytes)));
        Ok(())
    }

    /// The first `steps` of the path as a file's stem, such as `curves.ppo.0`.
    fn name(&self, steps: usize) -> String {
        let spell = |step: &Step| match step {
            Step::Key(key) => key.replace(|c: char| !c.is_alphanumeric() && c != '-', "_"),
            Step::Index(index) => index.to_string(),
        };
        let name = self.path.iter().take(steps).map(spell).collect::<Vec<_>>().join(".");
        name[..name.floor_char_boundary(200)].to_owned()
    }

    fn scalar(&mut self, value: &impl serde::Serialize) -> Result<()> {
        serde_json::to_writer(&mut self.json, value).map_err(Error::failed)?;
        self.text("")
    }

    fn text(&mut self, text: &str) -> Result<()> {
        self.json.extend_from_slice(text.as_bytes());
        if self.json.len() > self.budget {
            return Err(Error::input(
                "its pickle expands past the limit for its size, like a decompression bomb",
            ));
        }
        Ok(())
    }
}
