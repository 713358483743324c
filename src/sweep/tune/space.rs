//! The keys that a search sets, and the values that each may take.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::config::{Config, value_at};
use crate::{Error, Result, yaml};

/// A drawn number is cut to as few digits as move it by less than this share of its range.
const GRAIN: f64 = 0.005;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Dimension {
    pub key: String,
    #[serde(flatten)]
    pub values: Values,
}

/// Each value has a position from 0 to below 1, which is all that the sampler sees.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub(crate) enum Values {
    /// With both ends.
    Range { low: f64, high: f64, log: bool, whole: bool },
    /// As typed. Numbers are in order, so that neighbours can stand in for each other.
    List { among: Vec<String> },
}

impl Dimension {
    /// Reads `KEY=LOW..HIGH[:log]` or `KEY=A,B,C`. `baseline` tells which keys take fractions.
    pub fn parse(argument: &str, baseline: &Config) -> Result<Self> {
        let refuse = |problem: &str| Error::input(format!("--search {argument}: {problem}"));
        let (key, text) = argument.split_once('=').ok_or_else(|| {
            refuse("expected KEY=LOW..HIGH, KEY=LOW..HIGH:log or KEY=A,B,C, such as ppo.lr=1e-4..1e-2:log")
        })?;
        let (key, text) = (key.trim(), text.trim());
        let values = match text
            .split_once("..")
            .filter(|(low, _)| yaml::number(low.trim()).is_some())
        {
            Some((low, rest)) => {
                if rest.starts_with('.') {
                    return Err(refuse("a range has two dots, and a fraction after them its zero"));
                }
                let (high, scale) = rest.split_once(':').unwrap_or((rest, "linear"));
                let ends = [low.trim(), high.trim()];
                let [Some(low), Some(high)] =
                    ends.map(|end| yaml::number(end).filter(|x| x.abs() < 1e300))
                else {
                    return Err(refuse("both ends of a range must be numbers"));
                };
                let log = scale.trim() == "log";
                if !log && scale.trim() != "linear" {
                    return Err(refuse("only `:log` may follow a range"));
                } else if low >= high {
                    return Err(refuse("its low end must be below its high end"));
                } else if log && low <= 0.0 {
                    return Err(refuse("a logarithmic range must lie above zero"));
                }
                Values::Range {
                    low,
                    high,
                    log,
                    whole: ends.iter().all(|end| is_whole(baseline, key, end)),
                }
            }
            None => {
                let mut among: Vec<String> =
                    yaml::split(text).into_iter().map(String::from).collect();
                if among.iter().any(String::is_empty) {
                    return Err(refuse("a value is empty"));
                }
                if let Some(numbers) = numbers(&among) {
                    let mut pairs = Vec::from_iter(numbers.into_iter().zip(among));
                    pairs.sort_by(|a, b| a.0.total_cmp(&b.0));
                    among = pairs.into_iter().map(|(_, text)| text).collect();
                }
                Values::List { among }
            }
        };
        Ok(Self { key: key.into(), values })
    }

    /// The `KEY=VALUE` at a position.
    pub fn at(&self, position: f64) -> String {
        let value = match &self.values {
            Values::List { among } => among[(position * among.len() as f64) as usize].clone(),
            &Values::Range { low, high, whole, .. } => {
                let exact = self.number_at(position).clamp(low, high);
                let is_near = |x: &f64| {
                    (low..=high).contains(x) && (self.position_of(*x) - position).abs() < GRAIN
                };
                let mut roundings = (0..17).flat_map(|digits| format!("{exact:.digits$e}").parse());
                match whole {
                    true => format!("{}", exact.round() + 0.0),
                    false => format!("{:?}", roundings.find(is_near).unwrap_or(exact)),
                }
            }
        };
        format!("{}={value}", self.key)
    }

    /// Its lowest and highest `KEY=VALUE`, or each one of a list.
    pub fn extremes(&self) -> Vec<String> {
        let values = match &self.values {
            Values::List { among } => among.clone(),
            Values::Range { low, high, whole: true, .. } => vec![low.to_string(), high.to_string()],
            Values::Range { low, high, .. } => vec![format!("{low:?}"), format!("{high:?}")],
        };
        values.iter().map(|value| format!("{}={value}", self.key)).collect()
    }

    /// Where a config's value lies, if that is among these.
    pub fn locate(&self, config: &Value) -> Option<f64> {
        let value = value_at(config, &self.key)?;
        match &self.values {
            Values::List { among } => {
                let index = among.iter().position(|text| yaml::spells(text, value))?;
                Some((index as f64 + 0.5) / among.len() as f64)
            }
            Values::Range { low, high, .. } => {
                let number = value.as_f64().filter(|x| (low..=high).contains(&x))?;
                Some(self.position_of(number).clamp(0.0, 1.0 - 1e-9))
            }
        }
    }

    /// How many values it has, if they have no order.
    pub fn categories(&self) -> Option<usize> {
        match &self.values {
            Values::List { among } if numbers(among).is_none() => Some(among.len()),
            _ => None,
        }
    }

    /// The ends of a range on its scale. Whole numbers each get the half-step on either side.
    fn span(&self) -> (f64, f64, bool) {
        let Values::Range { low, high, log, whole } = self.values else { return (0.0, 1.0, false) };
        let margin = if whole { 0.5 } else { 0.0 };
        let [start, end] = [low - margin, high + margin].map(|x| if log { x.ln() } else { x });
        (start, end, log)
    }

    fn number_at(&self, position: f64) -> f64 {
        let (start, end, log) = self.span();
        let x = start + position * (end - start);
        if log { x.exp() } else { x }
    }

    fn position_of(&self, number: f64) -> f64 {
        let (start, end, log) = self.span();
        (if log { number.ln() } else { number } - start) / (end - start)
    }
}

/// As `--search` takes it.
impl std::fmt::Display for Dimension {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match &self.values {
            Values::List { among } => write!(f, "{}={}", self.key, among.join(",")),
            Values::Range { log, .. } => {
                let (ends, scale) = (self.extremes(), if *log { ":log" } else { "" });
                write!(f, "{}..{}{scale}", ends[0], &ends[1][self.key.len() + 1..])
            }
        }
    }
}

fn numbers(texts: &[String]) -> Option<Vec<f64>> {
    texts.iter().map(|text| yaml::number(text)).collect()
}

/// By the key's own type. Where it has none, as in `env.kwargs`, by how the number is written.
fn is_whole(baseline: &Config, key: &str, number: &str) -> bool {
    let changed = baseline.with(&[format!("{key}={number}")]);
    let config = changed.as_ref().unwrap_or(baseline).to_json();
    value_at(&config, key).is_some_and(|value| value.is_i64() || value.is_u64())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(argument: &str) -> Dimension {
        Dimension::parse(argument, &Config::from_yaml("env: {id: X}").unwrap()).unwrap()
    }

    #[test]
    fn positions_become_short_values_of_the_keys_type() {
        for (argument, expected) in [
            ("ppo.lr=1e-4..1e-2:log", "0.0001 0.00046 0.001 0.01"),
            ("ppo.entropy = 0 .. 1", "0.0 0.33 0.5 1.0"),
            ("ppo.gamma=0.99..0.999", "0.99 0.993 0.9945 0.999"),
            ("ppo.epochs=1..4", "1 2 3 4"),
            ("workers.rollout=1e2..1e4:log", "100 456 998 9996"),
            ("env.kwargs.walls=-1..1", "-1 -1 0 1"),
            ("env.kwargs.g=-1.0..1", "-1.0 -0.34 0.0 1.0"),
            ("ppo.minibatch=256,32,1e2", "32 32 1e2 256"),
            ("model.hidden=[64,64],[8]", "[64,64] [64,64] [8] [8]"),
            ("env.kwargs.map=../a,../b", "../a ../a ../b ../b"),
        ] {
            let dimension = parse(argument);
            let value = |at| dimension.at(at).split_once('=').unwrap().1.to_owned();
            assert_eq!([0.0, 0.33, 0.5, 0.9999].map(value).join(" "), expected);
            assert!(parse(&dimension.to_string()) == dimension, "{dimension}");
        }
    }

    #[test]
    fn a_configs_own_value_is_located() {
        let config = Config::from_yaml("ppo: {lr: 1e-3, epochs: 4}").unwrap().to_json();
        let located = [
            "ppo.lr=1e-4..1e-2:log",
            "ppo.epochs=1..8",
            "model.hidden=[8],[64,64]",
            "ppo.clip=0.3..1",
        ]
        .map(|argument| parse(argument).locate(&config).map(|at| (at * 1e4).round() / 1e4));
        assert_eq!(located, [Some(0.5), Some(0.4375), Some(0.75), None]);
    }
}
