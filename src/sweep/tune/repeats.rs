//! Against the winner's curse: the best trial's score is partly luck, so other seeds choose among the
//! best few, and yet others say how good the winner is.

use super::{Search, Task};

/// The best of each so many trials is a finalist, up to this many finalists.
const FINALISTS: (usize, usize) = (6, 8);
/// How far past the search's seed those begin that choose, and those that report: clear of the small
/// numbers that people try by hand.
const OFFSETS: [u64; 2] = [1000, 2000];
const CHOOSING_SEEDS: usize = 3;

fn places(trials: usize) -> usize {
    trials.div_ceil(FINALISTS.0).min(FINALISTS.1)
}

/// How many of so many finalists are trained on each seed that chooses: all, and then the better half
/// of the last, down to two. A single one needs no choosing.
fn fields(finalists: usize) -> impl Iterator<Item = usize> {
    let seeds = if finalists > 1 { CHOOSING_SEEDS } else { 0 };
    (0..seeds).map(move |round| finalists.div_ceil(1 << round).max(2))
}

impl Search {
    /// Best first.
    pub(super) fn finalists(&self) -> Vec<usize> {
        let trials = &self.journal.trials;
        let finished =
            self.order().rank(trials).into_iter().filter(|&number| trials[number].is_finished());
        finished.take(places(trials.len())).collect()
    }

    pub(super) fn most_repeats(&self, trials: usize) -> usize {
        2 * self.plan.seeds + fields(places(trials)).sum::<usize>()
    }

    fn seeds(&self, offset: u64, count: usize) -> Vec<u64> {
        (0..count as u64).map(|index| self.config.seed.wrapping_add(offset + index)).collect()
    }

    /// Those that a finalist was in the running on.
    pub(super) fn choosing_seeds(&self, trial: usize) -> Vec<u64> {
        let (rounds, _) = self.contest();
        self.seeds(OFFSETS[0], rounds.iter().filter(|field| field.contains(&trial)).count())
    }

    pub(super) fn reporting_seeds(&self) -> Vec<u64> {
        self.seeds(OFFSETS[1], self.plan.seeds)
    }

    /// Those of `seeds` that a trial has a score on, with those scores.
    pub(super) fn repeated(&self, trial: usize, seeds: &[u64]) -> (Vec<u64>, Vec<f64>) {
        let scored = |&seed| Some((seed, self.journal.repeats.get(&(trial, seed))?.value));
        seeds.iter().filter_map(scored).unzip()
    }

    /// Who is trained on each seed that chooses, and who wins. Each holds once the rounds before it are in.
    fn contest(&self) -> (Vec<Vec<usize>>, Option<usize>) {
        let (mut field, mut rounds) = (self.finalists(), Vec::new());
        for size in fields(field.len()) {
            field.truncate(size);
            rounds.push(field.clone());
            // Fewest failures, and then the best mean, with its score as a trial. Unlike an
            // interquartile mean, that counts a seed that learnt nothing.
            let seeds = self.seeds(OFFSETS[0], rounds.len());
            let merit = |trial: usize| {
                let (_, values) = self.repeated(trial, &seeds);
                let trial_value = self.journal.trials[trial].value();
                (values.len(), values.into_iter().chain(trial_value).sum::<f64>())
            };
            field.sort_by(|&a, &b| {
                let (a, b) = (merit(a), merit(b));
                b.0.cmp(&a.0).then(self.order().of(a.1, b.1))
            });
        }
        (rounds, field.first().copied())
    }

    pub(super) fn winner(&self) -> Option<usize> {
        self.contest().1
    }

    /// The user's own config, unless it failed.
    pub(super) fn baseline(&self) -> Option<usize> {
        self.journal.trials.first().filter(|baseline| baseline.is_finished()).map(|_| 0)
    }

    /// Once all trials have ended. A round's are known only when those before it are in.
    pub(super) fn missing_repeats(&self) -> Vec<Task> {
        let missing = |trials: Vec<usize>, seeds: Vec<u64>| {
            let repeats =
                trials.into_iter().flat_map(|trial| seeds.iter().map(move |&seed| (trial, seed)));
            let left = repeats.filter(|repeat| {
                !self.journal.repeats.contains_key(repeat)
                    && !self.failed_repeats.contains_key(repeat)
            });
            Vec::from_iter(left.map(|(trial, seed)| Task::Repeat(trial, seed)))
        };
        let (rounds, winner) = self.contest();
        let rounds = rounds.into_iter().zip(self.seeds(OFFSETS[0], CHOOSING_SEEDS));
        let mut rounds = rounds.map(|(field, seed)| missing(field, vec![seed]));
        let choosing = rounds.find(|tasks| !tasks.is_empty()).unwrap_or_default();
        let reported = winner.filter(|_| choosing.is_empty()).into_iter().chain(self.baseline());
        [choosing, missing(reported.collect(), self.reporting_seeds())].concat()
    }
}
