//! What a search does next.

use std::collections::HashSet;

use super::journal::Event;
use super::trial::is_spared;
use super::{Search, Task, sampler};
use crate::Result;
use crate::math::random::{Purpose, stream};
use crate::sweep::display::Display;
use crate::sweep::plan::MAX_RUNS;
use crate::terminal::{figure, grouped};

/// How often settings are drawn again that are impossible or have been tried: first by the
/// estimator, and then at random.
const DRAWS: [usize; 2] = [20, 500];

impl Search {
    /// A task that can start now, beside those that are `busy` on so many `jobs`.
    pub(super) fn next(
        &mut self,
        busy: &[Task],
        jobs: usize,
        display: &Display,
    ) -> Result<Option<Task>> {
        for number in 0..self.journal.trials.len() {
            let (trials, task) = (&self.journal.trials[..=number], Task::Trial(number));
            if trials[number].end.is_some() || busy.contains(&task) {
                continue;
            }
            match if is_spared(number) { Some(true) } else { self.order().goes_on(trials) } {
                Some(false) => {
                    let (value, steps) = (trials[number].value(), grouped(trials[number].steps()));
                    let value = value.map_or("no score".into(), figure);
                    display.routine(format_args!(
                        "trial {number}: {value} at step {steps}, and stopped"
                    ));
                    self.record(Event::Stopped { trial: number })?;
                }
                Some(true) => return Ok(Some(task)),
                None => {}
            }
        }
        if !self.is_full() && self.is_time_up(jobs) {
            self.record(Event::Closed)?;
        }
        let number = self.journal.trials.len();
        if self.is_full() {
            let repeats = if self.have_ended(number) { self.missing_repeats() } else { vec![] };
            return Ok(repeats.into_iter().find(|task| !busy.contains(task)));
        } else if !self.have_ended(sampler::known_to(number)) {
            return Ok(None);
        }
        let Some((overrides, positions)) = self.propose(number) else {
            display.note(format_args!("the space has no settings beyond these {number}"));
            self.record(Event::Closed)?;
            return self.next(busy, jobs, display);
        };
        self.record(Event::Drawn { trial: number, overrides, positions })?;
        Ok(Some(Task::Trial(number)))
    }

    fn have_ended(&self, count: usize) -> bool {
        self.journal.trials[..count].iter().all(|trial| trial.end.is_some())
    }

    /// Whether nothing is left to train.
    pub(super) fn is_done(&self) -> bool {
        self.is_full()
            && self.have_ended(self.journal.trials.len())
            && self.missing_repeats().is_empty()
    }

    /// Whether it has drawn its last trial.
    pub(super) fn is_full(&self) -> bool {
        self.journal.is_closed
            || self.journal.trials.len() >= self.plan.budget.trials.unwrap_or(MAX_RUNS)
    }

    /// New settings that make a valid config, and their positions.
    fn propose(&self, number: usize) -> Option<(Vec<String>, Vec<Option<f64>>)> {
        let (space, trials, baseline) =
            (&self.plan.space, &self.journal.trials, self.config.to_json());
        if number == 0 {
            return Some((
                vec![],
                space.iter().map(|dimension| dimension.locate(&baseline)).collect(),
            ));
        }
        let ranks = self.order().rank(&trials[..sampler::known_to(number)]);
        let ranked = Vec::from_iter(ranks.into_iter().map(|known| &trials[known].positions[..]));
        let tried: HashSet<&[String]> = trials.iter().map(|trial| &trial.overrides[..]).collect();
        let random = &mut stream(self.config.seed, number, Purpose::Search);
        let guides = std::iter::repeat_n(&ranked[..], DRAWS[0])
            .chain(std::iter::repeat_n(&[][..], DRAWS[1]));
        let sampled = guides.map(|known| sampler::sample(space, known, random));
        sampler::centre(space, &ranked, number).into_iter().chain(sampled).find_map(|positions| {
            let overrides = Vec::from_iter(
                space.iter().zip(&positions).map(|(dimension, at)| dimension.at(*at)),
            );
            let is_new = !tried.contains(&overrides[..])
                && self
                    .plan
                    .base
                    .resolve(&overrides)
                    .is_ok_and(|config| config.to_json() != baseline);
            is_new.then(|| (overrides, positions.into_iter().map(Some).collect()))
        })
    }
}
