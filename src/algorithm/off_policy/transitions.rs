//! A minibatch as values of a graph, with a row for each sample.

use std::cell::Cell;

use super::scales::Scales;
use crate::nn::Field;
use crate::nn::graph::{Call, Graph, Network, Value};
use crate::policy::Model;
use crate::replay::Minibatch;

const NEXT_OBSERVATIONS: usize = 5;
const NOISE: usize = 11;

/// In the order that [`Transitions::new`] reads them.
pub(super) fn fields<'a>(batch: &'a Minibatch, noise: &'a [f32]) -> [Field<'a>; NOISE + 1] {
    [
        (&batch.observations).into(),
        Field::Floats(&batch.actions),
        Field::Floats(&batch.weights),
        Field::Floats(&batch.rewards),
        Field::Floats(&batch.discounts),
        (&batch.next_observations).into(),
        Field::Flags(&batch.next_masks),
        Field::Flags(&batch.goes_on),
        Field::Floats(&batch.next_actions),
        Field::Flags(&batch.masks),
        Field::Floats(&batch.imitation),
        Field::Floats(noise),
    ]
}

/// In the order that [`Transitions::new`] reads them.
pub(super) fn scalars(scales: Scales) -> [f32; 6] {
    let Scales { leeway, reward_factor, support, origin, lr_share } = scales;
    [leeway, reward_factor, support.0, support.1, origin, lr_share]
}

pub(super) struct Transitions<'g> {
    pub model: &'g Model,
    pub observation: Value<'g>,
    pub action: Value<'g>,
    /// The choices that were allowed, if there are masks.
    pub allowed: Option<Value<'g>>,
    /// The importance weight.
    pub weight: Value<'g>,
    /// How much its action is imitated, in a run that starts from data.
    pub imitation: Value<'g>,
    /// Where the return ends; and if the method needs them, where it would after fewer steps.
    pub next: End<'g>,
    pub stops: Vec<End<'g>>,
    /// These five are the [`Scales`].
    pub leeway: Value<'g>,
    pub reward_factor: Value<'g>,
    pub support: (Value<'g>, Value<'g>),
    pub origin: Value<'g>,
    pub lr_share: Value<'g>,
    /// The numbers in a row of the field of noise.
    pub noise_width: Cell<usize>,
    networks: Vec<(&'g str, &'g Network)>,
}

/// The target of a return that ends here is `reward + discount value(observation)`.
#[derive(Clone, Copy)]
pub(super) struct End<'g> {
    pub reward: Value<'g>,
    pub discount: Value<'g>,
    pub observation: Value<'g>,
    /// The choices that are allowed there, if there are masks.
    pub allowed: Option<Value<'g>>,
    /// Whether the return goes on, and the choice that it goes on with.
    pub goes_on: Value<'g>,
    pub choice: Value<'g>,
}

impl<'g> Transitions<'g> {
    pub fn new(
        graph: &'g Graph,
        networks: Vec<(&'g str, &'g Network)>,
        model @ Model { spec, .. }: &'g Model,
        ends: usize,
    ) -> Self {
        let choices = spec.mask_width();
        let end = |index: usize| End {
            reward: graph.input(3, ends).column(index),
            discount: graph.input(4, ends).column(index),
            observation: graph.observation_among(
                NEXT_OBSERVATIONS,
                ends,
                graph.constant(index as f32),
            ),
            allowed: spec.masked.then(|| {
                graph.input(6, ends * choices).slice(index * choices..(index + 1) * choices)
            }),
            goes_on: graph.input(7, ends).column(index),
            choice: graph.input(8, ends).column(index),
        };
        Self {
            model,
            imitation: graph.input(10, 1),
            observation: graph.observation(0),
            action: graph.input(1, spec.action.distribution().width()),
            allowed: spec.masked.then(|| graph.input(9, choices)),
            weight: graph.input(2, 1),
            next: end(ends - 1),
            stops: (0..ends - 1).map(end).collect(),
            leeway: graph.scalar(0),
            reward_factor: graph.scalar(1),
            support: (graph.scalar(2), graph.scalar(3)),
            origin: graph.scalar(4),
            lr_share: graph.scalar(5),
            noise_width: Cell::new(0),
            networks,
        }
    }

    pub fn call(&self, name: &str, arguments: &[Value<'g>]) -> Call<'g> {
        let index = self
            .networks
            .iter()
            .position(|&(known, _)| known == name)
            .expect("the method has that network");
        self.action.graph.call(self.networks[index].1, index, arguments)
    }

    /// So many draws of standard normal noise for an action. Losses ask for all of theirs at once.
    pub fn noise(&self, draws: usize) -> Vec<Value<'g>> {
        let size = self.action.width();
        assert_eq!(self.noise_width.replace(draws * size), 0);
        (0..draws)
            .map(|draw| {
                self.action.graph.input(NOISE, draws * size).slice(draw * size..(draw + 1) * size)
            })
            .collect()
    }

    /// For each sample, the first of the stops at which its `cuts` is not zero, or else the end.
    pub fn cut(&self, cuts: &[Value<'g>]) -> End<'g> {
        let (graph, mut end) = (self.action.graph, self.next);
        let mut index = graph.constant(self.stops.len() as f32);
        for (at, (stop, cut)) in self.stops.iter().zip(cuts).enumerate().rev() {
            (end.reward, end.discount) =
                (cut.select(stop.reward, end.reward), cut.select(stop.discount, end.discount));
            end.allowed =
                stop.allowed.zip(end.allowed).map(|(here, later)| cut.select(here, later));
            index = cut.select(at as f32, index);
        }
        End {
            observation: graph.observation_among(NEXT_OBSERVATIONS, self.stops.len() + 1, index),
            ..end
        }
    }
}
