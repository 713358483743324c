//! A figure as the files that it carries.

use std::collections::HashMap;

use serde::Deserialize;
use serde_json::{Value, json};

use super::{Figure, Point, Series};
use crate::plot::{Payload, Recipe, cell};
use crate::{Error, Result};

const SPEC_FILE: &str = "plot.json";
const DATA_FILE: &str = "data.csv";
/// The columns before the metrics'.
const LEADING: [&str; 4] = ["run", "seed", "step", "seconds"];

/// The keys with an entry for each metric. They are stored as lists only if they have several.
const LISTS: [&str; 2] = ["y", "y_label"];

/// A step and its seconds, with the value of each metric that was logged there.
type Row = (Point, Vec<Option<f64>>);

fn rows(run: &Series) -> Vec<Row> {
    let (mut rows, mut places) = (Vec::<Row>::new(), HashMap::new());
    for (metric, points) in run.points.iter().enumerate() {
        for point in points {
            let moment = (point.step.to_bits(), point.seconds.map(f64::to_bits));
            let shared = places.get(&moment).filter(|&&at: &&usize| rows[at].1[metric].is_none());
            let at = shared.copied().unwrap_or(rows.len());
            if at == rows.len() {
                rows.push((*point, vec![None; run.points.len()]));
                places.extend((metric + 1 < run.points.len()).then_some((moment, at)));
            }
            rows[at].1[metric] = Some(point.value);
        }
    }
    if run.points.len() > 1 {
        rows.sort_by(|a, b| a.0.step.total_cmp(&b.0.step));
    }
    rows
}

impl Figure {
    pub fn to_payload(&self) -> Result<Payload> {
        let mut csv = csv::Writer::from_writer(Vec::new());
        let mut headings = Vec::from(LEADING.map(String::from));
        if self.x == "trial" {
            headings[2] = "trial".into();
        }
        headings.extend(self.y.iter().map(|y| {
            match (LEADING.contains(&y.as_str()), self.y.len()) {
                (true, 1) => "value".into(),
                (true, _) => format!("logged/{y}"),
                _ => cell::escape(y).into_owned(),
            }
        }));
        csv.write_record(headings).map_err(Error::failed)?;
        // The data's rows are the runs' in turn, and these counts say whose is which.
        let mut counts = Vec::new();
        for run in self.runs() {
            let (id, seed, rows) = (cell::escape(&run.id), cell::of_json(&run.seed), rows(run));
            counts.push(rows.len());
            for (Point { step, seconds, .. }, values) in rows {
                let seconds = seconds.map(|seconds| seconds.to_string()).unwrap_or_default();
                let spell =
                    |value: Option<f64>| value.map(|x| format!("{x:?}")).unwrap_or_default();
                let leading = [id.to_string(), seed.clone(), step.to_string(), seconds];
                csv.write_record(leading.into_iter().chain(values.into_iter().map(spell)))
                    .map_err(Error::failed)?;
            }
        }
        let mut spec = serde_json::to_value(self).map_err(Error::failed)?;
        for key in LISTS {
            if let Some([] | [_]) = spec[key].as_array().map(Vec::as_slice) {
                spec[key] = spec[key][0].clone();
            }
        }
        spec["rows"] = counts.into();
        spec["drawn_by"] = concat!("rlkit ", env!("CARGO_PKG_VERSION")).into();
        let mut payload = Payload::new()
            .with_source(SPEC_FILE, format!("{spec:#}\n"))
            .with_data(DATA_FILE, csv.into_inner().map_err(Error::failed)?);
        payload.recipe = Recipe::Curve;
        Ok(payload)
    }

    pub fn from_payload(payload: &Payload) -> Result<Self> {
        let file = |name: &str| {
            let found = payload.files().find(|file| file.name() == name);
            found
                .map(|file| file.content())
                .ok_or_else(|| Error::damaged(format!("it has no {name}")))
        };
        let bad_spec = |error| Error::damaged(format!("{SPEC_FILE}: {error}"));
        let mut spec: serde_json::Map<String, Value> =
            serde_json::from_slice(file(SPEC_FILE)?).map_err(bad_spec)?;
        for key in LISTS {
            let value = spec.entry(key).or_insert(Value::Null);
            if !value.is_array() {
                *value = if value.is_null() { json!([]) } else { json!([value]) };
            }
        }
        let spec = Value::from(spec);
        let mut figure = Self::deserialize(&spec).map_err(bad_spec)?;
        let counts = Vec::<usize>::deserialize(&spec["rows"]).map_err(bad_spec)?;
        figure.check_panels()?;

        let mut reader = csv::Reader::from_reader(file(DATA_FILE)?);
        let (mut records, metrics) = (reader.records(), figure.y.len());
        let mut take_row = |run: &mut Series| {
            let record = records.next()?.ok()?;
            let (step, seconds) = (record.get(2)?.parse().ok()?, record.get(3)?.parse().ok());
            for (metric, points) in run.points.iter_mut().enumerate() {
                match record.get(LEADING.len() + metric)? {
                    "" => {}
                    text => points.push(Point { step, seconds, value: text.parse().ok()? }),
                }
            }
            Some(())
        };
        let counts = counts.into_iter().chain(std::iter::repeat(0));
        for (run, count) in figure.lines.iter_mut().flat_map(|line| &mut line.runs).zip(counts) {
            run.points = vec![Vec::new(); metrics];
            (0..count).try_for_each(|_| take_row(run)).ok_or_else(|| {
                Error::damaged(format!("{DATA_FILE} lacks rows of run {}", run.id))
            })?;
        }
        Ok(figure)
    }
}
