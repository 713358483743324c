//! What a person sees while a run trains.

use std::io::IsTerminal;
use std::mem::{Discriminant, discriminant};
use std::time::{Duration, Instant};

use indicatif::{HumanDuration, ProgressBar, ProgressStyle};

use super::best::recent_return;
use super::mailbox::Doing;
use super::state::State;
use crate::config::WorkersConfig;
use crate::host;
use crate::terminal::{grouped, note, one_line, significant, warn};
use crate::workers::Plan;

/// How often a line is printed where there is no terminal to draw a bar on.
const LINE_INTERVAL: Duration = Duration::from_secs(10);
/// A round or an evaluation that has lasted this long says how far it has come.
const SLOW: Duration = Duration::from_secs(2);
const DIGITS: usize = 3;

pub(super) struct Progress {
    bar: Option<ProgressBar>,
    quiet: bool,
    /// Whether it plays episodes as it learns.
    has_returns: bool,
    total: u64,
    /// The step and the run's seconds when this process took over.
    origin: (u64, f64),
    last_line: Instant,
    doing: Doing,
    /// When that began, and the run's step then.
    since: (Instant, u64),
    /// What has been slow before. The first time, its line does not wait for the interval.
    announced: Vec<Discriminant<Doing>>,
}

impl Progress {
    pub fn start(plan: &Plan, id: &str, state: &State, quiet: bool) -> Self {
        let (total, step) = (plan.config.total_steps(), state.step());
        if !quiet {
            introduce(plan, id, step);
        }
        let bar = (!quiet && std::io::stderr().is_terminal()).then(|| {
            let style =
                ProgressStyle::with_template("{bar:24.cyan/blue} {percent:>3}%  {wide_msg}");
            ProgressBar::new(total)
                .with_style(style.expect("the template is valid").progress_chars("━╸─"))
                .with_position(step)
        });
        Self {
            bar,
            quiet,
            has_returns: !plan.config.is_offline(),
            total,
            origin: (step, state.record.seconds),
            last_line: Instant::now(),
            doing: Doing::Restoring,
            since: (Instant::now(), step),
            announced: vec![],
        }
    }

    /// `taken` is the steps that this process's workers have taken, those of the round in progress too.
    pub fn update(&mut self, state: &State, doing: Option<Doing>, taken: u64) {
        let kind = discriminant(doing.as_ref().unwrap_or(&self.doing));
        if kind != discriminant(&self.doing) || state.step() != self.since.1 {
            self.since = (Instant::now(), state.step());
        }
        doing.into_iter().for_each(|doing| self.doing = doing);
        let is_slow = self.since.0.elapsed() >= SLOW;
        let step = match self.doing {
            Doing::Round if is_slow => (self.origin.0 + taken).min(self.total).max(state.step()),
            _ => state.step(),
        };
        let is_news = is_slow && !self.announced.contains(&kind);
        if let Some(bar) = &self.bar {
            bar.set_position(step);
            bar.set_message(self.describe(state, step));
        } else if !self.quiet && host::get().is_some_and(|host| host.draws) {
            let share = step as f64 / self.total as f64;
            host::tell(serde_json::json!({"bar": [share, self.describe(state, step)]}));
        } else if !self.quiet && (is_news || self.last_line.elapsed() >= LINE_INTERVAL) {
            self.last_line = Instant::now();
            self.announced.extend(is_news.then_some(kind));
            let (percent, text) = ((step * 100 / self.total).min(100), self.describe(state, step));
            note(format_args!("step {} ({percent}%)  {text}", grouped(step)));
        }
    }

    fn describe(&self, state: &State, step: u64) -> String {
        let lasted = self.since.0.elapsed();
        let round = match step - state.step() {
            0 => format!("round: {} s", lasted.as_secs()),
            steps => format!("round: {} steps, {} s", grouped(steps), lasted.as_secs()),
        };
        match &self.doing {
            Doing::Evaluating(text) => text.clone(),
            Doing::Restoring if step == 0 => format!("resetting, {} s", lasted.as_secs()),
            Doing::Restoring => format!("replaying unfinished episodes, {} s", lasted.as_secs()),
            Doing::Round if step == self.origin.0 => round,
            Doing::Round => {
                // Until a round has ended, there are only its steps so far to go by.
                let (done, seconds) = match state.step() - self.origin.0 {
                    0 => (step - self.origin.0, lasted.as_secs_f64()),
                    done => (done, state.record.seconds - self.origin.1),
                };
                let rate = (done as f64 / seconds).max(1e-3);
                let left = self.total.saturating_sub(step) as f64 / rate;
                let left = HumanDuration(Duration::from_secs_f64(left));
                let recent = recent_return(&state.record)
                    .map_or("-".into(), |mean| significant(mean, DIGITS));
                let recent =
                    if self.has_returns { format!("return {recent}  ") } else { String::new() };
                let text = format!("{recent}{} steps/s  {left:#} left", significant(rate, DIGITS));
                if lasted >= SLOW { format!("{text}  {round}") } else { text }
            }
        }
    }

    pub fn warn(&self, message: &str) {
        self.aside(|| warn(message));
    }

    pub fn note(&self, message: &str) {
        self.aside(|| note(message));
    }

    fn aside(&self, print: impl FnOnce()) {
        match &self.bar {
            Some(bar) => bar.suspend(print),
            None => print(),
        }
    }
}

fn introduce(plan @ Plan { config, model, env_info, .. }: &Plan, id: &str, step: u64) {
    let from = if step > 0 { format!(" from step {}", grouped(step)) } else { String::new() };
    let task =
        config.data.source.as_ref().filter(|_| config.env.id.is_empty()).unwrap_or(&config.env.id);
    let each = if config.is_offline() { " of one update each" } else { "" };
    note(format_args!(
        "run {id}: {}, {} steps{each}{from}",
        one_line(task),
        grouped(config.total_steps())
    ));
    env_info.description.iter().for_each(note);
    plan.data.iter().for_each(|data| note(data.steps.describe()));
    if env_info.relabels {
        note("hindsight replay is on, with rewards from `compute_reward`");
    }
    let WorkersConfig { count, envs, processes, .. } = config.workers;
    let agents = match model.spec.agents {
        1 => String::new(),
        agents => format!(" x {agents} agents"),
    };
    let processes = match (processes, plan.source.is_in_process(config)) {
        (1, _) => String::new(),
        (_, true) => ", which need no `workers.processes`".into(),
        (processes, false) => format!(", in {processes} processes a worker"),
    };
    let plural = |count: usize| if count == 1 { "" } else { "s" };
    let workers = match config.is_offline() {
        true => String::new(),
        false => format!(
            "; {count} worker{} x {envs} environment{}{agents}{processes}",
            plural(count),
            plural(envs)
        ),
    };
    let parameters = grouped(model.network.parameters() as u64);
    note(format_args!("model: {parameters} parameters, {} backend{workers}", plan.backend.name()));
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.bar.iter().for_each(ProgressBar::finish_and_clear);
    }
}
