//! What a person sees while a run trains.

use std::io::IsTerminal;
use std::time::{Duration, Instant};

use indicatif::{HumanDuration, ProgressBar, ProgressStyle};

use super::best::recent_return;
use super::state::State;
use crate::terminal::{grouped, note, one_line, warn};
use crate::workers::Plan;

/// How often a line is printed where there is no terminal to draw a bar on.
const LINE_INTERVAL: Duration = Duration::from_secs(10);

pub(super) struct Progress {
    bar: Option<ProgressBar>,
    quiet: bool,
    total: u64,
    /// The step and the run's seconds when this process took over.
    origin: (u64, f64),
    last_line: Instant,
}

impl Progress {
    pub fn start(plan: &Plan, id: &str, state: &State, quiet: bool) -> Self {
        let (config, total, step) = (&plan.config, plan.config.total_steps(), state.step());
        if !quiet {
            let from =
                if step > 0 { format!(" from step {}", grouped(step)) } else { String::new() };
            let (workers, parameters) =
                (&config.workers, grouped(plan.model.architecture.parameters() as u64));
            note(format_args!(
                "run {id}: {}, {} steps{from}",
                one_line(&config.env.id),
                grouped(total)
            ));
            plan.env_info.description.iter().for_each(note);
            let plural = |count: usize| if count == 1 { "" } else { "s" };
            note(format_args!(
                "model: {parameters} parameters, {} backend; {} worker{} x {} environment{}",
                plan.backend.name(),
                workers.count,
                plural(workers.count),
                workers.envs,
                plural(workers.envs),
            ));
        }
        let bar = (!quiet && std::io::stderr().is_terminal()).then(|| {
            let style = ProgressStyle::with_template("{bar:24.cyan/blue} {percent:>3}%  {msg}");
            ProgressBar::new(total)
                .with_style(style.expect("the template is valid").progress_chars("━╸─"))
                .with_position(step)
        });
        Self { bar, quiet, total, origin: (step, state.record.seconds), last_line: Instant::now() }
    }

    pub fn update(&mut self, state: &State, evaluating: bool) {
        let step = state.step();
        if let Some(bar) = &self.bar {
            bar.set_position(step);
            bar.set_message(if evaluating { "evaluating".into() } else { self.describe(state) });
        } else if !self.quiet && self.last_line.elapsed() >= LINE_INTERVAL {
            self.last_line = Instant::now();
            note(format_args!(
                "step {} ({}%)  {}",
                grouped(step),
                step * 100 / self.total,
                self.describe(state)
            ));
        }
    }

    fn describe(&self, state: &State) -> String {
        let step = state.step();
        let rate =
            ((step - self.origin.0) as f64 / (state.record.seconds - self.origin.1)).max(1e-3);
        let left =
            HumanDuration(Duration::from_secs_f64(self.total.saturating_sub(step) as f64 / rate));
        let recent = recent_return(&state.record).map_or("-".into(), |mean| format!("{mean:.1}"));
        format!("return {recent}  {} steps/s  {left:#} left", grouped(rate as u64))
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

impl Drop for Progress {
    fn drop(&mut self) {
        self.bar.iter().for_each(ProgressBar::finish_and_clear);
    }
}
