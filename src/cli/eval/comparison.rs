//! Two players on the same episodes.

use serde_json::Value;

use crate::eval::Evaluation;
use crate::math::interval::paired_difference;
use crate::terminal::figure;
use crate::{Error, Result};

/// The `other`'s evaluation, with the difference and its interval.
pub(super) fn to_json(first: &Evaluation, other: &Evaluation) -> Result<Value> {
    let (difference, margin) = paired_difference(&first.returns, &other.returns);
    let mut value = serde_json::to_value(other).map_err(Error::failed)?;
    value["difference"] = difference.into();
    value["ci_low"] = margin.map(|margin| difference - margin).into();
    value["ci_high"] = margin.map(|margin| difference + margin).into();
    Ok(value)
}

pub(super) fn describe(first: &Evaluation, other: &Evaluation, name: &str) -> String {
    let (difference, margin) = paired_difference(&first.returns, &other.returns);
    let signed = |number: f64| format!("{}{}", if number > 0.0 { "+" } else { "" }, figure(number));
    let Some(margin) = margin else {
        return format!("difference: {}, in one episode", signed(difference));
    };
    let verdict = match difference {
        _ if first.returns == other.returns => format!("the same as {name}"),
        _ if difference > margin => format!("better than {name}"),
        _ if difference < -margin => format!("worse than {name}"),
        _ => "that may be chance".into(),
    };
    let [mean, low, high] = [0.0, -margin, margin].map(|offset| signed(difference + offset));
    format!("difference: {mean}, with a 95% interval of {low} to {high}; {verdict}")
}
