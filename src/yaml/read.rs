//! From bytes to a tree, within stated limits.

use std::collections::HashMap;
use std::sync::Arc;

use serde_saphyr::granit_parser::{Event, Marker, Parser, ScalarStyle, Tag};

use super::{Node, Place, Value};
use crate::terminal::grouped;
use crate::{Error, Result};

/// How large a document may be with every alias written out.
#[derive(Clone, Copy)]
pub(crate) struct Limits {
    pub nodes: usize,
    pub bytes: usize,
    pub depth: usize,
}

impl Limits {
    pub const CONFIG: Self = Self { nodes: 250_000, bytes: 4 << 20, depth: 32 };
}

/// Text as editors save it: UTF-8, with or without a BOM, or UTF-16 with one. Bytes of any other
/// encoding become U+FFFD, which is harmless in comments and which configs refuse in values.
pub(crate) fn decode(bytes: &[u8]) -> String {
    encoding_rs::UTF_8.decode(bytes).0.into_owned()
}

/// Parses one document. `source` names it in errors. An empty document is null.
pub(crate) fn parse(text: &str, source: &str, limits: Limits) -> Result<Node> {
    let source: Arc<str> = source.into();
    let place = |marker: &Marker| Place {
        source: source.clone(),
        line: marker.line() as u32,
        column: marker.col() as u32 + 1,
    };
    let mut tree = Builder::new(limits);
    for item in Parser::new_from_str(text.trim_start_matches('\u{feff}')) {
        let (event, span) = item.map_err(|error| {
            let problem =
                Error::input(format!("not valid YAML: {}", error.info())).at(place(error.marker()));
            match text.lines().position(|line| line.contains('\u{a0}')) {
                Some(index) => problem
                    .hint(format!("line {} has a no-break space; type a plain one", index + 1)),
                None => problem,
            }
        })?;
        tree.take(event, place(&span.start))?;
    }
    let empty = || Node::new(Value::Plain(String::new()), Place::whole(&source));
    Ok(tree.root.unwrap_or_else(empty))
}

/// What a subtree counts against the limits.
#[derive(Clone, Copy, Default)]
struct Size {
    nodes: usize,
    bytes: usize,
    depth: usize,
}

/// A list or mapping that has not ended yet. A mapping's children alternate key and value.
struct Unclosed {
    node: Node,
    children: Vec<Node>,
    anchor: usize,
    size: Size,
}

struct Builder {
    limits: Limits,
    spent: Size,
    open: Vec<Unclosed>,
    anchors: HashMap<usize, (Node, Size)>,
    root: Option<Node>,
}

impl Builder {
    fn new(limits: Limits) -> Self {
        Self { limits, spent: Size::default(), open: vec![], anchors: HashMap::new(), root: None }
    }

    fn take(&mut self, event: Event, place: Place) -> Result<()> {
        let written = |tag: Option<&Tag>| tag.map(|tag| Arc::from(tag.original()));
        let tag = written(event.tag());
        match event {
            Event::Scalar { value, style, anchor_id, .. } => {
                let size = Size { nodes: 1, bytes: value.len(), depth: 0 };
                self.spend(size, &place)?;
                let plain =
                    matches!(style, ScalarStyle::Plain { .. }) && tag.as_deref() != Some("!!str");
                let value = if plain { Value::Plain } else { Value::Text }(value.into_owned());
                self.close(Node { value, tag, place }, anchor_id, size)
            }
            Event::SequenceStart { anchor_id, .. } => {
                self.begin(Node { value: Value::List(vec![]), tag, place }, anchor_id)
            }
            Event::MappingStart { anchor_id, .. } => {
                self.begin(Node { value: Value::Map(vec![]), tag, place }, anchor_id)
            }
            Event::SequenceEnd { .. } | Event::MappingEnd { .. } => self.end(),
            Event::Alias { anchor_id, .. } => {
                let Some(&(_, size)) = self.anchors.get(&anchor_id) else {
                    return Err(
                        Error::input("an alias refers to the value that holds it").at(place)
                    );
                };
                self.spend(size, &place)?;
                let node = self.anchors[&anchor_id].0.clone();
                self.close(Node { place, ..node }, 0, size)
            }
            _ => Ok(()),
        }
    }

    fn spend(&mut self, size: Size, place: &Place) -> Result<()> {
        self.spent.nodes += size.nodes;
        self.spent.bytes += size.bytes;
        let Limits { nodes, bytes, depth } = self.limits;
        let problem = if self.open.len() + size.depth > depth {
            format!("nested more than {depth} levels deep")
        } else if self.spent.nodes > nodes {
            format!("more than {} values once aliases are expanded", grouped(nodes as u64))
        } else if self.spent.bytes > bytes {
            format!("more than {} bytes once aliases are expanded", grouped(bytes as u64))
        } else {
            return Ok(());
        };
        Err(Error::input(format!("too large{}: {problem}", self.within())).at(place))
    }

    /// The dotted key of the value being read.
    fn path(&self) -> Vec<&str> {
        let awaits_value = |open: &&Unclosed| {
            matches!(open.node.value, Value::Map(_)) && open.children.len() % 2 == 1
        };
        self.open.iter().filter(awaits_value).filter_map(|o| o.children.last()?.text()).collect()
    }

    fn within(&self) -> String {
        let path = self.path();
        if path.is_empty() { String::new() } else { format!(" at `{}`", path.join(".")) }
    }

    fn begin(&mut self, node: Node, anchor: usize) -> Result<()> {
        let size = Size { nodes: 1, bytes: 0, depth: 1 };
        self.spend(size, &node.place)?;
        self.open.push(Unclosed { node, children: vec![], anchor, size });
        Ok(())
    }

    fn end(&mut self) -> Result<()> {
        let Some(Unclosed { mut node, children, anchor, size }) = self.open.pop() else {
            return Ok(());
        };
        node.value = match node.value {
            Value::Map(_) => Value::Map(self.entries(children)?),
            _ => Value::List(children),
        };
        self.close(node, anchor, size)
    }

    /// Pairs keys with values, refusing duplicates and applying `<<` merges.
    fn entries(&self, children: Vec<Node>) -> Result<Vec<(Node, Node)>> {
        let (mut entries, mut inherited) = (vec![], vec![]);
        let mut lines: HashMap<String, u32> = HashMap::new();
        let mut children = children.into_iter();
        while let (Some(key), Some(value)) = (children.next(), children.next()) {
            if key.plain() == Some("<<") {
                inherited.extend(merged(value)?);
                continue;
            }
            if let Some(name) = key.text()
                && let Some(first) = lines.insert(name.to_owned(), key.place.line)
            {
                let path = [self.path(), vec![name]].concat().join(".");
                let error = Error::input(format!("duplicate key `{path}`")).at(&key.place);
                return Err(error.hint(format!("it is also on line {first}; keep one")));
            }
            entries.push((key, value));
        }
        let is_new = |(key, _): &(Node, Node)| {
            key.text().is_none_or(|name| lines.insert(name.to_owned(), 0).is_none())
        };
        entries.extend(inherited.into_iter().filter(is_new));
        Ok(entries)
    }

    fn close(&mut self, node: Node, anchor: usize, size: Size) -> Result<()> {
        if anchor != 0 {
            self.anchors.insert(anchor, (node.clone(), size));
        }
        match self.open.last_mut() {
            Some(parent) => {
                parent.size.nodes += size.nodes;
                parent.size.bytes += size.bytes;
                parent.size.depth = parent.size.depth.max(size.depth + 1);
                parent.children.push(node);
            }
            None if node.is_null() => {}
            None if self.root.is_some() => {
                return Err(Error::input("a second YAML document; keep one").at(node.place));
            }
            None => self.root = Some(node),
        }
        Ok(())
    }
}

/// The entries that `<<: value` brings in.
fn merged(value: Node) -> Result<Vec<(Node, Node)>> {
    match value.value {
        Value::Map(entries) => Ok(entries),
        Value::List(items) => {
            Ok(items.into_iter().map(merged).collect::<Result<Vec<_>>>()?.concat())
        }
        _ => Err(Error::input("`<<` takes a mapping or a list of mappings").at(value.place)),
    }
}
