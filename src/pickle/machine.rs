//! A pickle, read as data: calls are recorded, never made.
//!
//! Objects live in one list and refer to each other by index, so neither sharing nor cycles nor any
//! depth of nesting costs stack or more memory than the opcodes that made them.

use std::collections::HashMap;

use crate::terminal::grouped;
use crate::{Error, Result};

const MAX_OPCODES: usize = 10_000_000;

pub(crate) type Id = usize;

pub(crate) enum Object<'a> {
    None,
    Bool(bool),
    Int(i64),
    /// Two's complement, least significant byte first.
    Long(&'a [u8]),
    Float(f64),
    /// UTF-8, but for any lone surrogates.
    Text(&'a [u8]),
    Bytes(&'a [u8]),
    /// A list, tuple or set.
    Sequence(Vec<Id>),
    /// Keys and values in turn.
    Dict(Vec<Id>),
    /// A module, and a name in it.
    Global(Box<[&'a [u8]; 2]>),
    Call(Box<Call>),
}

pub(crate) struct Call {
    pub callee: Id,
    pub arguments: Id,
    /// What `__setstate__` would get.
    pub state: Option<Id>,
    /// What would be appended to the result, or set in it as keys and values in turn.
    pub items: Vec<Id>,
}

pub(crate) struct Pickle<'a> {
    pub objects: Vec<Object<'a>>,
    pub root: Id,
}

#[derive(Default)]
struct Machine<'a> {
    input: &'a [u8],
    objects: Vec<Object<'a>>,
    stack: Vec<Id>,
    marks: Vec<usize>,
    memo: HashMap<usize, Id>,
}

impl<'a> Pickle<'a> {
    pub fn read(input: &'a [u8]) -> Result<Self> {
        let mut machine = Machine { input, ..Machine::default() };
        for _ in 0..MAX_OPCODES {
            let offset = input.len() - machine.input.len();
            let broken = || Error::damaged(format!("its pickle is unreadable at byte {offset}"));
            match machine.take(1).ok_or_else(broken)?[0] {
                b'.' => {
                    return Ok(Self {
                        root: machine.stack.pop().ok_or_else(broken)?,
                        objects: machine.objects,
                    });
                }
                opcode => machine.step(opcode).ok_or_else(broken)?,
            }
        }
        Err(Error::input(format!(
            "its pickle is past the limit of {} opcodes",
            grouped(MAX_OPCODES as u64)
        )))
    }
}

impl<'a> Machine<'a> {
    /// Runs one opcode of protocols 2 to 5, as `pickletools` describes them.
    fn step(&mut self, opcode: u8) -> Option<()> {
        let object = match opcode {
            b'N' => Object::None,
            0x88 | 0x89 => Object::Bool(opcode == 0x88),
            b'K' => Object::Int(self.number(1)? as i64),
            b'M' => Object::Int(self.number(2)? as i64),
            b'J' => Object::Int((self.number(4)? as i32).into()),
            0x8A => Object::Long(self.counted(1)?),
            0x8B => Object::Long(self.counted(4)?),
            b'G' => Object::Float(f64::from_be_bytes(self.take(8)?.try_into().ok()?)),
            0x8C => Object::Text(self.counted(1)?),
            b'X' => Object::Text(self.counted(4)?),
            0x8D => Object::Text(self.counted(8)?),
            b'C' | b'U' => Object::Bytes(self.counted(1)?),
            b'B' | b'T' => Object::Bytes(self.counted(4)?),
            0x8E | 0x96 => Object::Bytes(self.counted(8)?),
            b']' | b')' | 0x8F => Object::Sequence(Vec::new()),
            0x85..=0x87 => Object::Sequence(self.pop(usize::from(opcode - 0x84))?),
            b't' | b'l' | 0x91 => Object::Sequence(self.pop_to_mark()?),
            b'}' => Object::Dict(Vec::new()),
            b'd' => Object::Dict(self.pop_to_mark()?),
            b'c' => Object::Global([self.line()?, self.line()?].into()),
            0x93 => {
                match self.pop(2)?.iter().map(|&id| &self.objects[id]).collect::<Vec<_>>()[..] {
                    [&Object::Text(module), &Object::Text(name)] => {
                        Object::Global([module, name].into())
                    }
                    _ => return None,
                }
            }
            b'R' | 0x81 | 0x92 => {
                let parts = self.pop(if opcode == 0x92 { 3 } else { 2 })?;
                Object::Call(
                    Call { callee: parts[0], arguments: parts[1], state: None, items: vec![] }
                        .into(),
                )
            }
            _ => return self.rearrange(opcode),
        };
        self.stack.push(self.objects.len());
        self.objects.push(object);
        Some(())
    }

    /// The opcodes that make no object.
    fn rearrange(&mut self, opcode: u8) -> Option<()> {
        match opcode {
            0x80 => drop(self.take(1)?),
            0x95 => drop(self.take(8)?),
            // What another reader would look up stays its id.
            b'Q' => {}
            b'(' => self.marks.push(self.stack.len()),
            b'0' if self.marks.last() == Some(&self.stack.len()) => drop(self.marks.pop()),
            b'0' => drop(self.pop(1)?),
            b'1' => drop(self.pop_to_mark()?),
            b'2' => self.stack.push(*self.stack.last()?),
            b'q' | b'r' | 0x94 => {
                let width = if opcode == b'q' { 1 } else { 4 };
                let key = if opcode == 0x94 { self.memo.len() } else { self.number(width)? };
                self.memo.insert(key, *self.stack.last()?);
            }
            b'h' | b'j' => {
                let key = self.number(if opcode == b'h' { 1 } else { 4 })?;
                self.stack.push(*self.memo.get(&key)?);
            }
            b'a' | b's' | b'e' | b'u' | 0x90 => {
                let added = match opcode {
                    b'a' => self.pop(1)?,
                    b's' => self.pop(2)?,
                    _ => self.pop_to_mark()?,
                };
                match &mut self.objects[*self.stack.last()?] {
                    Object::Sequence(items) | Object::Dict(items) => items.extend(added),
                    Object::Call(call) => call.items.extend(added),
                    _ => return None,
                }
            }
            b'b' => {
                let state = self.stack.pop();
                if let Object::Call(call) = &mut self.objects[*self.stack.last()?] {
                    call.state = state;
                }
            }
            _ => return None,
        }
        Some(())
    }

    fn take(&mut self, count: usize) -> Option<&'a [u8]> {
        self.input.split_off(..count)
    }

    fn number(&mut self, width: usize) -> Option<usize> {
        Some(
            self.take(width)?.iter().rev().fold(0, |number, &byte| number << 8 | usize::from(byte)),
        )
    }

    fn counted(&mut self, width: usize) -> Option<&'a [u8]> {
        self.number(width).and_then(|count| self.take(count))
    }

    fn line(&mut self) -> Option<&'a [u8]> {
        self.take(memchr::memchr(b'\n', self.input)? + 1)?.strip_suffix(b"\n")
    }

    fn pop(&mut self, count: usize) -> Option<Vec<Id>> {
        Some(self.stack.drain(self.stack.len().checked_sub(count)?..).collect())
    }

    fn pop_to_mark(&mut self) -> Option<Vec<Id>> {
        let mark = self.marks.pop()?;
        self.pop(self.stack.len().checked_sub(mark)?)
    }
}
