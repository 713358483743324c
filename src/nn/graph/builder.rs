//! A graph under construction, and the leaves that it starts from.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::ops::Range;

use super::frame_stack::FrameStack;
use super::op::{Id, Node, Op, Shape, size};

#[derive(Clone, Copy, Debug)]
pub(crate) enum Init {
    /// With this gain.
    Orthogonal(f32),
    Constant(f32),
}

#[derive(Clone, Debug)]
pub(crate) struct TensorInfo {
    /// Its name in checkpoints and ONNX, which means nothing to rlkit.
    pub name: String,
    pub shape: Vec<usize>,
    /// Where it lies among its network's flat weights.
    pub range: Range<usize>,
    pub init: Init,
    /// Whether its gradient is always zero. A layer that lacks a bias has a frozen one.
    pub is_frozen: bool,
}

pub(crate) struct Graph {
    pub frame_stack: FrameStack,
    pub(super) nodes: RefCell<Vec<Node>>,
    /// Those of the layers that have been added, if it is to become a network.
    pub tensors: RefCell<Vec<TensorInfo>>,
    ids: RefCell<HashMap<Node, Id>>,
    /// The nodes of the networks that it has called, and of their gradients.
    pub(super) inner: RefCell<HashSet<Id>>,
}

/// A node of a graph. Arithmetic on it adds more nodes.
#[derive(Clone, Copy)]
pub(crate) struct Value<'g> {
    pub graph: &'g Graph,
    pub id: Id,
}

impl Graph {
    pub fn new(frame_stack: FrameStack) -> Self {
        let (nodes, tensors, ids, inner) = Default::default();
        Self { frame_stack, nodes, tensors, ids, inner }
    }

    /// Asking twice for the same thing gives the same node, so nothing is computed twice.
    pub fn push(&self, op: Op, inputs: &[Value], shape: Shape) -> Value<'_> {
        let node = Node { op, inputs: inputs.iter().map(|input| input.id).collect(), shape };
        let (mut nodes, mut ids) = (self.nodes.borrow_mut(), self.ids.borrow_mut());
        let id = *ids.entry(node).or_insert_with_key(|node| {
            nodes.push(node.clone());
            nodes.len() - 1
        });
        Value { graph: self, id }
    }

    /// Does `work`, and counts the nodes that it adds as [inner](Self::inner) if `are_inner`.
    pub(super) fn adding<T>(&self, are_inner: bool, work: impl FnOnce() -> T) -> T {
        let first = self.nodes.borrow().len();
        let result = work();
        self.inner.borrow_mut().extend((first..self.nodes.borrow().len()).filter(|_| are_inner));
        result
    }

    pub fn input(&self, field: usize, width: usize) -> Value<'_> {
        self.push(Op::Input(field), &[], [width, 1, 1])
    }

    pub fn observation(&self, field: usize) -> Value<'_> {
        self.push(Op::Observation { field, count: 1 }, &[], [0, 1, 1])
    }

    /// From a field that has `count` for each sample.
    pub fn observation_among(&self, field: usize, count: usize, index: Value) -> Value<'_> {
        match count {
            1 => self.observation(field),
            _ => self.push(Op::Observation { field, count }, &[index], [0, 1, 1]),
        }
    }

    pub fn scalar(&self, index: usize) -> Value<'_> {
        self.push(Op::Scalar(index), &[], [1, 1, 1])
    }

    pub fn constant(&self, value: f32) -> Value<'_> {
        self.constants([value])
    }

    pub fn constants(&self, row: impl IntoIterator<Item = f32>) -> Value<'_> {
        let bits: Vec<u32> = row.into_iter().map(f32::to_bits).collect();
        let shape = [bits.len(), 1, 1];
        self.push(Op::Constant(bits), &[], shape)
    }

    /// Gives its index.
    pub fn add_tensor(&self, name: String, shape: Vec<usize>, init: Init) -> usize {
        self.add_tensor_that(name, shape, init, false)
    }

    pub fn add_tensor_that(
        &self,
        name: String,
        shape: Vec<usize>,
        init: Init,
        is_frozen: bool,
    ) -> usize {
        let mut tensors = self.tensors.borrow_mut();
        let start = tensors.last().map_or(0, |tensor| tensor.range.end);
        let range = start..start.saturating_add(size(&shape));
        tensors.push(TensorInfo { name, shape, range, init, is_frozen });
        tensors.len() - 1
    }
}

impl Value<'_> {
    pub fn shape(self) -> Shape {
        self.graph.nodes.borrow()[self.id].shape
    }

    /// The numbers in a row.
    pub fn width(self) -> usize {
        size(&self.shape())
    }

    pub(super) fn is_constant(self, value: f32) -> bool {
        matches!(&self.graph.nodes.borrow()[self.id].op, Op::Constant(bits) if bits == &[value.to_bits()])
    }
}
