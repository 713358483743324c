//! Gymnasium and PettingZoo environments, stepped by Python processes that run python/rlkit/_bridge/.

mod bounds;
mod channel;
mod child;
mod errand;
mod inherit;
mod journal;
mod memory;
mod process;
mod replay;
mod secrets;
mod spaces;
mod start;

use serde_json::{Value, json};

use super::goals::HINDSIGHT_WIDTH;
use super::vec_env::{Fault, Restored, Saved, Stepped, Trained, VecEnv, Warnings};
use super::{Frame, Spec};
use crate::rope::Rope;
use crate::terminal::warn;
use crate::{Error, Result};
pub(crate) use bounds::Limits;
use child::Child;
pub(crate) use errand::Errand;
pub(crate) use inherit::has_batch_state;
use journal::Journal;
pub(crate) use secrets::{conceal, reveal};
pub(crate) use spaces::Spaces;
use start::Kind;

/// The kind of warning for an observation beyond its bounds, as in python/rlkit/_bridge/suspects.py.
pub(super) const OUTSIDE_SPACE: &str = "outside space";

/// How Python relates to the terminal.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Session {
    /// It has no input, outlasts Ctrl+C, and is held to `env.timeout`.
    Background,
    /// It has the terminal and all the time it wants, so that `breakpoint()` works.
    Attached,
    /// Attached, and an exception opens the debugger.
    PostMortem,
    /// Attached, but a repeat of what has been seen, so `breakpoint()` does nothing.
    Repeat,
}

pub(crate) struct Bridge {
    /// In the order of their environments.
    children: Vec<Child>,
    /// What the first of them said.
    opened: start::Opened,
    description: String,
    /// Until an observation has been found beyond them.
    limits: Option<Limits>,
    warnings: Warnings,
}

/// The results of `work` on all items at once, for work that waits for another process.
fn at_once<T: Send, R: Send>(items: &mut [T], work: impl Fn(&mut T) -> R + Sync) -> Vec<R> {
    let Some((first, rest)) = items.split_first_mut() else { return vec![] };
    std::thread::scope(|scope| {
        let others = Vec::from_iter(rest.iter_mut().map(|item| scope.spawn(|| work(item))));
        let joined = others.into_iter().map(|thread| thread.join());
        let others = joined.map(|result| result.unwrap_or_else(|p| std::panic::resume_unwind(p)));
        [work(first)].into_iter().chain(others).collect()
    })
}

impl Bridge {
    /// The observation and the action space, as Gymnasium prints them.
    pub fn spaces(&self) -> &[String; 2] {
        &self.opened.printed_spaces
    }

    /// Gives `out` the flags that only some kinds of environment need.
    fn prepare(&self, out: &mut Stepped) {
        let rows = out.rewards.len();
        if self.opened.kind != Kind::Copies {
            out.idle.resize(rows, false);
            out.absent.resize(rows, false);
        }
        if self.opened.scored {
            out.scores.resize(rows, 0.0);
        }
        if self.opened.relabels {
            out.hindsight.resize(rows * HINDSIGHT_WIDTH, 0.0);
        }
        if self.opened.kind == Kind::Agents || self.opened.scored {
            out.ends.resize(rows / out.agents, false);
        }
    }

    fn watch_bounds(&mut self, out: &Stepped) {
        if let Some(breach) = self.limits.as_ref().and_then(|limits| {
            limits.breach(&out.observations.numbers(self.children[0].spec.observation))
        }) {
            self.limits = None;
            let advice = "rlkit does not clip it, so correct the environment or `observation_space`, and leave \
                          `normalize.observations` on";
            self.warnings.insert(OUTSIDE_SPACE.into(), format!("{breach}; {advice}"));
        }
    }
}

impl Drop for Bridge {
    fn drop(&mut self) {
        let closed = at_once(&mut self.children, |child| child.channel.close(&child.memory));
        if let Some(problem) = closed.into_iter().find_map(Result::err) {
            warn(format_args!("not every environment was closed: {}", problem.message));
        }
    }
}

impl VecEnv for Bridge {
    fn leaves(&mut self) -> Result<Vec<Value>, Fault> {
        let (leaves, _) = self.children[0].request(json!({"command": "leaves"}), &[])?;
        Ok(serde_json::from_value(leaves).map_err(Error::failed)?)
    }

    fn spec(&self) -> &Spec {
        &self.children[0].spec
    }

    fn limits(&self) -> Option<Limits> {
        self.limits.clone()
    }

    fn pickled_observations(&mut self) -> Result<Vec<u8>, Fault> {
        let of_child = |child: &mut Child| Ok(child.request(json!({"command": "show"}), &[])?.1);
        Ok(self.children.iter_mut().map(of_child).collect::<Result<Vec<_>, Fault>>()?.concat())
    }

    fn set_step(&mut self, step: u64) {
        for Child { memory, .. } in &mut self.children {
            memory.write(memory.at.run, 0, &[step as i64]);
        }
    }

    fn reset(&mut self, out: &mut Stepped) -> Result<(), Fault> {
        at_once(&mut self.children, Child::reset).into_iter().collect::<Result<(), _>>()?;
        self.prepare(out);
        self.children.iter_mut().for_each(|child| child.read_observations(out));
        self.watch_bounds(out);
        Ok(())
    }

    fn step(&mut self, actions: &[f32], out: &mut Stepped) -> Result<(), Fault> {
        let width = actions.len() / out.rewards.len();
        self.children.iter_mut().try_for_each(|child| child.begin_step(actions, width))?;
        self.prepare(out);
        for child in &mut self.children {
            self.warnings.extend(child.end_step(actions, width, out)?.into_iter().flatten());
        }
        self.watch_bounds(out);
        Ok(())
    }

    fn save(&mut self) -> Result<Saved> {
        let (mut journals, mut actions) = (vec![], vec![]);
        for child in &mut self.children {
            child.mark(self.opened.bookmarks).map_err(|fault| fault.error)?;
            actions.extend(child.journals.iter_mut().map(Journal::take_actions));
            journals.extend(&child.journals);
        }
        Ok(Saved { state: rmp_serde::to_vec_named(&journals).map_err(Error::failed)?, actions })
    }

    fn restore(&mut self, state: &[u8], actions: &[Rope]) -> Result<Restored, Fault> {
        self.go_back(state, actions)
    }

    fn inherit(&mut self, trained: &Trained) -> Result<(), Fault> {
        self.take_over(trained)
    }

    fn autoreset(&mut self) -> Result<Option<String>, Fault> {
        if self.opened.kind != Kind::VecEnv {
            return Ok(None);
        }
        let (mode, _) = self.children[0].request(json!({"command": "autoreset"}), &[])?;
        Ok(mode.as_str().map(Into::into))
    }

    fn render(&mut self) -> Result<Option<Frame>> {
        let reply = self.children[0].request(json!({"command": "render"}), &[]);
        let (shape, rgb) = reply.map_err(|fault| fault.error)?;
        let shape: Option<(usize, usize)> = serde_json::from_value(shape).map_err(Error::failed)?;
        Ok(shape.map(|(height, width)| Frame::new(width, height, rgb)))
    }

    fn runs_in_python(&self) -> bool {
        true
    }

    fn has_died(&mut self) -> bool {
        self.children.iter_mut().any(|child| child.channel.has_ended())
    }

    fn observes_bytes(&self) -> bool {
        self.opened.observes_bytes
    }

    fn relabels(&self) -> bool {
        self.opened.relabels
    }

    fn frame_rate(&self) -> Option<f64> {
        self.opened.frame_rate
    }

    /// `{hash, python, folders, working_folder, packages: {name: version}, files: {path: text}}`. `files` has the
    /// user's own modules, each under its path from the first of `folders` that holds it, else from
    /// where it was imported; no path is absolute or has `..`. `hash` covers those modules alone.
    /// Past 4 MiB of text, the rest are hashed and named in `left_out`. `paths` says where each lies.
    fn code(&self) -> Option<Value> {
        Some(self.opened.code.clone())
    }

    fn step_limit(&self) -> Option<u64> {
        self.opened.step_limit
    }

    fn take_warnings(&mut self) -> Warnings {
        std::mem::take(&mut self.warnings)
    }

    fn describe(&self) -> Option<String> {
        Some(self.description.clone())
    }
}
