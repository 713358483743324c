//! One batch made of several, each in a process of its own.

use super::batch::{Batch, Fault, Request, Restored, Saved, Stepped, Warnings};
use super::{Frame, Source, Spec, each_type};
use crate::rope::Rope;
use crate::{Error, Result};

struct Split {
    parts: Vec<(Box<dyn Batch>, Stepped)>,
    envs: usize,
}

/// The environments of `request`, with no more than `most` in any process. They can be played, but
/// not saved.
pub(crate) fn open(source: &Source, request: &Request, most: usize) -> Result<Box<dyn Batch>> {
    if request.seeds.len() <= most {
        return source.open(request);
    }
    let part = |(index, seeds): (usize, &[u64])| {
        let render = request.render && index == 0;
        let first = request.first + index * most;
        let batch = source.open(&Request { seeds, first, render, ..request.clone() })?;
        let stepped = Stepped::new(batch.spec(), seeds.len(), request.config.log.info.len());
        Ok((batch, stepped))
    };
    let parts: Vec<_> = request.seeds.chunks(most).enumerate().map(part).collect::<Result<_>>()?;
    if parts.iter().any(|(batch, _)| batch.spec() != parts[0].0.spec()) {
        return Err(Error::input("the environment has other spaces in another process"));
    }
    Ok(Box::new(Split { parts, envs: request.seeds.len() }))
}

impl Split {
    /// Has `work` fill each part's rows of `out`. It is told the number of the first.
    fn each(
        &mut self,
        out: &mut Stepped,
        work: impl Fn(&mut dyn Batch, usize, &mut Stepped) -> Result<(), Fault>,
    ) -> Result<(), Fault> {
        fn place<T: Copy>(all: &mut [T], envs: usize, first: usize, rows: &[T]) {
            let start = all.len() / envs * first;
            all[start..][..rows.len()].copy_from_slice(rows);
        }
        let (envs, mut first) = (self.envs, 0);
        for (batch, part) in &mut self.parts {
            work(&mut **batch, first, part).map_err(|Fault { environment, error }| Fault {
                environment: environment.map(|index| first + index),
                error,
            })?;
            each_type!((all = &mut out.observations, rows = &part.observations) => place(all, envs, first, rows));
            each_type!((all = &mut out.finals, rows = &part.finals) => place(all, envs, first, rows));
            place(&mut out.rewards, envs, first, &part.rewards);
            place(&mut out.outcomes, envs, first, &part.outcomes);
            place(&mut out.masks, envs, first, &part.masks);
            place(&mut out.info, envs, first, &part.info);
            first += part.rewards.len();
        }
        Ok(())
    }
}

impl Batch for Split {
    fn spec(&self) -> &Spec {
        self.parts[0].0.spec()
    }

    fn set_step(&mut self, step: u64) {
        self.parts.iter_mut().for_each(|(batch, _)| batch.set_step(step));
    }

    fn take_warnings(&mut self) -> Warnings {
        self.parts[0].0.take_warnings()
    }

    fn reset(&mut self, out: &mut Stepped) -> Result<(), Fault> {
        self.each(out, |batch, _, part| batch.reset(part))
    }

    fn step(&mut self, actions: &[f32], out: &mut Stepped) -> Result<(), Fault> {
        let width = actions.len() / self.envs;
        self.each(out, |batch, first, part| {
            batch.step(&actions[first * width..][..part.rewards.len() * width], part)
        })
    }

    fn save(&mut self) -> Result<Saved> {
        unreachable!("only evaluation splits a batch")
    }

    fn restore(&mut self, _: &[u8], _: &[Rope]) -> Result<Restored, Fault> {
        unreachable!("only evaluation splits a batch")
    }

    fn render(&mut self) -> Result<Option<Frame>> {
        self.parts[0].0.render()
    }

    fn runs_in_python(&self) -> bool {
        self.parts[0].0.runs_in_python()
    }

    fn frame_rate(&self) -> Option<f64> {
        self.parts[0].0.frame_rate()
    }

    fn code(&self) -> Option<serde_json::Value> {
        self.parts[0].0.code()
    }
}
