//! A policy's network on a backend, ready to act.

use super::{Act, ActionRule, Model};
use crate::Result;
use crate::env::Observations;
use crate::nn::{Columns, Input, Network, Pass, Rows};

pub(crate) struct Runner {
    pub network: Box<dyn Network>,
    rule: ActionRule,
    /// Numbers in the distribution of one action.
    width: usize,
    max_rows: usize,
}

impl Runner {
    pub fn new(model: &Model, network: Box<dyn Network>) -> Self {
        let (width, max_rows) = (model.spec.action.distribution().outputs(), network.max_rows());
        Self { network, rule: model.rule.clone(), width, max_rows }
    }

    /// [`Act::act`], which also shows each pass's outputs and their number of rows to `watch`.
    #[inline]
    pub fn act_watched(
        &mut self,
        (values, starts): (&Observations, &[bool]),
        out: &mut [f32],
        mut watch: impl FnMut(&Columns, usize),
    ) -> Result<()> {
        let mut first = 0;
        while first < starts.len() {
            let end = starts.len().min(first.saturating_add(self.max_rows));
            let (rows, starts) = (Rows::Range(first..end), &starts[first..end]);
            let outputs =
                self.network.forward(Input { starts, ..Input::new(values, rows, Pass::Act(0)) })?;
            self.rule.apply(outputs, &mut out[first * self.width..end * self.width], self.width);
            watch(outputs, end - first);
            first = end;
        }
        Ok(())
    }
}

impl Act for Runner {
    fn act(&mut self, seen: &Observations, starts: &[bool], out: &mut [f32]) -> Result<()> {
        self.act_watched((seen, starts), out, |_, _| ())
    }

    fn network(&mut self) -> &mut dyn Network {
        &mut *self.network
    }
}
