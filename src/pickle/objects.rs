//! Looking into instances of classes that are not known here, by the names of their attributes.

use super::machine::{Id, Object, Pickle};
use super::value::{Array, Elements, Value};

/// One of a pickle's objects.
#[derive(Clone, Copy)]
pub(crate) struct Found<'a> {
    pickle: &'a Pickle<'a>,
    id: Id,
}

impl Pickle<'_> {
    pub fn top(&self) -> Found<'_> {
        Found { pickle: self, id: self.root }
    }
}

impl<'a> Found<'a> {
    fn at(self, id: Id) -> Self {
        Self { id, ..self }
    }

    /// That of a class or a function, or of the one that made this.
    pub fn name(self) -> Option<&'a str> {
        let id = if let Object::Call(call) = &self.pickle.objects[self.id] {
            call.callee
        } else {
            self.id
        };
        let Object::Global(names) = &self.pickle.objects[id] else { return None };
        str::from_utf8(names[1]).ok()
    }

    /// A sequence's items, or the arguments of the call that made this.
    pub fn items(self) -> Option<Vec<Self>> {
        let id = if let Object::Call(call) = &self.pickle.objects[self.id] {
            call.arguments
        } else {
            self.id
        };
        Some(self.pickle.sequence(id)?.iter().map(|&item| self.at(item)).collect())
    }

    /// Those of a dict whose keys are text, or an instance's attributes.
    pub fn entries(self) -> Option<Vec<(&'a str, Self)>> {
        let pairs = match (self.pickle.value(self.id), &self.pickle.objects[self.id]) {
            (Value::Dict(pairs), _) => pairs,
            (_, Object::Call(call))
                if let Object::Dict(pairs) = &self.pickle.objects[call.state?] =>
            {
                pairs
            }
            _ => return None,
        };
        pairs
            .as_chunks()
            .0
            .iter()
            .map(|&[key, value]| Some((self.pickle.word(key)?, self.at(value))))
            .collect()
    }

    pub fn get(self, name: &str) -> Option<Self> {
        self.entries()?.into_iter().find(|(known, _)| *known == name).map(|(_, value)| value)
    }

    pub fn text(self) -> Option<&'a str> {
        self.pickle.word(self.id)
    }

    /// A boolean is 1 or 0.
    pub fn number(self) -> Option<f64> {
        match self.pickle.value(self.id) {
            Value::Scalar(value) => value.as_f64().or(value.as_bool().map(f64::from)),
            Value::Digits(digits) => digits.parse().ok(),
            _ => None,
        }
    }

    /// Those of an array in C's order, of a sequence, or a lone one.
    pub fn numbers(self) -> Option<Vec<f64>> {
        match self.pickle.value(self.id) {
            Value::Array(Array { elements: Elements::Raw { dtype, fortran, bytes }, shape }) => {
                let values = bytes.chunks(dtype.size().max(1)).map(|element| dtype.number(element));
                let values: Vec<f64> = values.collect::<Option<_>>()?;
                // In Fortran's order, the first index changes fastest.
                let place = |index: usize| {
                    let step = |(rest, place): (usize, usize), side: &usize| {
                        (rest / side, place * side + rest % side)
                    };
                    shape.iter().rev().fold((index, 0), step).1
                };
                Some(if fortran {
                    (0..values.len()).map(|index| values[place(index)]).collect()
                } else {
                    values
                })
            }
            Value::Sequence(items) => items.iter().map(|&item| self.at(item).number()).collect(),
            _ => self.number().map(|number| vec![number]),
        }
    }

    /// The same, as lengths or indices.
    pub fn counts(self) -> Option<Vec<usize>> {
        self.numbers()?
            .into_iter()
            .map(|number| (number >= 0.0).then_some(number as usize))
            .collect()
    }
}
