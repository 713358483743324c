//! Event files that TensorBoard reads.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::{SystemTime, UNIX_EPOCH};

use prost::Message;
use serde_json::{Map, Value};

use super::settings::{flatten, spell};
use crate::Result;
use crate::files::Appender;

const PREFIX: &str = "events.out.tfevents.";

#[derive(Message)]
struct Event {
    #[prost(double, tag = "1")]
    wall_time: f64,
    #[prost(uint64, tag = "2")]
    step: u64,
    #[prost(string, optional, tag = "3")]
    file_version: Option<String>,
    #[prost(message, optional, tag = "5")]
    summary: Option<Scalars>,
    #[prost(message, optional, tag = "7")]
    session_log: Option<SessionLog>,
}

#[derive(Message)]
struct Scalars {
    #[prost(message, repeated, tag = "1")]
    values: Vec<Scalar>,
}

#[derive(Message)]
struct Scalar {
    #[prost(string, tag = "1")]
    tag: String,
    /// Part of a `oneof`, so it has to be written even when it is zero.
    #[prost(float, optional, tag = "2")]
    value: Option<f32>,
    #[prost(message, optional, tag = "9")]
    metadata: Option<Metadata>,
}

#[derive(Message)]
struct Metadata {
    #[prost(message, optional, tag = "1")]
    plugin: Option<Plugin>,
}

#[derive(Message)]
struct Plugin {
    #[prost(string, tag = "1")]
    name: String,
    /// Bytes to TensorBoard, which are written as a message is.
    #[prost(message, optional, tag = "2")]
    content: Option<Hparams>,
}

#[derive(Message)]
struct Hparams {
    #[prost(message, optional, tag = "3")]
    session_start: Option<SessionStart>,
}

#[derive(Message)]
struct SessionStart {
    #[prost(btree_map = "string, message", tag = "1")]
    hparams: BTreeMap<String, Hparam>,
    #[prost(double, tag = "5")]
    start_time: f64,
}

/// A `google.protobuf.Value`, which has one of these.
#[derive(Clone, PartialEq, Message)]
struct Hparam {
    #[prost(double, optional, tag = "2")]
    number: Option<f64>,
    #[prost(string, optional, tag = "3")]
    text: Option<String>,
    #[prost(bool, optional, tag = "4")]
    flag: Option<bool>,
}

#[derive(Message)]
struct SessionLog {
    /// 1 is a start, at which TensorBoard forgets what it has from that step on.
    #[prost(int32, tag = "1")]
    status: i32,
}

pub(super) struct Board(Appender);

impl Board {
    /// Starts a new event file in `dir`, superseding earlier ones from `first_step` on.
    pub fn start(dir: &Path, first_step: u64) -> Result<Self> {
        // TensorBoard reads files in the order of their names.
        let name = format!("{PREFIX}{:.6}.{}", now(), std::process::id());
        let mut board = Self(Appender::open(&dir.join(name))?);
        board.record(Event { file_version: Some("brain.Event:2".into()), ..Event::default() })?;
        let session_log = Some(SessionLog { status: 1 });
        board.record(Event { step: first_step, session_log, ..Event::default() })?;
        Ok(board)
    }

    pub fn is_in(dir: &Path) -> bool {
        let mut entries = dir.read_dir().into_iter().flatten().flatten();
        entries.any(|entry| entry.file_name().as_encoded_bytes().starts_with(PREFIX.as_bytes()))
    }

    /// For TensorBoard's HParams tab, by dotted key. A null would make its whole column text, and so is
    /// left out.
    pub fn hyperparameters(&mut self, config: &Value) -> Result<()> {
        let mut keys = Map::new();
        flatten("", config, &mut keys);
        let hparam = |(key, value): (String, Value)| {
            let (number, flag) = (value.as_f64(), value.as_bool());
            let text = (number.is_none() && flag.is_none()).then(|| spell(&value));
            (!value.is_null()).then_some((key, Hparam { number, text, flag }))
        };
        let start = SessionStart {
            hparams: keys.into_iter().filter_map(hparam).collect(),
            start_time: now(),
        };
        let content = Some(Hparams { session_start: Some(start) });
        let metadata = Some(Metadata { plugin: Some(Plugin { name: "hparams".into(), content }) });
        let values =
            vec![Scalar { tag: "_hparams_/session_start_info".into(), value: None, metadata }];
        self.record(Event { summary: Some(Scalars { values }), ..Event::default() })
    }

    pub fn scalars(
        &mut self,
        step: u64,
        figures: impl Iterator<Item = (String, f64)>,
    ) -> Result<()> {
        let values = figures
            .map(|(tag, value)| Scalar { tag, value: Some(value as f32), metadata: None })
            .collect();
        self.record(Event { step, summary: Some(Scalars { values }), ..Event::default() })
    }

    fn record(&mut self, event: Event) -> Result<()> {
        let data = Event { wall_time: now(), ..event }.encode_to_vec();
        let length = (data.len() as u64).to_le_bytes();
        self.0.append(&[&length[..], &checksum(&length), &data, &checksum(&data)].concat())
    }
}

fn checksum(bytes: &[u8]) -> [u8; 4] {
    crc32c::crc32c(bytes).rotate_right(15).wrapping_add(0xa282_ead8).to_le_bytes()
}

fn now() -> f64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs_f64()
}
