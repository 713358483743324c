//! Where each node's value lies in the one array that the network works in.

use std::ops::Range;

use crate::nn::graph::op::{Id, LayerKind, Node, Op};

pub(super) struct Scratch {
    /// By node, for those that need room.
    pub offsets: Vec<Option<usize>>,
    pub length: usize,
}

/// Whether it is a part of its input as that stands.
pub(super) fn is_view(node: &Node) -> bool {
    matches!(node.op, Op::Slice(_) | Op::Detach | Op::LstmCell)
}

fn room(node: &Node) -> usize {
    match node.op {
        Op::Input(_) | Op::Observation { .. } | Op::Constant(_) => 0,
        _ if is_view(node) || node.is_layer(LayerKind::Parameter) => 0,
        // Its hidden state, its cell state, and its four gates.
        _ if node.is_layer(LayerKind::Lstm) => 6 * node.width(),
        _ => node.width(),
    }
}

impl Scratch {
    /// For the `needed` nodes in their order. Those whose lives do not overlap share their room.
    pub fn new(nodes: &[Node], needed: &[Id], results: &[Id]) -> Self {
        let mut owners = Vec::from_iter(0..nodes.len());
        let mut last_reader = vec![0; nodes.len()];
        for &id in needed {
            nodes[id].inputs.iter().for_each(|&input| last_reader[owners[input]] = id);
            if is_view(&nodes[id]) {
                owners[id] = owners[nodes[id].inputs[0]];
            }
        }
        results.iter().for_each(|&id| last_reader[owners[id]] = Id::MAX);

        let (mut offsets, mut length) = (vec![None; nodes.len()], 0);
        let mut live: Vec<(Range<usize>, Id)> = vec![];
        for &id in needed.iter().filter(|&&id| room(&nodes[id]) > 0) {
            // One number at a time can go where it came from.
            let is_in_place =
                matches!(nodes[id].op, Op::Unary(_)) && !is_view(&nodes[nodes[id].inputs[0]]);
            let spent =
                is_in_place.then(|| nodes[id].inputs[0]).filter(|&input| last_reader[input] == id);
            live.retain(|&(_, owner)| last_reader[owner] >= id && Some(owner) != spent);
            let (mut start, size) = (0, room(&nodes[id]));
            for (taken, _) in &live {
                if taken.start < start + size {
                    start = taken.end;
                }
            }
            let start = spent.and_then(|input| offsets[input]).unwrap_or(start);
            live.insert(
                live.partition_point(|(taken, _)| taken.start < start),
                (start..start + size, id),
            );
            (offsets[id], length) = (Some(start), length.max(start + size));
        }
        Self { offsets, length }
    }
}
