//! What a pickled object would be, for the types that are plain data.

use std::borrow::Cow;

use super::machine::{Call, Id, Object, Pickle};
use super::numpy::Dtype;

pub(crate) enum Value<'a> {
    /// A number, boolean or `None`.
    Scalar(serde_json::Value),
    /// An integer past 64 bits, in decimal.
    Digits(String),
    Text(Cow<'a, str>),
    Bytes(&'a [u8]),
    Sequence(&'a [Id]),
    /// Keys and values in turn.
    Dict(&'a [Id]),
    Range {
        start: i64,
        stop: i64,
        step: i64,
    },
    Array(Array<'a>),
    /// Only running code could tell.
    Opaque,
}

pub(crate) struct Array<'a> {
    pub shape: Vec<usize>,
    pub elements: Elements<'a>,
}

pub(crate) enum Elements<'a> {
    Raw {
        dtype: Dtype,
        fortran: bool,
        bytes: &'a [u8],
    },
    /// Always in C order.
    Objects(&'a [Id]),
}

impl Pickle<'_> {
    pub fn value(&self, id: Id) -> Value<'_> {
        match &self.objects[id] {
            Object::None => Value::Scalar(().into()),
            Object::Bool(value) => Value::Scalar((*value).into()),
            Object::Int(value) => Value::Scalar((*value).into()),
            Object::Float(value) => Value::Scalar((*value).into()),
            Object::Long(bytes) => decimal(bytes).map_or(Value::Opaque, Value::Digits),
            Object::Text(text) => Value::Text(String::from_utf8_lossy(text)),
            Object::Bytes(bytes) => Value::Bytes(bytes),
            Object::Sequence(items) => Value::Sequence(items),
            Object::Dict(items) => Value::Dict(items),
            Object::Global(_) => Value::Opaque,
            Object::Call(call) => self.result(call).unwrap_or(Value::Opaque),
        }
    }

    fn result<'a>(&'a self, call: &'a Call) -> Option<Value<'a>> {
        Some(match (self.callee(call.callee)?, self.sequence(call.arguments)?) {
            (("dill", "_create_array"), &[_, _, state, ..]) => Value::Array(self.array(state)?),
            (("numpy", "_reconstruct"), _) => Value::Array(self.array(call.state?)?),
            (("numpy", "_frombuffer"), &[bytes, dtype, shape, order]) => {
                Value::Array(self.raw_array(shape, dtype, self.word(order)? == "F", bytes)?)
            }
            (("numpy", "scalar"), &[dtype, bytes]) => {
                let (dtype, bytes) = (self.dtype(dtype)?, self.bytes(bytes)?);
                Value::Scalar((bytes.len() == dtype.size()).then(|| dtype.to_json(bytes))?)
            }
            (("collections", "OrderedDict" | "defaultdict"), _) => Value::Dict(&call.items),
            (("collections", "deque"), _) => Value::Sequence(&call.items),
            (("collections", "Counter"), &[dict]) => match &self.objects[dict] {
                Object::Dict(items) => Value::Dict(items),
                _ => return None,
            },
            (("dill", "namedtuple"), fields) | (("builtins", "complex"), fields) => {
                Value::Sequence(fields)
            }
            (("builtins", "set" | "frozenset"), &[items]) => Value::Sequence(self.sequence(items)?),
            (("builtins", "bytearray"), &[bytes]) => Value::Bytes(self.bytes(bytes)?),
            (("builtins", "range"), &[start, stop, step]) => Value::Range {
                start: self.int(start)?,
                stop: self.int(stop)?,
                step: self.int(step)?,
            },
            (("dill", "_eval_repr"), &[text]) => range(self.word(text)?)?,
            (("pathlib", "PosixPath" | "PurePosixPath" | "Path"), parts) if parts.len() <= 256 => {
                let path: Option<std::path::PathBuf> =
                    parts.iter().map(|&part| self.word(part)).collect();
                Value::Text(path?.display().to_string().into())
            }
            _ => return None,
        })
    }

    /// The top-level package and the name of what is called.
    fn callee(&self, id: Id) -> Option<(&str, &str)> {
        let global = |id: Id| match &self.objects[id] {
            Object::Global(names) => Some((short(names[0])?.split('.').next()?, short(names[1])?)),
            _ => None,
        };
        let Object::Call(call) = &self.objects[id] else { return global(id) };
        match (global(call.callee)?, self.sequence(call.arguments)?) {
            (("dill", "_load_type"), &[name]) => Some(("builtins", self.word(name)?)),
            (("dill", "_create_namedtuple"), _) => Some(("dill", "namedtuple")),
            _ => None,
        }
    }

    fn array(&self, state: Id) -> Option<Array<'_>> {
        let &[_version, shape, dtype, fortran, data] = self.sequence(state)? else { return None };
        let Some(objects) = self.sequence(data) else {
            return self.raw_array(
                shape,
                dtype,
                matches!(self.objects[fortran], Object::Bool(true)),
                data,
            );
        };
        let (shape, count) = self.shape(shape)?;
        (count == objects.len()).then_some(Array { shape, elements: Elements::Objects(objects) })
    }

    fn raw_array(&self, shape: Id, dtype: Id, fortran: bool, bytes: Id) -> Option<Array<'_>> {
        let ((shape, count), dtype, bytes) =
            (self.shape(shape)?, self.dtype(dtype)?, self.bytes(bytes)?);
        let elements = Elements::Raw { dtype, fortran, bytes };
        (count.checked_mul(dtype.size())? == bytes.len()).then_some(Array { shape, elements })
    }

    /// With the number of elements. NumPy allows 64 dimensions.
    fn shape(&self, id: Id) -> Option<(Vec<usize>, usize)> {
        let lengths = self.sequence(id).filter(|lengths| lengths.len() <= 64)?.iter();
        let shape: Vec<usize> =
            lengths.map(|&id| self.int(id)?.try_into().ok()).collect::<Option<_>>()?;
        // Strides have to fit too, even where another dimension is empty.
        shape.iter().try_fold(1usize, |count, &length| count.checked_mul(length.max(1)))?;
        let count = shape.iter().product();
        Some((shape, count))
    }

    fn dtype(&self, id: Id) -> Option<Dtype> {
        let Object::Call(call) = &self.objects[id] else { return None };
        let code = self.word(*self.sequence(call.arguments)?.first()?)?;
        let order = self.word(*self.sequence(call.state?)?.get(1)?)?;
        Dtype::new(code, order).filter(|_| self.callee(call.callee) == Some(("numpy", "dtype")))
    }

    pub fn sequence(&self, id: Id) -> Option<&[Id]> {
        if let Object::Sequence(items) = &self.objects[id] { Some(items) } else { None }
    }

    fn bytes(&self, id: Id) -> Option<&[u8]> {
        if let Object::Bytes(bytes) = self.objects[id] { Some(bytes) } else { None }
    }

    fn int(&self, id: Id) -> Option<i64> {
        match self.objects[id] {
            Object::Int(value) => Some(value),
            Object::Long(bytes) if bytes.len() <= 8 => decimal(bytes)?.parse().ok(),
            _ => None,
        }
    }

    /// A short text, such as a name.
    pub fn word(&self, id: Id) -> Option<&str> {
        if let Object::Text(text) = self.objects[id] { short(text) } else { None }
    }
}

/// Names are looked at on every use, so a long one must not cost time.
fn short(text: &[u8]) -> Option<&str> {
    (text.len() <= 1024).then(|| str::from_utf8(text).ok())?
}

/// dill stores a range as its `repr`.
fn range(text: &str) -> Option<Value<'static>> {
    let numbers = text.strip_prefix("range(")?.strip_suffix(')')?.split(", ");
    match numbers.map(|number| number.parse().ok()).collect::<Option<Vec<i64>>>()?[..] {
        [start, stop] => Some(Value::Range { start, stop, step: 1 }),
        [start, stop, step] => Some(Value::Range { start, stop, step }),
        _ => None,
    }
}

/// Up to 1,024 bits, past which not even a float holds the number.
fn decimal(bytes: &[u8]) -> Option<String> {
    let negative = bytes.last().is_some_and(|last| *last >= 0x80);
    // Base 10^9, least significant first. A negative number is -(!bits + 1).
    let mut limbs = vec![0u64];
    let mut push = |factor: u64, mut carry: u64| {
        for limb in &mut limbs {
            carry += *limb * factor;
            (*limb, carry) = (carry % 1_000_000_000, carry / 1_000_000_000);
        }
        limbs.extend((carry > 0).then_some(carry));
    };
    for &byte in (bytes.len() <= 129).then_some(bytes)?.iter().rev() {
        push(256, if negative { !byte } else { byte }.into());
    }
    push(1, negative.into());
    let first = format!("{}{}", if negative { "-" } else { "" }, limbs.pop()?);
    Some(limbs.iter().rev().fold(first, |text, limb| text + &format!("{limb:09}")))
}
