//! Random actions for the copies of an environment, of which the first is watched.

use std::time::{Duration, Instant};

use crate::config::Config;
use crate::env::context::Context;
use crate::env::episode::{self, Unfinished};
use crate::env::gym::{Bridge, Session};
use crate::env::vec_env::{Fault, Request, Stepped, VecEnv};
use crate::env::{Observations, Outcome, is_in_process, open};
use crate::math::random::{Purpose, Stream, environment_seeds, stream};
use crate::terminal::Reminder;
use crate::{Error, Result};

/// Play goes on until it has both of these, or for `PATIENCE`.
const EPISODES: usize = 20;
const STEPS: usize = 2000;
pub(super) const PATIENCE: Duration = Duration::from_secs(3);

pub(super) struct Episode {
    pub reward: f64,
    pub length: f64,
    pub info: Vec<f64>,
}

/// What the first copy showed and paid its agents at each step.
pub(super) type Trajectory = Vec<(Observations, Vec<f64>)>;

pub(super) struct Player {
    pub batch: Box<dyn VecEnv>,
    /// The observation and the action space, if Gymnasium has words for them.
    pub spaces: Option<[String; 2]>,
    pub out: Stepped,
    /// For each row, so that the first acts the same with any others beside it.
    pub random: Vec<Stream>,
    pub steps: usize,
    /// Only for a check that someone is waiting for.
    reminder: Option<Reminder>,
}

impl Player {
    pub fn new(config: &Config, session: Session, copies: usize) -> Result<Self> {
        let seeds = environment_seeds(config.seed, 0, Purpose::Environments, copies);
        let request = Request::new(config, &seeds);
        let (spaces, batch): (_, Box<dyn VecEnv>) = if is_in_process(config) {
            (None, open(&request)?)
        } else {
            let bridge = Bridge::start(&request, session)?;
            (Some(bridge.spaces().clone()), Box::new(bridge))
        };
        let reminder = Some(Reminder::new());
        Ok(Self { spaces, reminder, ..Self::of(batch, config, copies) })
    }

    pub fn of(batch: Box<dyn VecEnv>, config: &Config, copies: usize) -> Self {
        let out = Stepped::new(batch.spec(), copies, batch.spec().info_keys(config).len());
        let rows = 0..out.rewards.len();
        let random = rows.map(|row| stream(config.seed, row, Purpose::Actions)).collect();
        Self { batch, spaces: None, out, random, steps: 0, reminder: None }
    }

    pub fn reset(&mut self) -> Result<(), Fault> {
        self.batch.reset(&mut self.out)
    }

    pub fn step(&mut self) -> Result<(), Fault> {
        let (space, masks) = (&self.batch.spec().action, self.batch.spec().mask_width());
        let width = space.distribution().width();
        let mut actions = vec![0.0; self.random.len() * width];
        for (row, (random, action)) in
            self.random.iter_mut().zip(actions.chunks_mut(width)).enumerate()
        {
            space.sample(&self.out.masks[row * masks..][..masks], random, action);
        }
        if let Some(reminder) = self.reminder.as_mut().filter(|_| self.batch.runs_in_python()) {
            reminder.offer(format_args!("playing at random: {} steps of this copy", self.steps));
        }
        self.steps += 1;
        self.batch.step(&actions, &mut self.out)?;

        let observation = self.out.observations.numbers(self.batch.spec().observation);
        let (size, reward) = (
            self.batch.spec().observation.numbers(),
            self.out.rewards.iter().find(|x| !x.is_finite()),
        );
        let problem = match (observation.iter().position(|x| !x.is_finite()), reward) {
            (Some(at), _) => format!("observation[{}] is {}", at % size, observation[at]),
            (None, Some(reward)) => format!("the reward is {reward}"),
            (None, None) => return Ok(()),
        };
        Err(Error::failed(problem).into())
    }

    /// Of the next `steps`, or of as many as there is `patience` for.
    pub fn trajectory(&mut self, steps: usize, patience: Duration) -> Result<Trajectory, Fault> {
        let (began, space, mut seen) = (Instant::now(), self.batch.spec().observation, vec![]);
        while seen.len() < steps && began.elapsed() < patience {
            self.step()?;
            let mut observation = Observations::zeros(space, 0);
            observation.extend(&self.out.observations, 0..self.out.agents * space.size());
            seen.push((observation, self.out.rewards[..self.out.agents].to_vec()));
        }
        Ok(seen)
    }

    /// Gives the episodes that ended, and the steps per second.
    pub fn play(&mut self) -> Result<(Vec<Episode>, f64), Fault> {
        self.reset()?;
        let (began, first_step) = (Instant::now(), self.steps);
        let (mut episodes, mut rows, mut taken) =
            (vec![], vec![Unfinished::default(); self.random.len()], 0);
        while (episodes.len() < EPISODES || self.steps - first_step < STEPS)
            && began.elapsed() < PATIENCE
        {
            self.step()?;
            taken += self.out.steps();
            self.out.tally(&mut rows, |env, episode::Episode { total, length }| {
                episodes.push(Episode { reward: total, length, info: self.out.info_of(env).into() })
            });
        }
        Ok((episodes, taken as f64 / began.elapsed().as_secs_f64()))
    }
}

/// So many frame stacks that a policy could be shown, from every other step of random play.
pub(crate) fn observe_at_random(
    batch: Box<dyn VecEnv>,
    config: &Config,
    count: usize,
) -> Result<Observations, Fault> {
    let (space, mut player) = (batch.spec().observation, Player::of(batch, config, 1));
    let rows = player.out.rewards.len();
    let (mut context, mut seen) =
        (Context::new(space, config.env.context, rows), Observations::zeros(space, 0));
    let (width, mut starts) = (context.width(), vec![true; rows]);
    player.reset()?;
    while seen.len() < count * width {
        context.advance_but(&player.out.observations, &starts, |row| player.out.is_held(row));
        // Where agents take turns, each may act only at the steps in between.
        let present = (0..rows)
            .filter(|&row| !player.out.is_absent(row) && (rows > 1 || player.steps % 2 == 0));
        for row in present.take(count - seen.len() / width) {
            seen.extend(&context.frame_stacks, row * width..(row + 1) * width);
        }
        player.step()?;
        starts = player.out.outcomes.iter().map(|&outcome| outcome != Outcome::Running).collect();
    }
    Ok(seen)
}
