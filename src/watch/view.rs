//! What the user has chosen to see, and what that comes to on a board.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};
use std::path::PathBuf;
use std::time::SystemTime;

use ratatui::crossterm::event::KeyCode;

use super::{Board, Watched, chart};
use crate::math::interval::{self, Estimate};
use crate::run::Status;
use crate::run::curve::USUAL;
use crate::run::group::Group;
use crate::run::settings::spell;
use crate::sweep::metric::is_loss;
use crate::yaml;

/// The weights of the exponential average that `s` goes through.
const SMOOTHINGS: [f64; 4] = [0.0, 0.6, 0.9, 0.97];
const PAGE: isize = 10;

#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Focus {
    #[default]
    Ranking,
    Runs,
    /// The selected run alone, scrolled down by so many lines.
    Opened(u16),
}

#[derive(Default)]
pub(crate) struct View {
    /// Until one is chosen, the first [usual](USUAL) one that was logged.
    pub metric: Option<String>,
    /// A metric that is the better the lower, besides the losses.
    pub minimized: Option<String>,
    /// The metrics whose order the user has turned round.
    pub(super) reversed: HashSet<String>,
    pub filter: String,
    pub smooth: f64,
    pub(super) is_typing: bool,
    pub(super) focus: Focus,
    /// The start and the log of the selected run, whose group is selected too. Rows move as runs learn.
    pub(super) selected: Option<(Option<SystemTime>, PathBuf)>,
}

/// A group with those of its runs that pass the filter.
pub(crate) struct Ranked<'a> {
    /// Its place among the board's groups.
    pub index: usize,
    pub group: &'a Group,
    pub runs: Vec<&'a Watched>,
    /// Of the finished runs, so that a seed that has just begun does not pull it down.
    pub values: Vec<f64>,
    iqm: Option<f64>,
    /// Whether none has finished, so that it goes by the latest values of the others.
    pub is_provisional: bool,
    /// From 1, within its environment.
    pub rank: usize,
}

pub(crate) struct Outlook<'a> {
    pub(super) metrics: Vec<&'a str>,
    pub metric: String,
    pub minimize: bool,
    /// By environment, with the one that was last at work first, and then best first.
    pub ranking: Vec<Ranked<'a>>,
    /// Running ones first, and then the newest. Each has its group's place in the ranking.
    pub runs: Vec<(&'a Watched, usize)>,
    /// The selected one's place among those. `None` only without runs.
    pub(super) selected: Option<usize>,
}

impl<'a> Ranked<'a> {
    fn new(
        index: usize,
        group: &'a Group,
        runs: Vec<&'a Watched>,
        score: impl Fn(&Watched) -> Option<f64>,
    ) -> Self {
        let values = |counts: &dyn Fn(Status) -> bool| {
            let counted = runs.iter().filter(|run| counts(run.status));
            let values = counted.filter_map(|run| score(run));
            Vec::from_iter(values.filter(|value| value.is_finite()))
        };
        let finished = values(&|status| status == Status::Finished);
        let is_provisional = finished.is_empty();
        let mut values =
            if is_provisional { values(&|status| status != Status::Failed) } else { finished };
        let iqm = (!values.is_empty()).then(|| interval::iqm(&mut values));
        Self { index, group, runs, values, iqm, is_provisional, rank: 0 }
    }

    pub fn estimate(&self) -> Option<Estimate> {
        interval::estimate(&self.values)
    }

    pub(super) fn environment(&self) -> Option<&'a str> {
        self.group.name.environment.as_deref()
    }

    pub(super) fn is_running(&self) -> bool {
        self.runs.iter().any(|run| run.is_running())
    }
}

impl<'a> Outlook<'a> {
    pub(super) fn selected_run(&self) -> Option<&'a Watched> {
        Some(self.runs[self.selected?].0)
    }

    /// Its place in the ranking.
    pub(super) fn selected_group(&self) -> Option<usize> {
        Some(self.runs[self.selected?].1)
    }

    /// The places of the groups on the selected one's environment.
    pub(super) fn peers(&self) -> Vec<usize> {
        let environment = self.selected_group().map(|at| self.ranking[at].environment());
        let is_peer = |at: &usize| Some(self.ranking[*at].environment()) == environment;
        (0..self.ranking.len()).filter(is_peer).collect()
    }
}

impl View {
    pub fn of<'a>(&self, board: &'a Board) -> Outlook<'a> {
        let groups = Vec::from_iter(board.groups.iter().map(|group| self.passing(board, group)));
        let metrics = metrics(groups.iter().flatten().copied());
        let metric = self.metric.clone().or(metrics.first().map(|name| name.to_string()));
        let metric = metric.unwrap_or(USUAL[0].into());
        let is_cost = is_loss(&metric) || self.minimized.as_ref() == Some(&metric);
        let minimize = is_cost != self.reversed.contains(&metric);

        // A single line of a log can rest on one episode.
        let score = |run: &Watched| match self.smooth > 0.0 {
            true => Some(chart::points(run, &metric, self.smooth).last()?.1),
            false => Some(run.summary.trace(&metric)?.last),
        };
        let groups =
            board.groups.iter().zip(groups).enumerate().filter(|(_, (_, runs))| !runs.is_empty());
        let mut ranking = Vec::from_iter(
            groups.map(|(index, (group, runs))| Ranked::new(index, group, runs, score)),
        );
        let mut activity = HashMap::new();
        for ranked in &ranking {
            let latest = (ranked.is_running(), ranked.index);
            activity
                .entry(ranked.environment())
                .and_modify(|seen| *seen = latest.max(*seen))
                .or_insert(latest);
        }
        let cost = |ranked: &Ranked| {
            ranked.iqm.map_or(f64::INFINITY, |iqm| if minimize { iqm } else { -iqm })
        };
        ranking.sort_by(|a, b| cost(a).total_cmp(&cost(b)));
        ranking.sort_by_cached_key(|ranked| Reverse(activity[&ranked.environment()]));
        for peers in ranking.chunk_by_mut(|a, b| a.environment() == b.environment()) {
            peers.iter_mut().zip(1..).for_each(|(ranked, rank)| ranked.rank = rank);
        }

        let places = ranking.iter().enumerate();
        let mut runs = Vec::from_iter(
            places.flat_map(|(at, ranked)| ranked.runs.iter().map(move |run| (*run, at))),
        );
        runs.sort_by_key(|(run, _)| Reverse((run.is_running(), run.started)));
        let is_chosen = |run: &Watched| {
            self.selected
                .as_ref()
                .is_some_and(|(started, log)| run.started == *started && run.log() == log)
        };
        let chosen = runs.iter().position(|(run, _)| is_chosen(run));
        let selected = chosen.or_else(|| runs.iter().position(|(_, at)| *at == 0));
        Outlook { metrics, metric, minimize, ranking, runs, selected }
    }

    /// Each word of the filter has to be in a run's id, name or status, or in a `KEY=VALUE` of its own.
    fn passing<'a>(&self, board: &'a Board, group: &Group) -> Vec<&'a Watched> {
        let mut runs = Vec::from_iter(group.members.iter().map(|&index| &board.runs[index]));
        if self.filter.trim().is_empty() {
            return runs;
        }
        let settings = runs[0].settings.set.iter().chain(&group.name.settings);
        let shared =
            String::from_iter(settings.map(|(key, value)| format!(" {key}={}", spell(value))));
        let holds =
            |(key, text)| runs[0].settings.get(key).is_some_and(|value| yaml::spells(text, value));
        let words =
            self.filter.split_whitespace().filter(|word| !word.split_once('=').is_some_and(holds));
        let shared = shared.to_lowercase();
        let words =
            Vec::from_iter(words.map(str::to_lowercase).filter(|word| !shared.contains(word)));
        runs.retain(|run| {
            let (overview, seed) = (run.overview(), run.settings.seed.as_ref().map(spell));
            let seed = seed.map(|seed| format!("seed={seed}")).unwrap_or_default();
            let own = format!("{} {} {} {seed}", run.id, overview.header.name, overview.status);
            words.iter().all(|word| own.to_lowercase().contains(word))
        });
        runs
    }

    /// Says whether to go on.
    pub(super) fn press(&mut self, key: KeyCode, board: &Board) -> bool {
        match key {
            KeyCode::Char(c) if self.is_typing => self.filter.push(c),
            KeyCode::Backspace if self.is_typing => drop(self.filter.pop()),
            KeyCode::Enter if self.is_typing => self.is_typing = false,
            KeyCode::Char('q') => return false,
            KeyCode::Esc | KeyCode::Enter | KeyCode::Backspace | KeyCode::Tab
                if matches!(self.focus, Focus::Opened(_)) =>
            {
                self.focus = Focus::Runs
            }
            KeyCode::Esc => (self.filter, self.is_typing) = (String::new(), false),
            KeyCode::Char('/' | 'f') if !matches!(self.focus, Focus::Opened(_)) => {
                self.is_typing = true
            }
            KeyCode::Char('s') => {
                self.smooth = SMOOTHINGS.into_iter().find(|&next| next > self.smooth).unwrap_or(0.0)
            }
            KeyCode::Tab | KeyCode::BackTab => {
                self.focus = if self.focus == Focus::Ranking { Focus::Runs } else { Focus::Ranking }
            }
            _ => self.press_on(key, &self.of(board)),
        }
        true
    }

    /// The keys whose effect depends on what is shown.
    fn press_on(&mut self, key: KeyCode, outlook: &Outlook) {
        match key {
            KeyCode::Char('m') | KeyCode::Right => self.turn_metric(1, outlook),
            KeyCode::Char('M') | KeyCode::Left => self.turn_metric(-1, outlook),
            KeyCode::Char('r') => self.reversed = &self.reversed ^ &[outlook.metric.clone()].into(),
            KeyCode::Enter if let Some(run) = outlook.selected_run() => {
                (self.selected, self.focus) =
                    (Some((run.started, run.log().into())), Focus::Opened(0))
            }
            KeyCode::Down | KeyCode::Char('j') => self.go(1, outlook),
            KeyCode::Up | KeyCode::Char('k') => self.go(-1, outlook),
            KeyCode::PageDown => self.go(PAGE, outlook),
            KeyCode::PageUp => self.go(-PAGE, outlook),
            KeyCode::End => self.go(i16::MAX.into(), outlook),
            KeyCode::Home => self.go(i16::MIN.into(), outlook),
            _ => {}
        }
    }

    fn turn_metric(&mut self, by: isize, Outlook { metrics, metric, .. }: &Outlook) {
        let now = metrics.iter().position(|name| name == metric);
        let next = now.map_or(0, |now| (now as isize + by).rem_euclid(metrics.len() as isize));
        self.metric =
            metrics.get(next as usize).map(|name| name.to_string()).or(self.metric.take());
    }

    fn go(&mut self, by: isize, outlook: &Outlook) {
        let Some((run, group)) = outlook.selected.zip(outlook.selected_group()) else { return };
        let moved = |from: usize, count: usize| from.saturating_add_signed(by).min(count - 1);
        let chosen = match &mut self.focus {
            Focus::Opened(scroll) => return *scroll = scroll.saturating_add_signed(by as i16),
            Focus::Runs => outlook.runs.get(moved(run, outlook.runs.len())),
            Focus::Ranking => {
                let group = moved(group, outlook.ranking.len());
                outlook.runs.iter().find(|(_, at)| *at == group)
            }
        };
        self.selected = chosen.map(|(run, _)| (run.started, run.log().into()));
    }
}

/// All that the `runs` have logged, with the usual ones first.
fn metrics<'a>(runs: impl Iterator<Item = &'a Watched>) -> Vec<&'a str> {
    let (mut kinds, mut seen) = (HashSet::new(), HashSet::new());
    let names = runs
        .filter(|run| kinds.insert(run.metrics))
        .flat_map(|run| run.summary.traces())
        .map(|(name, _)| name);
    let mut names = Vec::from_iter(names.filter(|name| seen.insert(*name)));
    names.retain(|name| !matches!(*name, "eval/seconds" | "eval/episodes"));
    names.sort_by_key(|name| match *name {
        _ if let Some(place) = USUAL.iter().position(|usual| usual == name) => place,
        _ if name.contains("return") || name.contains("reward") => USUAL.len(),
        _ if name.ends_with("seconds") => usize::MAX,
        _ => USUAL.len() + 1,
    });
    names
}
