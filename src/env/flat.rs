//! An action as others have it: each entry's values in turn, and a choice by the name that its space gives it.
//! That is how datasets, controllers and exported policies have one.

use super::action::ActionEntry;
use super::{ActionSpace, Spec};
use crate::terminal::one_line;

/// A recorded number may pass a bound by this share of it, as rounding to 16 bits does.
const SLACK: f64 = 1e-3;

/// One of those values.
pub(crate) struct Column {
    /// As in `action.power[2]`.
    pub name: String,
    /// Its place in rlkit's own row.
    pub at: usize,
    pub kind: ColumnKind,
}

#[derive(Clone, Copy)]
pub(crate) enum ColumnKind {
    Number { low: f32, high: f32, is_whole: bool },
    Choice { start: i64, count: usize },
}

impl Spec {
    /// The entries of a Dict or a Tuple, or else the action itself as the only one.
    pub fn action_arrays(&self) -> Vec<ActionEntry> {
        if !self.action_entries.is_empty() {
            return self.action_entries.clone();
        }
        let counts = self.action.distribution().choices;
        let usual = if counts.is_empty() && !self.action_whole { "float32" } else { "int64" };
        let mut starts = self.action_start.clone();
        starts.resize(counts.len(), 0);
        vec![ActionEntry {
            path: vec![],
            shape: self.action_shape.clone(),
            dtype: self.action_type.clone().unwrap_or(usual.into()),
            counts,
            starts,
            are_switches: matches!(self.action, ActionSpace::MultiBinary(_)),
        }]
    }

    pub fn action_columns(&self) -> Vec<Column> {
        let ((low, high), mut columns) = (self.action.bounds(), vec![]);
        let (mut number, mut choice) = (0, low.len());
        for entry in self.action_arrays() {
            let dot = if entry.path.is_empty() { "" } else { "." };
            let name = format!("action{dot}{}", one_line(&entry.name()));
            let is_whole = !entry.dtype.contains("float");
            for index in 0..entry.size() {
                let (next, kind) = match entry.counts.get(index) {
                    Some(&count) => {
                        (&mut choice, ColumnKind::Choice { start: entry.starts[index], count })
                    }
                    None => {
                        let kind =
                            ColumnKind::Number { low: low[number], high: high[number], is_whole };
                        (&mut number, kind)
                    }
                };
                let name =
                    if entry.shape.is_empty() { name.clone() } else { format!("{name}[{index}]") };
                columns.push(Column { name, at: *next, kind });
                *next += 1;
            }
        }
        columns
    }
}

impl Column {
    pub fn is_whole(&self) -> bool {
        !matches!(self.kind, ColumnKind::Number { is_whole: false, .. })
    }

    /// As the environment gets it, from one of rlkit's rows.
    pub fn value(&self, row: &[f32]) -> f64 {
        let value = f64::from(row[self.at]);
        match self.kind {
            ColumnKind::Number { is_whole: false, .. } => value,
            ColumnKind::Number { .. } => value.round_ties_even(),
            ColumnKind::Choice { start, .. } => value + start as f64,
        }
    }

    /// Puts a value into such a row, or says what is wrong with it. With `clips`, a number may be beyond its bounds.
    pub fn put(&self, value: f64, clips: bool, row: &mut [f32]) -> Result<(), String> {
        let name = &self.name;
        row[self.at] = match self.kind {
            _ if !(value as f32).is_finite() => {
                return Err(format!("`{name}` is {}", value as f32));
            }
            ColumnKind::Number { low, high, .. } => {
                let inside = value.clamp(low.into(), high.into());
                let width = Some(f64::from(high - low)).filter(|width| width.is_finite());
                if !clips && (value - inside).abs() > SLACK * width.unwrap_or(inside.abs()) {
                    return Err(format!(
                        "`{name}` is {}, outside its bounds of {low} and {high}",
                        value as f32
                    ));
                }
                inside as f32
            }
            ColumnKind::Choice { start, count } => {
                let (index, last) = (value - start as f64, start + count as i64 - 1);
                if index.fract() != 0.0 || !(0.0..count as f64).contains(&index) {
                    return Err(format!(
                        "`{name}` is {}, but its choices are from {start} to {last}",
                        value as f32
                    ));
                }
                index as f32
            }
        };
        Ok(())
    }
}
