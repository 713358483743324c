//! What stands for the environment of a run that has only data: it has the data's spaces, and shows some of
//! its observations whatever is done. That is enough to build a model, and to trace a module.

use std::sync::Arc;

use super::Data;
use crate::Result;
use crate::env::vec_env::{Fault, Restored, Saved, Stepped, Trained, VecEnv};
use crate::env::{Frame, Outcome, Source, Spec};
use crate::math::random::{Purpose, Stream, stream};
use crate::replay::{Minibatch, Returns};
use crate::rope::Rope;

pub(crate) fn playback(data: Arc<Data>) -> Source {
    Source::from_batches(move |request| {
        Ok(Box::new(Playback {
            data: data.clone(),
            random: stream(request.config.seed, 0, Purpose::Data),
        }))
    })
}

struct Playback {
    data: Arc<Data>,
    random: Stream,
}

impl VecEnv for Playback {
    fn spec(&self) -> &Spec {
        &self.data.steps.spec
    }

    fn set_step(&mut self, _: u64) {}

    fn reset(&mut self, out: &mut Stepped) -> Result<(), Fault> {
        let (replay, space) = (&self.data.steps.replay, self.spec().observation);
        let mut batch = Minibatch::new(space);
        batch.steps.resize_with(out.rewards.len(), || replay.any_step(&mut self.random));
        replay.fill(&Returns::RAW, &mut batch);
        out.observations.clear();
        out.observations.extend(&batch.observations, 0..out.rewards.len() * space.size());
        Ok(())
    }

    fn step(&mut self, _: &[f32], out: &mut Stepped) -> Result<(), Fault> {
        out.outcomes.fill(Outcome::Running);
        self.reset(out)
    }

    fn save(&mut self) -> Result<Saved> {
        Ok(Saved { state: vec![], actions: vec![] })
    }

    fn restore(&mut self, _: &[u8], _: &[Rope]) -> Result<Restored, Fault> {
        Ok(Restored::default())
    }

    fn inherit(&mut self, _: &Trained) -> Result<(), Fault> {
        Ok(())
    }

    fn render(&mut self) -> Result<Option<Frame>> {
        Ok(None)
    }
}
