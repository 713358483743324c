//! `ppo.loss`: what the user's function is given, and calling its graph.

use serde::Serialize;

use super::rollout::Samples;
use crate::env::ActionSpace;
use crate::nn::graph::Value;
use crate::nn::graph::distributions::Parameters;
use crate::policy::{Model, RESULT, Visible, check_call};
use crate::{Error, Result};

/// One that follows the observations.
#[derive(Serialize)]
pub(crate) struct LossArgument {
    /// As the function spells it.
    pub name: &'static str,
    pub width: usize,
    /// Whether it has no axis but the batch's.
    is_single: bool,
    /// If it is made of choices: how many options each has.
    counts: Vec<usize>,
    pub has_gradient: bool,
}

/// What PPO has worked out for a sample.
pub(super) struct Terms<'g> {
    /// Standardised.
    pub advantage: Value<'g>,
    pub features: Value<'g>,
    /// Those of the action's distribution.
    pub parameters: Parameters<'g>,
    pub log_prob: Value<'g>,
    pub entropy: Value<'g>,
    pub value: Value<'g>,
    pub default: Value<'g>,
}

/// In the order that [`apply`] gives them.
pub(crate) fn loss_arguments(Model { network, spec, .. }: &Model) -> Vec<LossArgument> {
    let wide = |name: &'static str, width| {
        let has_gradient = !name.starts_with("batch.");
        LossArgument { name, width, is_single: false, counts: vec![], has_gradient }
    };
    let single = |name| LossArgument { is_single: true, ..wide(name, 1) };
    let distribution = spec.action.distribution();
    let (numbers, width) = (distribution.numbers, distribution.width());
    let parameters = [
        ("output.mean", numbers),
        ("output.log_std", numbers),
        ("output.logits", distribution.logits()),
    ];
    let parameters = parameters
        .into_iter()
        .filter(|&(_, width)| width > 0)
        .map(|(name, width)| wide(name, width));
    let counts = if numbers == 0 { distribution.choices } else { vec![] };
    let is_single = matches!(spec.action, ActionSpace::Discrete(_));
    let features = network.output("features").expect("an actor and critic has them");
    let mut all = vec![LossArgument { is_single, counts, ..wide("batch.actions", width) }];
    all.extend(
        ["batch.advantages", "batch.returns", "batch.old_log_probs", "batch.old_values"]
            .map(single),
    );
    all.extend(["output.log_prob", "output.entropy", "output.value", "default"].map(single));
    all.push(wide("output.features", network.nodes[features].width()));
    all.extend(parameters);
    all
}

/// The run's own loss, or else the default.
pub(super) fn apply<'g>(
    model: &'g Model,
    batch: &Samples<'g>,
    terms: Terms<'g>,
) -> Result<Value<'g>> {
    let Terms { advantage, features, parameters, log_prob, entropy, value, default } = terms;
    let (Some(loss), graph) = (&model.traced.loss, default.graph) else { return Ok(default) };
    let mut arguments = Visible::whole(&graph.frame_stack).arguments(graph);
    arguments.extend([batch.action, advantage, batch.value_target, batch.log_prob, batch.value]);
    arguments.extend([log_prob, entropy, value, default, features]);
    arguments.extend(parameters.all());
    let unfit = |why: &str| {
        Error::input(format!("the run's `ppo.loss` does not fit this environment: {why}"))
    };
    check_call(loss, &arguments).map_err(|why| unfit(&why))?;
    let result = loss.tensors.is_empty().then(|| graph.call(loss, 0, &arguments).output(RESULT));
    result.filter(|result| result.width() == 1).ok_or_else(|| unfit("it is no loss"))
}
