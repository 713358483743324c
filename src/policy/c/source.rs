//! C as text: constant tables, and the statements of one function at a time.
//!
//! `$` stands for the header's prefix, and `@` for that in capitals. Text from a run never has either.

use std::fmt::{Display, Write};

const COLUMNS: usize = 100;

/// Somewhere in an array of floats.
#[derive(Clone)]
pub(super) struct Pointer {
    pub array: String,
    pub offset: usize,
}

impl Pointer {
    pub fn to(array: impl Into<String>) -> Self {
        Self { array: array.into(), offset: 0 }
    }

    pub fn plus(&self, more: usize) -> Self {
        Self { array: self.array.clone(), offset: self.offset + more }
    }

    pub fn at(&self, index: impl Display) -> String {
        match self.offset {
            0 => format!("{}[{index}]", self.array),
            offset => format!("{}[{offset} + {index}]", self.array),
        }
    }
}

#[derive(Default)]
pub(super) struct Source {
    pub tables: String,
    /// Of all those, on a target whose `long` has 32 bits.
    pub table_bytes: usize,
    count: usize,
    body: String,
    depth: usize,
}

/// One that reads back as just this float.
pub(super) fn literal(value: f32) -> String {
    match value {
        f32::INFINITY => "INFINITY".into(),
        f32::NEG_INFINITY => "-INFINITY".into(),
        _ if value.is_nan() => "NAN".into(),
        _ => format!("{value:?}f"),
    }
}

/// Without whatever could end a comment, continue its line, or begin a trigraph.
pub(super) fn for_comment(text: &str) -> String {
    let safe =
        |c: char| if c.is_ascii_alphanumeric() || " .,:/=+-()[]".contains(c) { c } else { '_' };
    text.chars().map(safe).take(200).collect()
}

/// Its letters and digits, with one underscore for each run of anything else between them.
pub(super) fn for_name(text: &str) -> String {
    Vec::from_iter(text.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty()))
        .join("_")
}

impl Source {
    /// `name` follows the prefix.
    pub fn named_table(
        &mut self,
        name: &str,
        kind: &str,
        items: impl ExactSizeIterator<Item = String>,
    ) {
        let _ = write!(self.tables, "static const {kind} $_{name}[{}] = {{", items.len());
        let mut column = COLUMNS;
        for item in items {
            if column + item.len() + 2 > COLUMNS {
                self.tables += "\n   ";
                column = 3;
            }
            let _ = write!(self.tables, " {item},");
            column += item.len() + 2;
        }
        self.tables += "\n};\n";
    }

    fn table(
        &mut self,
        kind: &str,
        bytes: usize,
        items: impl ExactSizeIterator<Item = String>,
    ) -> Pointer {
        let name = format!("table{}", self.count);
        (self.count, self.table_bytes) = (self.count + 1, self.table_bytes + bytes * items.len());
        self.named_table(&name, kind, items);
        Pointer::to(format!("$_{name}"))
    }

    pub fn floats(&mut self, values: &[f32]) -> Pointer {
        self.table("float", 4, values.iter().map(|&value| literal(value)))
    }

    pub fn indices(&mut self, indices: &[u32]) -> Pointer {
        let is_short = indices.iter().all(|&index| u16::try_from(index).is_ok());
        let (kind, bytes) = if is_short { ("unsigned short", 2) } else { ("long", 4) };
        self.table(kind, bytes, indices.iter().map(u32::to_string))
    }

    pub fn line(&mut self, text: impl Display) {
        let _ = writeln!(self.body, "{:indent$}{text}", "", indent = 4 * (self.depth + 1));
    }

    /// As in `if (x)`, or nothing for a plain block.
    pub fn block(&mut self, head: impl Display, inside: impl FnOnce(&mut Self)) {
        self.line(format!("{head} {{").trim_start());
        self.depth += 1;
        inside(self);
        self.depth -= 1;
        self.line("}");
    }

    /// One inside the other, each with its counter and its count.
    pub fn loops(&mut self, counters: &[(&str, usize)], inside: impl FnOnce(&mut Self)) {
        let heads =
            counters.iter().map(|(i, count)| format!("for (long {i} = 0; {i} < {count}; {i}++)"));
        self.block(Vec::from_iter(heads).join(" "), inside);
    }

    /// One statement for each `i` below `count`.
    pub fn each(&mut self, count: usize, statement: impl Display) {
        self.line(format_args!("for (long i = 0; i < {count}; i++) {statement}"));
    }

    /// The statements since the last call.
    pub fn take_body(&mut self) -> String {
        std::mem::take(&mut self.body)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_stays_inside_its_comment_or_name() {
        assert_eq!(for_comment("a */ b /* c ??/\n\\ $@é"), "a _/ b /_ c __/__ ___");
        assert_eq!(for_name("__my policy-2.é();"), "my_policy_2");
        assert_eq!([1.0, -1e-30, f32::NEG_INFINITY].map(literal), ["1.0f", "-1e-30f", "-INFINITY"]);
    }
}
