//! Choosing a trial's settings, by the tree-structured Parzen estimator of Bergstra and others.

use rand::RngExt;

use super::space::Dimension;
use crate::math::random::Stream;

/// Until this many trials are known, settings are drawn at random.
const FIRST_KNOWN: usize = 8;
/// A trial does not wait for this many before it, or for the latest fifth if that is more.
const OVERLAP: usize = 7;
/// The share of the known trials that count as good.
const GOOD_SHARE: f64 = 0.1;
/// The best of this many draws is taken. With more, trials that know nearly the same would be nearly the same.
const CANDIDATES: usize = 12;

/// One in so many trials lies amid the best so many: an eighth of those known, and four at least.
const CENTRE: (usize, usize, usize) = (6, 8, 4);

/// How many of the first trials this one learns from, and so waits for. That it never uses a later
/// one, even if that has ended, is what makes a search the same with any number of jobs.
pub(super) fn known_to(trial: usize) -> usize {
    let known = trial.saturating_sub(OVERLAP.max(trial / 5));
    if known < FIRST_KNOWN { 0 } else { known }
}

/// A position in each dimension. `ranked` has those of the known trials, best first.
pub(super) fn sample(
    space: &[Dimension],
    ranked: &[&[Option<f64>]],
    random: &mut Stream,
) -> Vec<f64> {
    let position = |(index, dimension): (usize, &Dimension)| {
        if ranked.is_empty() {
            return random.random();
        }
        let (estimator, width) = match dimension.categories() {
            Some(count) => (tpe::histogram_estimator(), count as f64),
            None => (tpe::parzen_estimator(), 1.0),
        };
        let range = tpe::range(0.0, width).expect("the width is positive");
        let optimizer = tpe::TpeOptimizerBuilder::new()
            .gamma(GOOD_SHARE)
            .candidates(CANDIDATES)
            .build(estimator, range);
        let mut optimizer = optimizer.expect("the share is below 1");
        for (rank, positions) in ranked.iter().enumerate() {
            // NaN stands for a value outside the space. One that an edit has put out of range is skipped.
            let position = positions.get(index).copied().flatten().unwrap_or(f64::NAN);
            let _ = optimizer.tell(position * width, rank as f64);
        }
        let Ok(sampled) = optimizer.ask(random);
        dimension.categories().map_or(sampled, |_| (sampled + 0.5) / width)
    };
    space.iter().enumerate().map(position).collect()
}

/// The mean of the best trials' positions, if it is this trial's turn for that. Each of them is off in
/// some keys by chance, and their mean less so.
pub(super) fn centre(
    space: &[Dimension],
    ranked: &[&[Option<f64>]],
    trial: usize,
) -> Option<Vec<f64>> {
    let (every, share, least) = CENTRE;
    if ranked.len() < 2 * FIRST_KNOWN || !(trial + 1).is_multiple_of(every) {
        return None;
    }
    let best = &ranked[..(ranked.len() / share).max(least)];
    let position = |(index, dimension): (usize, &Dimension)| {
        let known = best.iter().filter_map(|positions| *positions.get(index)?);
        let values = Vec::from_iter(known.filter(|at| (0.0..1.0).contains(at)));
        match dimension.categories() {
            Some(_) => {
                let uses = |&at: &f64| {
                    values.iter().filter(move |&&other| dimension.at(other) == dimension.at(at))
                };
                values.iter().copied().rev().max_by_key(|at| uses(at).count())
            }
            None => (!values.is_empty()).then(|| values.iter().sum::<f64>() / values.len() as f64),
        }
    };
    space.iter().enumerate().map(position).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Config;
    use crate::math::random::{Purpose, stream};

    fn space() -> [Dimension; 2] {
        let config = Config::from_yaml("env: {id: X}").unwrap();
        ["ppo.lambda=0..1", "model.activation=tanh,relu,elu"]
            .map(|argument| Dimension::parse(argument, &config).unwrap())
    }

    #[test]
    fn the_centre_has_the_mean_of_the_best_numbers_and_their_commonest_choice() {
        let best = [(Some(0.25), 0.5), (None, 0.9), (Some(0.5), 0.1), (Some(0.0), 0.8)];
        let best = best.map(|(number, choice)| [number, Some(choice)]);
        let mut ranked = Vec::from_iter(best.iter().map(|at| &at[..]));
        assert_eq!(centre(&space(), &ranked, 11), None);
        ranked.resize(16, &[Some(0.9), Some(0.1)]);
        assert_eq!(centre(&space(), &ranked, 23), Some(vec![0.25, 0.9]));
        assert_eq!(centre(&space(), &ranked, 24), None);
    }

    #[test]
    fn draws_gather_where_the_best_trials_lie() {
        let space = space();
        let random = &mut stream(0, 0, Purpose::Search);
        let cost = |at: &[f64]| (at[0] - 0.2).abs() + f64::from(at[1] < 2.0 / 3.0);
        let mut known = Vec::from_iter((0..60).map(|_| sample(&space, &[], random)));
        known.sort_by(|a, b| cost(a).total_cmp(&cost(b)));
        let known = Vec::from_iter(known.iter().map(|at| [Some(at[0]), Some(at[1])]));
        let ranked = Vec::from_iter(known.iter().map(|at| &at[..]));
        // A random draw costs 0.34 + 0.67 on average.
        let mean = (0..100).map(|_| cost(&sample(&space, &ranked, random))).sum::<f64>() / 100.0;
        assert!(mean < 0.3, "{mean}");
    }
}
