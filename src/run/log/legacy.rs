//! Logs of the Python script that rlkit replaces. Their `!!python/` tags are read as data.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Map, Value as Json};

use super::event::EventLine;
use super::header::{MAX_BYTES, MAX_DEPTH, damaged};
use super::{Header, Overview, Status};
use crate::Result;
use crate::pickle::Dtype;
use crate::run::{Run, variables, warn_once};
use crate::yaml::{self, Limits, Node, Value};

/// The run, and its losses as progress lines.
pub(super) fn read(run: &Run, text: &str) -> Result<(Overview, Vec<u8>)> {
    let root = parse(run, text)?;
    let text_of = |key| root.get(key).filter(|node| !node.is_null())?.text().map(String::from);
    if root.get("experiment_id").is_none() && root.get("datetime").is_none() {
        return Err(damaged(&run.log, "it has neither `format` nor `experiment_id`"));
    }
    let file_stem = || run.log.file_stem().unwrap_or_default().display().to_string();
    let header = Header {
        id: text_of("experiment_id").unwrap_or_else(file_stem),
        name: text_of("experiment_name").unwrap_or_default(),
        started: text_of("datetime").map(|time| time.replacen(' ', "T", 1)),
        pid: text_of("pid").and_then(|pid| pid.parse().ok()),
        config: root.get("config").map_or(Json::Null, plain_data),
        env_vars: variables::select(root.get("env_vars").map(environment).unwrap_or_default(), &[]),
        code: Map::from_iter([("script".into(), text_of("code").into())]).into(),
        ..Header::default()
    };
    let mut overview = Overview::new(run, header);
    // Keys are sorted, so `pid` is the first to go when a write is cut off.
    let torn = overview.header.pid.is_none();
    overview.status = if torn { Status::Killed } else { Status::Finished };
    let mut losses: Vec<_> = root.get("loss").map_or(&[][..], items).iter().map(loss).collect();
    if torn {
        warn_once(format!("{}: the log is cut off; skipped its torn end", run.log.display()));
        losses.pop_if(|last| last.is_none());
    }
    let unreadable = losses.iter().filter(|loss| loss.is_none()).count();
    if unreadable > 0 {
        warn_once(format!("{}: {unreadable} losses are not plain numbers", run.log.display()));
    }
    overview.steps = losses.len().saturating_sub(1) as u64;
    let lines = losses.into_iter().zip(0..).flat_map(|(loss, step)| {
        let mut line = EventLine::new("progress", step);
        loss.inspect(|loss| line.figure("loss", *loss));
        line.finish().into_bytes()
    });
    Ok((overview, lines.collect()))
}

fn parse(run: &Run, text: &str) -> Result<Node> {
    // Each NumPy scalar repeats its dtype by alias: 20 values in 75 bytes.
    let limits = Limits { nodes: 250_000 + text.len() / 3, bytes: 2 * MAX_BYTES, depth: MAX_DEPTH };
    let source = run.log.to_string_lossy();
    let (whole, last) = text.split_at(text.rfind('\n').map_or(0, |end| end + 1));
    let text = if last.starts_with("pid: ") && last.len() > 5 { text } else { whole };
    yaml::parse(text, &source, limits).or_else(|error| {
        // The cut may be inside a quoted text. Then the last top-level key has to go.
        let starts_key = |(at, _): &(usize, &str)| text[at + 1..].starts_with(char::is_lowercase);
        match text.rmatch_indices('\n').find(starts_key) {
            Some((at, _)) if !text[at..].starts_with("\npid:") => {
                yaml::parse(&text[..at], &source, limits)
            }
            _ => Err(error),
        }
    })
}

fn items(node: &Node) -> &[Node] {
    match &node.value {
        Value::List(items) => items,
        _ => &[],
    }
}

fn has_tag(node: &Node, ending: &str) -> bool {
    node.tag.as_ref().is_some_and(|tag| tag.ends_with(ending))
}

fn binary(node: &Node) -> Option<Vec<u8>> {
    let text = node.text().filter(|_| has_tag(node, "binary"))?;
    BASE64_STANDARD.decode(text.split_whitespace().collect::<String>()).ok()
}

/// `numpy.core.multiarray.scalar(dtype, bytes)`.
fn numpy_scalar(node: &Node) -> Option<(Dtype, Vec<u8>)> {
    let [dtype, bytes] = items(node) else { return None };
    let code = items(dtype.get("args")?).first()?.text()?;
    let order = items(dtype.get("state")?).get(1)?.text()?;
    let (dtype, bytes) = (Dtype::new(code, order)?, binary(bytes)?);
    (has_tag(node, "multiarray.scalar") && bytes.len() == dtype.size()).then_some((dtype, bytes))
}

fn loss(node: &Node) -> Option<f64> {
    match &node.value {
        Value::Plain(text) => yaml::number(text),
        _ => numpy_scalar(node).and_then(|(dtype, bytes)| dtype.number(&bytes)),
    }
}

/// Tuples become lists, NumPy scalars numbers, and objects their attributes. The environment stays
/// hidden wherever it turns up.
fn plain_data(node: &Node) -> Json {
    if let Some((dtype, bytes)) = numpy_scalar(node) {
        return dtype.to_json(&bytes);
    }
    match &node.value {
        _ if has_tag(node, "os._Environ") => variables::select(environment(node), &[]).into(),
        Value::List(items) => items.iter().map(plain_data).collect(),
        Value::Map(entries) => {
            let name =
                |key: &Node| key.text().map_or_else(|| yaml::flow(&key.to_json()), Into::into);
            entries.iter().map(|(key, value)| (name(key), plain_data(value))).collect()
        }
        // PyYAML leaves `12e45678` and `1e-3` bare because to it they are text.
        Value::Plain(text)
            if text.contains(['e', 'E']) && !text.contains('.') && yaml::number(text).is_some() =>
        {
            text.as_str().into()
        }
        _ => node.to_json(),
    }
}

fn environment(node: &Node) -> Vec<(String, String)> {
    let Value::Map(entries) = &node.get("_data").unwrap_or(node).value else { return vec![] };
    let text = |node: &Node| match binary(node) {
        Some(bytes) => Some(String::from_utf8_lossy(&bytes).into_owned()),
        None => node.text().map(String::from),
    };
    entries.iter().filter_map(|(name, value)| text(name).zip(text(value))).collect()
}
