//! Tries one environment out with random actions.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use rand::RngExt;
use serde::Serialize;

use super::batch::{Batch, Fault, Request, Stepped};
use super::gym::{Bridge, Session};
use super::{ActionSpace, ObservationSpace, Observations, is_built_in, open};
use crate::config::Config;
use crate::env::Outcome;
use crate::math::distribution::mask;
use crate::math::random::{Purpose, Stream, environment_seeds, stream};
use crate::{Error, Result};

/// The steps that are played twice, to see whether a seed repeats.
const REPEATED_STEPS: usize = 200;
/// Play goes on until it has both of these, or for `PATIENCE`.
const EPISODES: usize = 20;
const STEPS: usize = 2000;
const PATIENCE: Duration = Duration::from_secs(3);

#[derive(Serialize)]
pub(crate) struct Report {
    pub id: String,
    pub runs_in: String,
    pub observation_space: String,
    pub policy_input: String,
    pub action_space: String,
    pub masked: bool,
    pub seed_repeats: bool,
    pub steps_per_second: f64,
    pub episodes: usize,
    /// Of a random policy, as are the rest. None if no episode ended.
    pub return_mean: Option<f64>,
    pub length_mean: Option<f64>,
    pub info: BTreeMap<String, Option<f64>>,
}

pub(crate) fn check(config: &Config, session: Session) -> Result<Report> {
    let seeds = environment_seeds(config.seed, 0, Purpose::Environments, 1);
    let request = Request::new(config, &seeds);
    let (batch, [observation_space, action_space]) = if is_built_in(config) {
        let batch = open(&request)?;
        let spaces = [policy_input(batch.spec().observation), format!("{:?}", batch.spec().action)];
        (batch, spaces)
    } else {
        let bridge = Bridge::start(&request, session)?;
        let spaces = bridge.spaces().clone();
        (Box::new(bridge) as Box<dyn Batch>, spaces)
    };
    let mut player = Player {
        out: Stepped::new(batch.spec(), 1, config.log.info.len()),
        random: stream(config.seed, 0, Purpose::Actions),
        steps: 0,
        batch,
    };
    let played = player.seed_repeats().and_then(|repeats| Ok((repeats, player.play()?)));
    let (seed_repeats, (episodes, steps_per_second)) = played.map_err(|fault| {
        fault.error.at(format_args!("{}, step {}", config.env.id, player.steps))
    })?;

    let mean = |figure: &dyn Fn(&Episode) -> f64| {
        let values: Vec<f64> = episodes.iter().map(figure).filter(|x| !x.is_nan()).collect();
        (!values.is_empty()).then(|| values.iter().sum::<f64>() / values.len() as f64)
    };
    let keys = config.log.info.keys().enumerate();
    Ok(Report {
        id: config.env.id.clone(),
        runs_in: player.batch.describe().unwrap_or("rlkit itself".into()),
        observation_space,
        policy_input: policy_input(player.batch.spec().observation),
        action_space,
        masked: player.batch.spec().masked,
        seed_repeats,
        steps_per_second,
        episodes: episodes.len(),
        return_mean: mean(&|episode| episode.reward),
        length_mean: mean(&|episode| episode.length as f64),
        info: keys
            .map(|(index, key)| (key.clone(), mean(&|episode| episode.info[index])))
            .collect(),
    })
}

fn policy_input(space: ObservationSpace) -> String {
    match space {
        ObservationSpace::Vector(size) => format!("a vector of {size}"),
        ObservationSpace::Image { height, width, channels, .. } => {
            format!("an image, {height} high, {width} wide and {channels} deep")
        }
    }
}

#[derive(Default)]
struct Episode {
    reward: f64,
    length: usize,
    info: Vec<f64>,
}

struct Player {
    batch: Box<dyn Batch>,
    out: Stepped,
    random: Stream,
    steps: usize,
}

impl Player {
    fn step(&mut self) -> Result<(), Fault> {
        let space = &self.batch.spec().action;
        let distribution = space.distribution();
        let mut outputs = vec![0.0; distribution.outputs()];
        let mut action = vec![0.0; distribution.width()];
        mask(&mut outputs, &self.out.masks);
        distribution.sample(&outputs, &mut self.random, &mut action);
        if let ActionSpace::Continuous { low, high } = space {
            for (number, (low, high)) in action.iter_mut().zip(low.iter().zip(high)) {
                if (high - low).is_finite() {
                    *number = low + (high - low) * self.random.random::<f32>();
                }
            }
        }
        space.clip(&action.clone(), &mut action);
        self.steps += 1;
        self.batch.step(&action, &mut self.out)?;

        let observation = self.out.observations.floats();
        let problem = match observation.iter().position(|x| !x.is_finite()) {
            Some(index) => format!("observation[{index}] is {}", observation[index]),
            None if self.out.rewards[0].is_finite() => return Ok(()),
            None => format!("the reward is {}", self.out.rewards[0]),
        };
        Err(Error::failed(problem).into())
    }

    /// Plays the same seeds and actions twice.
    fn seed_repeats(&mut self) -> Result<bool, Fault> {
        let (start, random) = (self.batch.save()?, self.random.clone());
        let first = self.trajectory(REPEATED_STEPS, PATIENCE)?;
        // This winds back the count of episodes, and with it the seeds.
        self.batch.restore(&start.state, &[])?;
        self.random = random;
        Ok(first == self.trajectory(first.len() - 1, Duration::MAX)?)
    }

    fn trajectory(
        &mut self,
        steps: usize,
        patience: Duration,
    ) -> Result<Vec<(Observations, f64)>, Fault> {
        let began = Instant::now();
        self.batch.reset(&mut self.out)?;
        let mut seen = vec![(self.out.observations.clone(), 0.0)];
        while seen.len() <= steps && began.elapsed() < patience {
            self.step()?;
            seen.push((self.out.observations.clone(), self.out.rewards[0]));
        }
        Ok(seen)
    }

    /// Gives the episodes that ended, and the steps per second.
    fn play(&mut self) -> Result<(Vec<Episode>, f64), Fault> {
        self.batch.reset(&mut self.out)?;
        let (began, first_step) = (Instant::now(), self.steps);
        let (mut episodes, mut episode) = (vec![], Episode::default());
        while (episodes.len() < EPISODES || self.steps - first_step < STEPS)
            && began.elapsed() < PATIENCE
        {
            self.step()?;
            episode.reward += self.out.rewards[0];
            episode.length += 1;
            if self.out.outcomes[0] != Outcome::Running {
                episode.info.clone_from(&self.out.info);
                episodes.push(std::mem::take(&mut episode));
            }
        }
        Ok((episodes, (self.steps - first_step) as f64 / began.elapsed().as_secs_f64()))
    }
}
