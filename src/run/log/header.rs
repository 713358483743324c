//! What a log says before its events.

use std::io::BufRead;
use std::path::Path;

use serde::Serialize;
use serde_json::{Map, Value};

use crate::yaml::{self, Limits, Node};
use crate::{Error, Result};

/// The format that this rlkit writes, and the newest that it reads.
pub(super) const FORMAT: u64 = 1;
/// The most that a header may hold, and a whole log of the Python script.
pub(super) const MAX_BYTES: usize = 128 << 20;
pub(super) const MAX_DEPTH: usize = 128;

#[derive(Clone, Debug, Default, Serialize)]
pub(crate) struct Header {
    pub format: u64,
    pub id: String,
    pub name: String,
    /// RFC 3339, to the microsecond.
    pub started: Option<String>,
    pub pid: Option<u32>,
    pub host: Option<String>,
    pub command: Vec<String>,
    /// The run that this one was started from.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub parent: Option<String>,
    pub config: Value,
    pub env_vars: Map<String, Value>,
    /// Last, since it can be long and lists of runs stop reading there.
    pub code: Value,
}

/// How much of a header's `code` is wanted. It can be megabytes.
#[derive(Clone, Copy, PartialEq)]
pub(in crate::run) enum Code {
    /// It is null.
    None,
    /// Without the texts of files and diffs.
    Hashes,
    Whole,
}

/// The start of a file.
pub(in crate::run) enum Head {
    /// With the number of bytes read, which is where events start if the code was read too.
    Versioned(Box<Header>, u64),
    /// No format number: the whole text, which may be a log of the Python script.
    Foreign(String),
}

impl Header {
    /// Up to and including the `events:` line.
    pub(super) fn to_yaml(&self) -> Result<String> {
        Ok(yaml::block(&serde_json::to_value(self).map_err(Error::failed)?) + "events:\n")
    }

    fn from_node(root: &Node, path: &Path) -> Result<Self> {
        let json = |key| root.get(key).map_or(Value::Null, Node::to_json);
        let text = |key| root.get(key).filter(|node| !node.is_null())?.text().map(String::from);
        let format =
            json("format").as_u64().ok_or_else(|| damaged(path, "`format` is no number"))?;
        if format > FORMAT {
            let problem =
                format!("log format {format} needs a newer rlkit; this one reads {FORMAT}");
            return Err(Error::input(problem).at(path.display()));
        }
        let words = match root.get("command").map(|node| &node.value) {
            Some(yaml::Value::List(words)) => words.as_slice(),
            _ => &[],
        };
        Ok(Self {
            format,
            id: text("id").ok_or_else(|| damaged(path, "it has no `id`"))?,
            name: text("name").unwrap_or_default(),
            started: text("started"),
            pid: text("pid").and_then(|pid| pid.parse().ok()),
            host: text("host"),
            command: words.iter().filter_map(Node::text).map(String::from).collect(),
            parent: text("parent"),
            config: json("config"),
            env_vars: json("env_vars").as_object().cloned().unwrap_or_default(),
            code: json("code"),
        })
    }
}

impl crate::run::Run {
    /// The whole header of one of rlkit's own logs, as it was before any resume.
    pub fn first_header(&self) -> Result<Header> {
        match Head::read(std::io::BufReader::new(self.open()?), &self.log, Code::Whole)? {
            Head::Versioned(header, ..) => Ok(*header),
            Head::Foreign(_) => Err(damaged(&self.log, "rlkit did not write it")),
        }
    }
}

impl Head {
    pub fn read(reader: impl BufRead, path: &Path, code: Code) -> Result<Self> {
        let is_keyed_text = |line: &[u8]| {
            !line.trim_ascii_start().starts_with(b"- ")
                && memchr::memmem::find(&line[..256], b": \"").is_some()
        };
        let mut reader = reader.take(MAX_BYTES as u64);
        let (mut text, mut read) = (Vec::new(), 0);
        let (mut has_format, mut has_variables, mut in_code) = (false, false, false);
        loop {
            let start = text.len();
            read += reader.read_until(b'\n', &mut text).map_err(|e| Error::reading(path, e))?;
            let line = &text[start..];
            let line = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line);
            if read == MAX_BYTES {
                return Err(damaged(path, "it has no events in its first 128 MiB"));
            }
            if line.is_empty() {
                if !has_format {
                    return Ok(Self::Foreign(yaml::decode(&text)));
                }
                // A newer format need not have an `events:` line, and deserves its own message.
                parse(&text, path)?;
                return Err(damaged(path, "it ends before `events:`"));
            }
            has_format |= line.starts_with(b"format:");
            has_variables |= line.starts_with(b"env_vars:");
            let is_events = line.starts_with(b"events:");
            if line[0].is_ascii_alphabetic() {
                in_code = has_format && line.starts_with(b"code:");
            }
            // The logger writes a text on one line, however long.
            let is_text = line.len() > 256 && line.ends_with(b"\"\n") && is_keyed_text(line);
            let skips_code = in_code && code == Code::None;
            if skips_code || is_events || in_code && code == Code::Hashes && is_text {
                text.truncate(start);
            }
            if is_events || skips_code && has_variables {
                return Ok(Self::Versioned(parse(&text, path)?.into(), read as u64));
            }
        }
    }
}

fn parse(text: &[u8], path: &Path) -> Result<Header> {
    let limits = Limits { nodes: 250_000 + text.len(), bytes: MAX_BYTES, depth: MAX_DEPTH };
    let root = yaml::parse(&yaml::decode(text), &path.to_string_lossy(), limits)?;
    Header::from_node(&root, path)
}

pub(super) fn damaged(path: &Path, why: &str) -> Error {
    Error::input(format!("{} is not a run's log, or is damaged: {why}", path.display()))
}
