//! A search's trials, for the charts of its score against each key.

use serde_json::{Value, json};

use super::commands;
use crate::config::{Keys, value_at};
use crate::plot::cell;
use crate::run::publish;
use crate::run::settings::spell;
use crate::sweep::study::Study;
use crate::sweep::tune::{Dimension, Plan, Tried, Values};
use crate::{Error, Result, yaml};

pub(super) struct Search<'a> {
    study: &'a Study,
    plan: &'a Plan,
    /// Each with a published value for every key of the space, the user's own config too.
    trials: Vec<Tried>,
    /// `KEY=VALUE` for the user's config.
    settings: Vec<String>,
}

impl<'a> Search<'a> {
    pub fn read(study: &'a Study, plan: &'a Plan) -> Result<Self> {
        let (mut trials, config) = (plan.trials(&study.dir)?, plan.own_config()?);
        let settings =
            commands::settings(&publish::config(&config.to_json(), true)).unwrap_or_default();
        let own = plan.spelt_out(&config);
        for Tried { overrides, .. } in &mut trials {
            let value = |Dimension { key, .. }: &Dimension| {
                let value = overrides.get(key).or(value_at(&own, key)).unwrap_or(&Value::Null);
                (key.clone(), publish::value(key, value, true))
            };
            *overrides = Keys::from_iter(plan.space.iter().map(value));
        }
        Ok(Self { study, plan, trials, settings })
    }

    /// What the page's script draws.
    pub fn to_json(&self) -> Value {
        let scored = Vec::from_iter(
            self.trials.iter().filter(|tried| tried.value.is_some_and(f64::is_finite)),
        );
        let key = |Dimension { key, values }: &Dimension| {
            let tried = Vec::from_iter(scored.iter().map(|tried| &tried.overrides[key]));
            let is_range = matches!(values, Values::Range { .. });
            let shown = |value: &Value| match value {
                _ if is_range => value.as_f64().into(),
                _ => Value::from(spell(value)),
            };
            json!({
                "key": key,
                "scale": match values {
                    Values::Range { log: true, .. } => "log",
                    Values::Range { .. } => "linear",
                    Values::List { .. } => "list",
                },
                "values": Vec::from_iter(tried.into_iter().map(shown)),
            })
        };
        let trial = |tried: &&Tried| json!({"trial": tried.trial, "status": tried.status, "value": tried.value});
        json!({
            "id": publish::text(&self.study.id),
            "metric": self.study.metric,
            "unscored": self.trials.len() - scored.len(),
            "trials": Vec::from_iter(scored.iter().map(trial)),
            "keys": Vec::from_iter(self.plan.space.iter().map(key)),
        })
    }

    pub fn to_csv(&self) -> Result<Vec<u8>> {
        let mut csv = csv::Writer::from_writer(Vec::new());
        let keys = self.plan.space.iter().map(|dimension| dimension.key.as_str());
        let headings = ["trial", "status", "steps", &self.study.metric].into_iter().chain(keys);
        csv.write_record(headings.map(|heading| cell::escape(heading).into_owned()))
            .map_err(Error::failed)?;
        for Tried { trial, status, steps, value, overrides, .. } in &self.trials {
            let leading = [json!(trial), json!(status), json!(steps), json!(value)];
            csv.write_record(leading.iter().chain(overrides.values()).map(cell::of_json))
                .map_err(Error::failed)?;
        }
        csv.into_inner().map_err(Error::failed)
    }

    /// With the trials that it came to, also if it was given a time.
    pub fn command(&self) -> String {
        let Plan { space, seeds, metric, minimize, .. } = self.plan;
        let search = |dimension: &Dimension| {
            let mut dimension = dimension.clone();
            if let Values::List { among } = &mut dimension.values {
                for text in among {
                    let value =
                        yaml::parse(text, "", yaml::Limits::CONFIG).map(|node| node.to_json());
                    *text = yaml::flow(&publish::value(
                        &dimension.key,
                        &value.unwrap_or_default(),
                        true,
                    ));
                }
            }
            format!("--search={dimension}")
        };
        let mut words = self.settings.clone();
        words.extend([
            format!("--trials={}", self.trials.len()),
            format!("--seeds={seeds}"),
            format!("--metric={metric}"),
        ]);
        words.extend(minimize.then(|| "--minimize".into()).into_iter().chain(["--only".into()]));
        words.extend(space.iter().map(search));
        format!("rlkit tune {}", commands::line(words))
    }
}
