//! What the command tells its user while it plays.

use std::ops::ControlFlow;

use indicatif::ProgressBar;

use crate::Result;
use crate::env::vec_env::VecEnv;
use crate::eval::{Progress, Spectator, Transition};
use crate::run::Run;
use crate::terminal::{Reminder, warn};
use crate::train::lineage::code_change;

/// Shows how far it has come: in place on a terminal, and elsewhere as a line now and then.
pub(super) struct Bar {
    line: ProgressBar,
    progress: Progress,
    reminder: Reminder,
}

impl Bar {
    pub fn new(episodes: usize) -> Self {
        let (line, progress) = (ProgressBar::new_spinner(), Progress::new("evaluating", episodes));
        Self { line, progress, reminder: Reminder::new() }
    }
}

impl Spectator for Bar {
    fn step(&mut self, batch: &mut dyn VecEnv, transition: &Transition) -> Result<ControlFlow<()>> {
        batch.take_warnings().into_values().for_each(|text| self.line.suspend(|| warn(text)));
        match self.progress.add(transition) {
            Some(text) if self.line.is_hidden() => self.reminder.offer(text),
            Some(text) => self.line.set_message(text),
            None => {}
        }
        Ok(ControlFlow::Continue(()))
    }
}

impl Drop for Bar {
    fn drop(&mut self) {
        self.line.finish_and_clear();
    }
}

/// Warns if the environment is no longer the code that this run trained on.
pub(super) struct CodeCheck<'a>(pub Option<&'a Run>);

impl Spectator for CodeCheck<'_> {
    fn start(&mut self, batch: &mut dyn VecEnv) -> Result<()> {
        self.0.and_then(|run| code_change(run, batch.code().as_ref())).into_iter().for_each(warn);
        Ok(())
    }

    fn step(&mut self, _: &mut dyn VecEnv, _: &Transition) -> Result<ControlFlow<()>> {
        Ok(ControlFlow::Continue(()))
    }
}
