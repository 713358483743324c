//! A program: what one run of a graph is to compute.

use std::collections::HashSet;

use super::builder::{Graph, Value};
use super::gradient::{LayerGradient, differentiate};
use super::op::{Id, Node, Op};

/// What a program is for. Whatever none of these needs is left out.
#[derive(Default)]
pub(crate) struct Goals<'g> {
    /// Given back row by row.
    pub output: Option<Value<'g>>,
    /// Numbers that are summed over the rows.
    pub sums: Vec<Value<'g>>,
    /// The mean of this is differentiated, for the weights of these networks.
    pub loss: Option<(Value<'g>, Vec<usize>)>,
    /// Whether it runs between two steps of the environments.
    pub acts: bool,
}

#[derive(Clone, Debug)]
pub(crate) struct Program {
    pub nodes: Vec<Node>,
    /// Those that lie within networks, where values are wide and a loss's are narrow.
    pub inner: HashSet<Id>,
    pub output: Option<Id>,
    pub sums: Vec<Id>,
    pub loss: Option<Id>,
    /// The networks that get a gradient, and their layers that the loss depends on.
    pub learners: Vec<usize>,
    pub gradients: Vec<LayerGradient>,
    pub acts: bool,
}

impl Graph {
    pub fn program(&self, Goals { output, sums, loss, acts }: Goals) -> Program {
        assert!(sums.iter().all(|sum| sum.width() == 1));
        let gradients = loss.iter().flat_map(|(loss, networks)| differentiate(*loss, networks));
        let gradients = gradients.collect();
        let (loss, learners) = loss.map(|(loss, networks)| (loss.id, networks)).unzip();
        Program {
            nodes: self.nodes.borrow().clone(),
            inner: self.inner.borrow().clone(),
            output: output.map(|value| value.id),
            sums: sums.iter().map(|value| value.id).collect(),
            loss,
            learners: learners.unwrap_or_default(),
            gradients,
            acts,
        }
    }
}

impl Value<'_> {
    /// One that only gives this as its output.
    pub fn program(self) -> Program {
        self.graph.program(Goals { output: Some(self), ..Goals::default() })
    }
}

impl Program {
    /// The same, with each reader of a `Detach` reading its input. Once the gradient has been
    /// generated, that changes nothing.
    pub fn without_detach(&self) -> Self {
        let (mut program, mut resolved) = (self.clone(), vec![]);
        for (id, node) in program.nodes.iter_mut().enumerate() {
            node.inputs.iter_mut().for_each(|input| *input = resolved[*input]);
            resolved.push(if node.op == Op::Detach { node.inputs[0] } else { id });
        }
        let results = program.output.iter_mut().chain(&mut program.sums).chain(&mut program.loss);
        results
            .chain(program.gradients.iter_mut().map(|gradient| &mut gradient.at_output))
            .for_each(|id| *id = resolved[*id]);
        program
    }

    /// The nodes whose values it gives back.
    pub fn results(&self) -> impl Iterator<Item = Id> {
        self.output.into_iter().chain(self.sums.iter().copied())
    }
}
