//! The episodes that the command asks for, and who is to play them.

use std::path::Path;

use super::Arguments;
use super::spectators::CodeCheck;
use crate::cli::config::env_override;
use crate::config::{BackendChoice, Config, Draft, names_controller};
use crate::env::Source;
use crate::env::vec_env::remind;
use crate::eval::{Controller, Evaluation, Match, Player, Spectator, play};
use crate::nn::Backend;
use crate::run::Run;
use crate::run::checkpoint::{Checkpoint, Which, store};
use crate::terminal::{note, one_line};
use crate::train::lineage::find_environment;
use crate::{Error, Result};

const DEFAULT_EPISODES: usize = 20;
/// The rest of a config describes the policy, which is fixed by now.
const CHANGEABLE: [&str; 11] = [
    "env.id",
    "env.kwargs",
    "env.wrappers",
    "env.vector",
    "env.autoreset",
    "env.timeout",
    "env.index_kwarg",
    "workers.processes",
    "log.info",
    "eval.episodes",
    "backend",
];

pub(super) struct Task {
    config: Config,
    /// Whose task it is, if it is any run's.
    trained: Option<(Run, Checkpoint)>,
    /// Whether neither `eval.env` nor the command names another task than training's.
    is_same_task: bool,
    stochastic: bool,
    pub episodes: usize,
    pub seed: u64,
}

pub(super) enum Contestant {
    /// The policy of the task's own run.
    Own,
    Random,
    Controller(Box<Controller>),
    /// With the task's config, under the wrappers that it was trained with.
    OtherRun(Box<(Checkpoint, Config)>),
}

impl Contestant {
    /// `None` if this names neither random play nor a controller.
    pub fn without_run(name: &str, task: &Task) -> Option<Result<Self>> {
        let start =
            || Ok(Self::Controller(Box::new(Controller::start(name, &task.config, task.seed)?)));
        if name == "random" { Some(Ok(Self::Random)) } else { names_controller(name).then(start) }
    }

    pub fn named(name: &str, task: &Task, runs_dir: &Path) -> Result<Self> {
        let other_run = || {
            let hint = "it takes `random`, a controller as FILE.py:function, or a run";
            if name.ends_with(".py") {
                return Err(Error::input(format!(
                    "say which function of {} plays",
                    one_line(name)
                ))
                .hint(hint));
            }
            let (run, checkpoint) = store::find(runs_dir, name.as_ref(), Which::Last)
                .map_err(|error| error.hint(hint))?;
            let (mut config, mut theirs) =
                (task.config.clone(), checkpoint.config.for_evaluation());
            if theirs.env.wrappers != config.env.wrappers && !theirs.env.id.is_empty() {
                note(format_args!(
                    "{} plays under the `env.wrappers` that it was trained with",
                    one_line(name)
                ));
                find_environment(&run, &mut theirs);
                config.env.wrappers = theirs.env.wrappers;
                config.origin.folders.extend(theirs.origin.folders);
            }
            Ok(Self::OtherRun(Box::new((checkpoint, config))))
        };
        Self::without_run(name, task)
            .unwrap_or_else(other_run)
            .map_err(|error: Error| error.at("--against"))
    }
}

impl Task {
    fn new(config: Config, seed: u64, arguments: &Arguments) -> Result<Self> {
        config.require_env()?;
        let episodes = arguments
            .episodes
            .or(Some(config.eval.episodes).filter(|&n| n > 0))
            .unwrap_or(DEFAULT_EPISODES);
        let (seed, stochastic) = (arguments.seed.unwrap_or(seed), arguments.stochastic);
        Ok(Self { config, trained: None, is_same_task: false, stochastic, episodes, seed })
    }

    pub fn of_run(run: Run, checkpoint: Checkpoint, arguments: &Arguments) -> Result<Self> {
        let (config, is_same_task) = settings(&run, &checkpoint.config, arguments)?;
        let task = Self::new(
            config,
            checkpoint.record.evaluation_seed(checkpoint.config.seed),
            arguments,
        )?;
        Ok(Self { trained: Some((run, checkpoint)), is_same_task, ..task })
    }

    /// What stands in a run's place on the command line is then the first `KEY=VALUE`.
    pub fn without_run(arguments: &Arguments) -> Result<Self> {
        let first = arguments.run.as_ref().map(|word| word.to_string_lossy().into_owned());
        if first.as_ref().is_some_and(|word| !word.contains('=')) {
            return Err(Error::input("--policy plays in place of a run")
                .hint("compare the two with --against"));
        }
        let overrides = arguments
            .env
            .iter()
            .map(|id| env_override(id))
            .chain(first)
            .chain(arguments.overrides.clone());
        let draft = arguments.config.as_deref().map_or(Ok(Draft::empty()), Draft::find)?;
        let config = draft.resolve(&Vec::from_iter(overrides))?;
        Self::new(config.for_evaluation(), config.seed, arguments)
    }

    pub fn step(&self) -> Option<u64> {
        self.trained.as_ref().map(|(_, checkpoint)| checkpoint.label.step)
    }

    pub fn play(
        &self,
        contestant: &mut Contestant,
        spectators: Vec<&mut dyn Spectator>,
    ) -> Result<Evaluation> {
        let Self { is_same_task, stochastic, episodes, seed, .. } = *self;
        let backend = if self.config.backend == BackendChoice::Torch {
            Backend::Torch
        } else {
            Backend::Native
        };
        let (mut config, mut code_check) = (&self.config, CodeCheck(None));
        let player = match contestant {
            Contestant::Own => {
                let (run, Checkpoint { config: trained, policy, .. }) =
                    self.trained.as_ref().expect("it is a run's");
                // Other wrappers may come from other files, which is no change to training's.
                let is_same = (&config.env.id, &config.env.wrappers)
                    == (&trained.env.id, &trained.env.wrappers);
                code_check.0 = is_same.then_some(run);
                Player::Policy { policy, snapshot: None, backend, stochastic }
            }
            Contestant::Random => Player::Random,
            Contestant::Controller(controller) => Player::Controller(controller),
            Contestant::OtherRun(other) => {
                let (Checkpoint { policy, snapshot, .. }, wrapped) = &**other;
                config = wrapped;
                Player::Policy { policy, snapshot: Some(snapshot), backend, stochastic }
            }
        };
        let (snapshot, source) =
            (self.trained.as_ref().map(|(_, checkpoint)| &checkpoint.snapshot), &Source::default());
        let game = Match {
            snapshot,
            is_same_task,
            config,
            source,
            episodes,
            seed,
            halt: Default::default(),
            waiting: &remind,
        };
        let mut audience: Vec<&mut dyn Spectator> = vec![&mut code_check];
        audience.extend(spectators.into_iter().map(|spectator| spectator as &mut dyn Spectator));
        Ok(play(&game, player, &mut audience)?.expect("nobody here abandons a match"))
    }
}

/// The config to play under, and whether that is still the task of training.
///
/// The backend that trained is no reason to ask for torch: a policy from a GPU plays on a build
/// without libtorch.
fn settings(run: &Run, trained: &Config, arguments: &Arguments) -> Result<(Config, bool)> {
    let portable = trained.with(&["backend=auto", "devices=cpu", "eval.every=null"])?;
    let overrides =
        arguments.env.iter().map(|id| env_override(id)).chain(arguments.overrides.iter().cloned());
    // `eval.env` is laid over the run's `env`, but the command's `env` over both.
    let (first, second): (Vec<_>, Vec<_>) =
        overrides.partition(|setting| setting.trim().starts_with("eval"));
    let asked = portable.with(&first)?;
    let mut config = asked.for_evaluation().with(&second)?;
    if let Some(fixed) = portable
        .for_evaluation()
        .differences(&config)
        .iter()
        .find(|d| !CHANGEABLE.contains(&&*d.key))
    {
        let problem = format!("eval cannot change `{}`", fixed.key);
        let hint = format!(
            "it can change {}, eval.env; --seed chooses the episodes",
            CHANGEABLE.join(", ")
        );
        return Err(config.refuse(&[&fixed.key], problem).hint(hint));
    }
    find_environment(run, &mut config);
    let (now, then) = (&config.env, &trained.env);
    // What had no name may have got one since.
    let is_same_task = !asked.has_eval_env()
        && (now.id == then.id || then.id.starts_with(crate::host::PREFIX))
        && (&now.kwargs, &now.wrappers, now.vector) == (&then.kwargs, &then.wrappers, then.vector);
    Ok((config, is_same_task))
}
