//! All that a run is between two rounds. Checkpoints store it, and a lost round is redone from it.

use crate::Result;
use crate::algorithm::Algorithm;
use crate::config::Config;
use crate::policy::Policy;
use crate::replay::Segment;
use crate::run::checkpoint::{Checkpoint, Label, Owner, Record, Snapshot};
use crate::workers::Plan;

#[derive(Clone)]
pub(super) struct State {
    pub policy: Policy,
    pub snapshot: Snapshot,
    pub record: Record,
    /// The step of the state before.
    pub before: u64,
}

impl State {
    pub fn of(algorithm: &mut dyn Algorithm, record: Record, before: u64) -> Result<Self> {
        Ok(Self { policy: algorithm.policy()?, snapshot: algorithm.snapshot()?, record, before })
    }

    /// Step 0, with a parent's weights and normaliser if there is one, and with what any data gives.
    pub fn initial(
        algorithm: &mut dyn Algorithm,
        plan: &Plan,
        parent: Option<Checkpoint>,
    ) -> Result<Self> {
        parent.iter().try_for_each(|parent| algorithm.inherit(&parent.policy, &parent.snapshot))?;
        let mut policy = parent.map(|parent| Policy { model: plan.model.clone(), ..parent.policy });
        if let Some(data) = &plan.data {
            policy = Some(algorithm.take_in(&data.steps, policy)?);
        }
        let record =
            Record { data: plan.data.as_ref().map(|data| data.mark.clone()), ..Record::default() };
        let policy = policy.map_or_else(|| algorithm.policy(), Ok)?;
        Ok(Self { policy, snapshot: algorithm.snapshot()?, record, before: 0 })
    }

    pub fn step(&self) -> u64 {
        self.snapshot.step
    }

    /// Whether its checkpoint is kept for good: the last, one `every` so many steps, a clone, and
    /// the start of a fine-tuning run, since its parent may be pruned, moved or trained further.
    pub fn is_milestone(&self, config: &Config) -> bool {
        let step = self.step();
        step >= config.total_steps()
            || step == 0 && !config.begins_untrained()
            || config.checkpoint.every.is_some_and(|every| step / every > self.before / every)
    }

    /// Those that the run's last checkpoint will name too.
    pub fn lasting_segments(&self, config: &Config) -> &[Segment] {
        let Snapshot { segments, lasting, .. } = &self.snapshot;
        if config.replay.save { &segments[lasting.clone()] } else { &[] }
    }

    pub fn to_checkpoint(&self, config: &Config, owner: &Owner) -> Checkpoint {
        let (Self { policy, mut snapshot, record, .. }, milestone) =
            (self.clone(), self.is_milestone(config));
        if !config.replay.save {
            snapshot.segments = [].into();
        }
        let (step, best) = (snapshot.step, record.best);
        let label = Label { step, best, milestone, segments: vec![], policy_only: false };
        Checkpoint {
            label,
            owner: Some(owner.clone()),
            config: config.clone(),
            policy,
            snapshot,
            record,
        }
    }
}
