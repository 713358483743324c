//! NaN and infinity inside a JSON value, which has no number for them.
//!
//! Each is a mapping with one key that no text of a user's has, and YAML's word as its value.

use serde::Serialize;
use serde_json::{Value, json};
use serde_value::Value as Data;

/// As in python/rlkit/_logger.py.
const KEY: &str = "\0number";
pub(crate) const NON_FINITE: [&str; 3] = [".nan", ".inf", "-.inf"];

pub(super) fn of_word(word: &str) -> Option<Value> {
    NON_FINITE.contains(&word).then(|| json!({KEY: word}))
}

/// Which of [`NON_FINITE`] it is.
pub(crate) fn non_finite(value: &Value) -> Option<usize> {
    let word = value.get(KEY)?;
    NON_FINITE.iter().position(|known| word == known)
}

/// `data` as JSON, in which no NaN or infinity has become null.
pub(crate) fn to_value(data: &impl Serialize) -> serde_json::Result<Value> {
    let mut value = serde_json::to_value(data)?;
    // Keys keep their order in the first, and numbers stay what they are in the second.
    if let Ok(data) = serde_value::to_value(data) {
        put_back(&mut value, &data);
    }
    Ok(value)
}

fn put_back(value: &mut Value, data: &Data) {
    let marked = |number: f64| {
        let mut word = String::new();
        super::write_float(&mut word, number);
        of_word(&word).unwrap_or_default()
    };
    match (value, data) {
        (value @ Value::Null, Data::F64(number)) => *value = marked(*number),
        (value @ Value::Null, Data::F32(number)) => *value = marked((*number).into()),
        (value, Data::Option(Some(inner)) | Data::Newtype(inner)) => put_back(value, inner),
        (Value::Array(items), Data::Seq(originals)) => {
            items.iter_mut().zip(originals).for_each(|(item, data)| put_back(item, data));
        }
        (Value::Object(entries), Data::Map(originals)) => {
            for (key, data) in originals {
                let key = json!(key);
                let name = key.as_str().map_or_else(|| key.to_string(), String::from);
                entries.get_mut(&name).into_iter().for_each(|item| put_back(item, data));
            }
        }
        _ => {}
    }
}

/// With `spell` of which of [`NON_FINITE`] it is, for each.
pub(crate) fn replace_non_finite(value: &Value, spell: &impl Fn(usize) -> Value) -> Value {
    match (value, non_finite(value)) {
        (_, Some(which)) => spell(which),
        (Value::Array(items), _) => items.iter().map(|x| replace_non_finite(x, spell)).collect(),
        (Value::Object(entries), _) => {
            entries.iter().map(|(key, x)| (key.clone(), replace_non_finite(x, spell))).collect()
        }
        (other, _) => other.clone(),
    }
}

/// As a config has them.
pub(crate) fn with_non_finite_as_text(value: &Value) -> Value {
    replace_non_finite(value, &|which| NON_FINITE[which].into())
}
