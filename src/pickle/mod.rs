//! What Python tools leave behind, read as data. Nothing in a pickle is ever executed.

mod machine;
mod numpy;
mod objects;
mod value;

pub(crate) use machine::{Id, Pickle};
pub(crate) use numpy::Dtype;
pub(crate) use objects::Found;
pub(crate) use value::{Array, Elements, Value};
