//! The start of a made-up episode, and what rlkit itself does in it.

use rand::RngExt;

use crate::Result;
use crate::config::Device;
use crate::env::flat::Column;
use crate::env::vec_env::Stepped;
use crate::env::{Observations, Outcome};
use crate::math::random::{Purpose, Stream, stream};
use crate::nn::{Backend, Placement};
use crate::policy::input::Input;
use crate::policy::{Actor, Model, Policy};

/// A module may take only some values, such as the indices of its table. Each attempt keeps closer to the usual ones.
const ATTEMPTS: usize = 20;

/// Each has a row for each step, as the header's functions take and give them.
#[derive(Default)]
pub(super) struct Vectors {
    pub steps: usize,
    pub observations: Vec<f32>,
    pub masks: Vec<bool>,
    pub actions: Vec<f32>,
    /// Many networks make the same choices, but only the right one has these.
    pub logits: Vec<f32>,
}

pub(super) fn make(policy: &Policy, input: &Input) -> Result<Vectors> {
    let steps = if input.width > 1024 { 2 } else { 8 };
    let attempt = |index: usize| {
        play(
            policy,
            input,
            steps,
            1.0 / (1 + index) as f64,
            &mut stream(0, index, Purpose::TestVectors),
        )
    };
    (1..ATTEMPTS).fold(attempt(0), |made, index| made.or_else(|_| attempt(index)))
}

fn play(
    policy: &Policy,
    input: &Input,
    steps: usize,
    spread: f64,
    random: &mut Stream,
) -> Result<Vectors> {
    let model @ Model { spec, .. } = &*policy.model;
    let (mut runner, mut actor) =
        (policy.runner(Placement::new(Backend::Native, Device::Cpu))?, Actor::new(spec, model, 1));
    actor.set_normalizer(policy.normalizer.as_ref());
    let (mut stepped, mut vectors) =
        (Stepped::new(spec, 1, 0), Vectors { steps, ..Vectors::default() });
    let (columns, logits) = (spec.action_columns(), spec.action.distribution().logits());
    stepped.begin();
    for _ in 0..steps {
        let numbers = usual_numbers(policy, spread, random);
        match &mut stepped.observations {
            Observations::Floats(row) => row.copy_from_slice(&numbers),
            Observations::Bytes(row) => {
                random.fill(&mut row[..]);
                row.as_chunks_mut()
                    .0
                    .iter_mut()
                    .zip(&numbers)
                    .for_each(|(bytes, number)| *bytes = number.to_le_bytes());
            }
        }
        for (index, (_, image, span)) in spec.arrays().into_iter().enumerate() {
            let is_seen = |entry| input.entries.iter().any(|placed| placed.entry == entry);
            if spec.entries.get(index).is_none_or(is_seen) {
                let pixels = image
                    .iter()
                    .flat_map(|image| &stepped.observations.bytes()[image.start..][..image.size()]);
                vectors.observations.extend(
                    pixels.map(|&pixel| f32::from(pixel)).chain(numbers[span].iter().copied()),
                );
            }
        }
        stepped.masks.fill_with(|| random.random_bool(0.75));
        actor.observe(&stepped).map_err(|fault| fault.error)?;
        actor.act(&mut runner, None)?;
        stepped.outcomes[0] = Outcome::Running;
        vectors.masks.extend(&stepped.masks);
        vectors
            .actions
            .extend(columns.iter().map(|column: &Column| column.value(&actor.clipped) as f32));
        vectors.logits.extend(&actor.outputs[actor.outputs.len() - logits..]);
    }
    Ok(vectors)
}

/// Like those that its normaliser has seen.
fn usual_numbers(
    Policy { model, normalizer, .. }: &Policy,
    spread: f64,
    random: &mut Stream,
) -> Vec<f32> {
    let mut number = |column: usize| {
        let Some(normalizer) =
            normalizer.as_ref().filter(|normalizer| normalizer.moments.count > 0)
        else {
            return random.random();
        };
        let (moments, is_raw) = (&normalizer.moments, normalizer.peers.get(column) == Some(&None));
        let value = moments.mean[column]
            + spread * moments.variance(column).sqrt() * random.random_range(-1.5..1.5);
        match moments.is_binary(column) {
            true => f32::from(random.random::<f64>() < moments.mean[column]),
            false => (if is_raw { value.round() } else { value }) as f32,
        }
    };
    (0..model.spec.observation.numbers()).map(&mut number).collect()
}
