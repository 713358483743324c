//! What a search was asked to do: `tune.yaml`.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::space::Dimension;
use super::{defaults, sampler};
use crate::config::Config;
use crate::data;
use crate::math::random::{Purpose, stream};
use crate::run::{self, SEARCH_FILE};
use crate::sweep::base::Base;
use crate::sweep::metric::{self, Logged};
use crate::sweep::plan::MAX_RUNS;
use crate::sweep::pool;
use crate::terminal::grouped;
use crate::train::parent::Parent;
use crate::{Error, Result, files, yaml};

const FORMAT: u64 = 1;
/// What a search may not set, and why.
const FIXED: [(&str, &str); 4] = [
    ("seed", "a lucky seed is no setting"),
    ("steps", "all trials get the same, so that their scores can be compared"),
    ("init_from", "use `rlkit sweep --vary` for that"),
    ("eval", "all trials are scored in one way"),
];
/// A value counts as possible if it is so in one of this many random trials.
const COMPANIONS: usize = 50;

/// A search as its user asks for it.
pub(crate) struct Request {
    pub config: Option<PathBuf>,
    pub overrides: Vec<String>,
    /// `KEY=LOW..HIGH[:log]` or `KEY=A,B,C`.
    pub search: Vec<String>,
    /// Leaves out the algorithm's own space.
    pub only: bool,
    pub budget: Budget,
    pub seeds: usize,
    pub metric: Option<String>,
    pub minimize: bool,
}

/// A search ends at whichever comes first.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) struct Budget {
    pub trials: Option<usize>,
    pub seconds: Option<f64>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Plan {
    format: u64,
    pub id: String,
    pub(in crate::sweep) started: String,
    pub metric: String,
    pub minimize: bool,
    #[serde(flatten)]
    pub(in crate::sweep) base: Base,
    pub space: Vec<Dimension>,
    /// How many of those, from the first, `--search` gave. The rest were the algorithm's own.
    #[serde(default)]
    named: Option<usize>,
    /// Whether the policy has a CNN, on which some defaults depend.
    #[serde(default)]
    pub has_cnn: bool,
    pub budget: Budget,
    /// How many seeds the reported figures come from.
    pub seeds: usize,
    /// Where the best config goes besides the search's folder.
    pub output: Option<String>,
}

impl Budget {
    pub fn new(trials: Option<usize>, seconds: Option<f64>) -> Result<Self> {
        match trials {
            Some(trials) if trials > MAX_RUNS => Err(Error::input(format!(
                "a search may have at most {} trials",
                grouped(MAX_RUNS as u64)
            ))),
            _ => Ok(Self { trials, seconds }),
        }
    }
}

impl Plan {
    /// Refuses a bad config, space, metric or environment before anything runs. `begun` is the plan
    /// that has its id.
    pub(super) fn new(runs_dir: &Path, request: Request, begun: Option<&Self>) -> Result<Self> {
        let Request { config: file, overrides, search, only, budget, seeds, metric, minimize } =
            request;
        let mut base = Base::new(file.as_deref(), overrides, begun.map(|plan| &plan.base))?;
        let config = base.resolve_beside(&[])?;
        config.require_task()?;
        let mut logged = Logged::default();
        logged.add(&config);
        let metric = logged.choose(metric)?;
        let minimize = minimize || metric::is_loss(&metric);
        let mut space: Vec<Dimension> = Vec::new();
        for argument in &search {
            let dimension = Dimension::parse(argument, &config)?;
            let refuse =
                |problem: &str| Err(Error::input(format!("--search {argument}: {problem}")));
            let section = dimension.key.split('.').next();
            if let Some((key, why)) = FIXED.iter().find(|(key, _)| section == Some(key)) {
                return refuse(&format!("`{key}` cannot be searched; {why}"));
            } else if space.iter().any(|earlier| earlier.key == dimension.key) {
                return refuse("that key is searched twice");
            }
            space.push(dimension);
        }
        if let Some(name) = &config.init_from {
            Parent::named(runs_dir, name.as_ref())
                .map_err(|error| config.locate(&["init_from"], error))?;
        }
        let spec = data::spaces(&config)?;
        let is_continuous = spec.action.distribution().numbers > 0;
        for argument in defaults::space(&config, is_continuous).iter().filter(|_| !only) {
            let dimension = Dimension::parse(argument, &config)?;
            if !base.holds(&dimension.key) && space.iter().all(|asked| asked.key != dimension.key) {
                space.push(dimension);
            }
        }
        if space.is_empty() {
            return Err(Error::input(
                "no key is left to search, since KEY=VALUE holds a key fixed",
            )
            .hint("name one with --search"));
        }
        for (index, argument) in search.iter().enumerate() {
            check_extremes(&space, index, &config)
                .map_err(|error| error.at(format!("--search {argument}")))?;
        }
        base.name_parent(runs_dir, &config)?;
        Ok(Self {
            format: FORMAT,
            id: String::new(),
            started: run::now(),
            metric,
            minimize,
            base,
            space,
            named: Some(search.len()),
            has_cnn: spec.observation.has_pixels(),
            budget,
            seeds,
            output: None,
        })
    }

    pub fn read(dir: &Path) -> Result<Self> {
        let path = dir.join(SEARCH_FILE);
        let plan: Self = crate::sweep::read_plan(&path, "search", FORMAT)?;
        match plan.space.iter().find(|dimension| dimension.extremes().is_empty()) {
            Some(empty) => Err(Error::reading(&path, format!("`{}` has no values", empty.key))),
            None => Ok(plan),
        }
    }

    pub(super) fn write(&self, dir: &Path) -> Result<()> {
        self.base.copy_config(dir)?;
        let plan = crate::sweep::to_stored(self)?;
        files::write(dir.join(SEARCH_FILE), yaml::block(&plan)).map(drop)
    }

    /// For `--id` with a search that exists. Its budget and output may change.
    pub(super) fn check_same(&self, asked: &Self) -> Result<()> {
        let differences = self.base.resolve(&[])?.differences(&asked.base.resolve(&[])?);
        let change = match differences.first() {
            Some(change) => crate::sweep::describe(change),
            None if !self.searches_as(asked) => "it searches other keys or values".into(),
            None if (&self.metric, self.minimize) != (&asked.metric, asked.minimize) => {
                format!(
                    "it {} `{}`",
                    if self.minimize { "minimizes" } else { "maximizes" },
                    self.metric
                )
            }
            None if self.seeds != asked.seeds => format!("it reports on {} seeds", self.seeds),
            None => return Ok(()),
        };
        Err(Error::input(format!("search {} exists with another plan: {change}", self.id))
            .hint("choose another --id"))
    }

    /// Whether the same was asked for. The algorithm's own space may have changed since this began.
    fn searches_as(&self, asked: &Self) -> bool {
        let named = asked.named.unwrap_or_default();
        let holds_one_of = |plan: &Self, other: &Self| {
            other.space[named..].iter().any(|dimension| plan.base.holds(&dimension.key))
        };
        self.space == asked.space
            || self.named.is_none_or(|planned| planned == named)
                && self.space.starts_with(&asked.space[..named])
                && (self.space.len() == named) == (asked.space.len() == named)
                && !holds_one_of(self, asked)
                && !holds_one_of(asked, self)
    }

    /// The user's config, and the same with each extreme value.
    fn samples(&self) -> Vec<Config> {
        let changes = self.space.iter().flat_map(Dimension::extremes).map(|change| vec![change]);
        [vec![]]
            .into_iter()
            .chain(changes)
            .flat_map(|overrides| self.base.resolve(&overrides))
            .collect()
    }

    pub fn unfair_ranking(&self) -> Option<String> {
        metric::unfair_ranking(&self.metric, &self.samples())
    }

    pub fn room_on_cluster(&self, cpus: usize) -> usize {
        self.samples().iter().map(|config| pool::room_on_cluster(config, cpus)).min().unwrap_or(1)
    }
}

/// A large minibatch may fit only with a long rollout, so a value is also tried among other settings.
fn check_extremes(space: &[Dimension], index: usize, config: &Config) -> Result<()> {
    let random = &mut stream(0, 0, Purpose::Search);
    for change in space[index].extremes() {
        let Err(error) = config.with(&[&change]) else { continue };
        let fits = |_| {
            let sampled = space.iter().zip(sampler::sample(space, &[], random));
            let mut overrides = Vec::from_iter(sampled.map(|(dimension, at)| dimension.at(at)));
            overrides[index] = change.clone();
            config.with(&overrides).is_ok()
        };
        if !(0..COMPANIONS).any(fits) {
            let is_single = space[index].extremes().len() == 1;
            return Err(if is_single {
                error.hint("a range is LOW..HIGH, and a list A,B,C")
            } else {
                error
            });
        }
    }
    Ok(())
}
