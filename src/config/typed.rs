//! Reads a YAML tree as the type that each key wants, with errors that name the place and the key.

use std::fmt::Display;

use serde::de::value::StrDeserializer;
use serde::de::{self, DeserializeOwned, DeserializeSeed, Visitor};

use super::AlgorithmChoice;
use crate::Error;
use crate::terminal::closest;
use crate::yaml::{self, Node, Value};

/// What Stable-Baselines3 and CleanRL call some of our keys. One that starts with a dot is in the
/// algorithm's own.
const FOREIGN_NAMES: [(&str, &str); 30] = [
    ("total_timesteps", "steps"),
    ("n_envs", "workers.envs"),
    ("num_envs", "workers.envs"),
    ("n_steps", "workers.rollout"),
    ("num_steps", "workers.rollout"),
    ("batch_size", "ppo.minibatch"),
    ("n_epochs", "ppo.epochs"),
    ("update_epochs", "ppo.epochs"),
    ("learning_rate", ".lr"),
    ("gae_lambda", "ppo.lambda"),
    ("clip_range", "ppo.clip"),
    ("clip_coef", "ppo.clip"),
    ("ent_coef", "ppo.entropy"),
    ("vf_coef", "ppo.value_coef"),
    ("net_arch", "model.hidden"),
    ("features_extractor_class", "model.module"),
    ("batch_size", ".batch"),
    ("buffer_size", "replay.capacity"),
    ("learning_starts", "replay.warmup"),
    ("replay_buffer_class", "replay.her"),
    ("train_freq", ".updates_per_step"),
    ("train_frequency", ".updates_per_step"),
    ("gradient_steps", ".updates_per_step"),
    ("ent_coef", "sac.alpha"),
    ("policy_frequency", ".policy_delay"),
    ("target_policy_noise", "td3.target_noise"),
    ("target_noise_clip", "td3.noise_clip"),
    ("target_update_interval", "dqn.target_every"),
    ("exploration_fraction", "dqn.anneal"),
    ("exploration_final_eps", "dqn.epsilon"),
];

/// The dotted key that ends in `name`, or that other libraries call so.
fn key_meant_by(name: &str, algorithm: AlgorithmChoice) -> Option<String> {
    let known = super::compare::dotted_keys(algorithm);
    let foreign =
        FOREIGN_NAMES.iter().filter(|(foreign_name, _)| *foreign_name == name).map(|(_, key)| {
            if key.starts_with('.') {
                format!("{}{key}", algorithm.name())
            } else {
                key.to_string()
            }
        });
    let namesakes = known.iter().filter(|known| known.rsplit('.').next() == Some(name)).cloned();
    namesakes.chain(foreign).find(|key| known.contains(key))
}

/// The key that someone who typed `--flag` wanted to set, if any.
pub(crate) fn key_for_flag(flag: &str) -> Option<String> {
    let name = flag.strip_prefix("--")?.replace('-', "_");
    let is_within = |key: &String| format!("{name}.").starts_with(&format!("{key}."));
    let is_key = |algorithm| super::compare::dotted_keys(algorithm).iter().any(is_within);
    let meant =
        || AlgorithmChoice::ALL.into_iter().find_map(|algorithm| key_meant_by(&name, algorithm));
    if AlgorithmChoice::ALL.into_iter().any(is_key) { Some(name.clone()) } else { meant() }
}

/// `key` is that of `node`. Hints name the keys of `algorithm`.
pub(super) fn from_node<T: DeserializeOwned>(
    node: &Node,
    key: &str,
    algorithm: AlgorithmChoice,
) -> crate::Result<T> {
    T::deserialize(Reader { node, key: key.into(), algorithm }).map_err(|Problem(error)| error)
}

#[derive(Debug)]
struct Problem(Error);

impl Display for Problem {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0.fmt(f)
    }
}

impl std::error::Error for Problem {}

impl de::Error for Problem {
    fn custom<T: Display>(message: T) -> Self {
        Self(Error::input(message))
    }
}

type Result<T> = std::result::Result<T, Problem>;

struct Reader<'a> {
    node: &'a Node,
    key: String,
    algorithm: AlgorithmChoice,
}

fn child_key(parent: &str, name: &str) -> String {
    if parent.is_empty() { name.into() } else { format!("{parent}.{name}") }
}

fn excerpt(text: &str) -> String {
    let start: String = text.chars().take(60).collect();
    if start.len() < text.len() { start + "..." } else { start }
}

impl<'a> Reader<'a> {
    fn expected(&self, what: impl Display) -> Problem {
        let found = match &self.node.value {
            _ if self.node.is_null() => "no value".into(),
            Value::Plain(text) | Value::Text(text) => format!("`{}`", excerpt(text)),
            Value::List(_) => "a list".into(),
            Value::Map(_) => "a mapping".into(),
        };
        let subject =
            if self.key.is_empty() { "a config".into() } else { format!("`{}`", self.key) };
        let error = Error::input(format!("{subject} must be {what}, found {found}"));
        Problem(error.at(&self.node.place))
    }

    /// A scalar, quoted or not, as `convert` reads it.
    fn scalar<T>(&self, what: &str, convert: impl Fn(&str) -> Option<T>) -> Result<T> {
        self.node.text().and_then(|text| convert(text.trim())).ok_or_else(|| self.expected(what))
    }

    fn entries(&self, what: impl Display) -> Result<&'a [(Node, Node)]> {
        match &self.node.value {
            Value::Map(entries) => Ok(entries),
            _ if self.node.is_null() => Ok(&[]),
            _ => Err(self.expected(what)),
        }
    }

    fn is_none(&self) -> bool {
        self.node.is_null() || matches!(&self.node.value, Value::Plain(text) if text == "None")
    }

    /// A value of `env.kwargs` or `env.wrappers`, which Python will receive.
    fn free_form(&self) -> Result<serde_json::Value> {
        let inner = |node| Reader { node, key: self.key.clone(), ..*self };
        let entry = |(key, value): &'a (Node, Node)| match key.to_json() {
            serde_json::Value::String(name) => Ok((name, inner(value).free_form()?)),
            _ => Err(inner(key).expected("keyed by text; quote the key")),
        };
        match &self.node.value {
            Value::List(items) => items.iter().map(|item| inner(item).free_form()).collect(),
            Value::Map(entries) => entries.iter().map(entry).collect(),
            _ if self.is_none() => Ok(serde_json::Value::Null),
            _ => Ok(self.node.to_json()),
        }
    }

    fn unknown_key(&self, key: &Node, fields: &[&str]) -> Problem {
        let name = key.text().unwrap_or("?");
        let full = child_key(&self.key, &excerpt(name));
        let known = super::compare::dotted_keys(self.algorithm);
        let applies = |field: &&str| {
            self.algorithm.foreign_keys().all(|key| key != child_key(&self.key, field))
        };
        let fields: Vec<&str> = fields.iter().copied().filter(applies).collect();
        let sibling = closest(name, fields.iter().copied()).map(|name| child_key(&self.key, name));
        let hint = match key_meant_by(name, self.algorithm).or(sibling) {
            _ if known.contains(&full) => "in a file, write a dotted key as nested keys".into(),
            _ if ["eval.id", "eval.kwargs", "eval.wrappers"].contains(&&*full) => {
                format!("did you mean `eval.env.{name}`?")
            }
            Some(meant) => format!("did you mean `{meant}`?"),
            None => format!("the keys here are {}", fields.join(", ")),
        };
        Problem(Error::input(format!("unknown key `{full}`")).at(&key.place).hint(hint))
    }
}

/// Reads `300_000`, `3e5` and `300000.0` alike.
pub(crate) fn count(text: &str) -> Option<u64> {
    let exact = |x: &f64| x.fract() == 0.0 && (0.0..=9e15).contains(x);
    // `300.000` is three hundred in some countries and three hundred thousand in others.
    let ambiguous = text.ends_with(".000");
    let whole = yaml::digits(text)?.parse().ok();
    whole.or_else(|| yaml::number(text).filter(|x| exact(x) && !ambiguous).map(|x| x as u64))
}

impl<'de> de::Deserializer<'de> for Reader<'_> {
    type Error = Problem;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        self.free_form()?.deserialize_any(visitor).map_err(de::Error::custom)
    }

    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        visitor.visit_bool(self.scalar("true or false", yaml::boolean)?)
    }

    fn deserialize_u64<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        visitor.visit_u64(self.scalar("a whole number with no sign, such as 64 or 1e6", count)?)
    }

    fn deserialize_f64<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        let finite = |text: &str| yaml::number(text).filter(|x| x.is_finite());
        visitor.visit_f64(self.scalar("a finite number, such as 0.5 or 3e-4", finite)?)
    }

    fn deserialize_string<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        match self.node.text() {
            _ if self.node.is_null() => visitor.visit_str(""),
            Some(text) if text.contains('\u{fffd}') => Err(self.expected("text saved as UTF-8")),
            Some(text) => visitor.visit_str(text),
            None => Err(self.expected("text")),
        }
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        if self.is_none() { visitor.visit_none() } else { visitor.visit_some(self) }
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        let item =
            |text: &str| Node::new(Value::Plain(text.trim().into()), self.node.place.clone());
        let spelt_out: Vec<Node>;
        let items: &[Node] = match &self.node.value {
            Value::List(items) => items,
            _ if self.node.is_null() => &[],
            Value::Plain(text) if text.contains(",0") => {
                return Err(self.expected("a list, with no separators inside a number"));
            }
            // `model.hidden=64,64` and `devices: cuda:0` need no brackets.
            Value::Plain(text) | Value::Text(text) => {
                spelt_out = text.split(',').map(item).collect();
                &spelt_out
            }
            Value::Map(_) => return Err(self.expected("a list")),
        };
        visitor.visit_seq(Items {
            items: items.iter().enumerate(),
            key: &self.key,
            algorithm: self.algorithm,
        })
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        visitor.visit_map(Entries {
            rest: self.entries("a mapping")?,
            key: &self.key,
            algorithm: self.algorithm,
        })
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value> {
        let entries = self.entries(format_args!("a mapping (keys: {})", fields.join(", ")))?;
        let unknown = |key: &&Node| key.text().is_none_or(|name| !fields.contains(&name));
        match entries.iter().map(|(key, _)| key).find(unknown) {
            Some(key) => Err(self.unknown_key(key, fields)),
            None => visitor.visit_map(Entries {
                rest: entries,
                key: &self.key,
                algorithm: self.algorithm,
            }),
        }
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &str,
        variants: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value> {
        let known = |text: &str| {
            let flag = yaml::boolean(text).map(|flag| flag.to_string());
            variants.iter().find(|word| word.eq_ignore_ascii_case(flag.as_deref().unwrap_or(text)))
        };
        let word = self.scalar(&format!("one of {}", variants.join(", ")), known)?;
        visitor.visit_enum(StrDeserializer::new(word))
    }

    serde::forward_to_deserialize_any! {
        i8 i16 i32 i64 u8 u16 u32 f32 char str bytes byte_buf unit unit_struct newtype_struct
        tuple tuple_struct identifier ignored_any
    }
}

struct Items<'a, I> {
    items: I,
    key: &'a str,
    algorithm: AlgorithmChoice,
}

impl<'de, 'a, I: Iterator<Item = (usize, &'a Node)>> de::SeqAccess<'de> for Items<'_, I> {
    type Error = Problem;

    fn next_element_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>> {
        let Some((index, node)) = self.items.next() else { return Ok(None) };
        seed.deserialize(Reader {
            node,
            key: format!("{}[{index}]", self.key),
            algorithm: self.algorithm,
        })
        .map(Some)
    }
}

struct Entries<'a> {
    rest: &'a [(Node, Node)],
    key: &'a str,
    algorithm: AlgorithmChoice,
}

impl<'de> de::MapAccess<'de> for Entries<'_> {
    type Error = Problem;

    fn next_key_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>> {
        let Some((node, _)) = self.rest.first() else { return Ok(None) };
        let not_text = || {
            Reader { node, key: self.key.into(), algorithm: self.algorithm }
                .expected("keyed by text")
        };
        seed.deserialize(StrDeserializer::new(node.text().ok_or_else(not_text)?)).map(Some)
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value> {
        let (name, node) = self.rest.split_off_first().expect("serde asks for the key first");
        seed.deserialize(Reader {
            node,
            key: child_key(self.key, name.text().unwrap_or("")),
            algorithm: self.algorithm,
        })
    }
}
