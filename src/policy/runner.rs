//! A policy's network on a backend, ready to act.

use super::model::Model;
use super::normalizer::Normalizer;
use super::trunk::{MEMORY, OBSERVATION, STARTS};
use crate::Result;
use crate::env::{Observations, Spec};
use crate::nn::graph::{Goals, Graph, Value};
use crate::nn::{self, Executor, Feed, Field, Placement, ProgramId};

pub(crate) struct Runner {
    /// The policy's network is its only one.
    pub executor: Box<dyn Executor>,
    program: ProgramId,
    /// A row of its output is the parameters of an action's distribution, then any value, and then
    /// the LSTMs' new state.
    pub parameters: usize,
    pub gives_values: bool,
    pub memory: usize,
}

impl Runner {
    pub fn new(model: &Model, placement: Placement, gives_values: bool) -> Result<Self> {
        let (graph, memory) =
            (Graph::new(model.network.frame_stack.clone()), model.memory_width(gives_values));
        let call = model.call(
            &graph,
            graph.observation(OBSERVATION),
            graph.input(STARTS, 1),
            graph.input(MEMORY, memory),
        );
        let mut parts = match model.rule.deviation.explores() {
            true => vec![call.output("head")],
            false => model.rule.parameters(&call).all().collect(),
        };
        let parameters = parts.iter().map(|part| part.width()).sum();
        let names: &[&str] =
            if gives_values { &["value", "memory", "value_memory"] } else { &["memory"] };
        parts.extend(names.iter().filter_map(|name| call.get(name)));
        let goals = Goals { output: Some(Value::concat(&parts)), acts: true, ..Goals::default() };
        let mut executor = nn::open(&[&model.network], placement)?;
        let program = executor.compile(&graph.program(goals))?;
        Ok(Self { executor, program, parameters, gives_values, memory })
    }

    /// Takes a policy's weights, and its way of reading pixels.
    pub fn load(
        &mut self,
        weights: &[f32],
        normalizer: Option<&Normalizer>,
        spec: &Spec,
    ) -> Result<()> {
        self.executor.set_weights(0, weights)?;
        normalizer.map_or(Ok(()), |normalizer| normalizer.scale_pixels(spec, &mut *self.executor))
    }

    /// A row for each environment. An LSTM's state is first cleared where `starts`.
    #[inline]
    pub fn run(&mut self, seen: &Observations, starts: &[bool], memory: &[f32]) -> Result<&[f32]> {
        let fields = [seen.into(), Field::Flags(starts), Field::Floats(memory)];
        self.executor.run(self.program, &Feed::new(&fields, starts.len()))?;
        self.executor.take_output(self.program)
    }
}
