//! Turning the user's PyTorch code into graphs, once, at the start of a run.
//!
//! python/rlkit/_bridge/tracing/ does the tracing. This side shows it real observations, reads its
//! graphs as it would a checkpoint's, and holds them to what PyTorch computes.

mod agreement;
mod sample;

use std::path::Path;
use std::sync::Arc;

use serde_json::{Map, Value, json};

use crate::algorithm::{self, LossArgument};
use crate::config::Config;
use crate::env::gym::Errand;
use crate::env::{Source, folders};
use crate::math::packed;
use crate::nn::graph::{Network, TensorInfo};
use crate::policy::{MODULE, Model, Normalizer, Traced, Visible};
use crate::run::checkpoint::Graph;
use crate::terminal::one_line;
use crate::{Error, Result, host};
use sample::Sample;

const MODULE_KEY: &str = "model.module";
const LOSS_KEY: &str = "ppo.loss";

/// Whether this key names code that is traced.
pub(crate) fn names_code(key: &str) -> bool {
    [MODULE_KEY, LOSS_KEY].contains(&key)
}

/// A module's tensors by PyTorch's names, each with its shape.
pub(crate) type StateDict = Vec<(String, Vec<usize>, Vec<f32>)>;

/// Adds what `config` names and `traced` lacks. If there is no such thing, no Python is started.
pub(crate) fn complete(config: &Config, source: &Source, traced: Traced) -> Result<Traced> {
    complete_with(config, source, traced, &[])
}

/// The same, with the weights that Stable-Baselines3 has `trained` for each trunk's module.
pub(crate) fn complete_with(
    config: &Config,
    source: &Source,
    mut traced: Traced,
    trained: &[StateDict],
) -> Result<Traced> {
    let module = config.model.module.as_ref().filter(|_| traced.modules.is_empty());
    let loss = config.ppo.loss.as_ref().filter(|_| traced.loss.is_none());
    if module.or(loss).is_none() {
        return Ok(traced);
    }
    config.require_task()?;
    let names = [(MODULE_KEY, module), (LOSS_KEY, loss)];
    let names = Vec::from_iter(names.into_iter().filter_map(|(key, name)| Some((key, name?))));
    // Importing PyTorch takes longer than most environments do to start.
    let (errand, sample) = std::thread::scope(|scope| {
        let errand = scope.spawn(|| load(config, &names));
        let sample = Sample::take(config, source);
        (errand.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)), sample)
    });
    let mut tracer = Tracer { config, sample: sample?, errand: errand?, errors: Map::new() };
    if module.is_some() {
        tracer.modules(&mut traced, trained)?;
    }
    if loss.is_some() {
        traced.loss = Some(tracer.loss(&traced)?);
    }
    let (mut code, _) =
        tracer.errand.ask(config, &json!({"command": "trace", "step": "code"}), &[])?;
    code["errors"] = tracer.errors.into();
    Ok(Traced { code: Some(code), ..traced })
}

/// Starts Python, and has it import what these keys name.
fn load(config: &Config, names: &[(&str, &String)]) -> Result<Errand> {
    let mut targets = Map::new();
    for &(key, name) in names {
        let sent = host::get().and_then(|host| host.environments.get(name));
        if sent.is_none() && name.starts_with(host::PREFIX) {
            let problem = format!(
                "`{}` was defined in the Python program that trained with it",
                one_line(name)
            );
            return Err(config
                .refuse(&[key], problem)
                .hint(format!("give it again: in Python, or as {key}=FILE.py:NAME")));
        }
        targets.insert(key.into(), json!({"name": name, "sent": sent}));
    }
    let request = json!({
        "command": "trace",
        "step": "load",
        "targets": targets,
        "folders": folders(config),
        "working_folder": config.origin.working_folder.as_deref().map(Path::to_string_lossy),
        "seed": config.seed,
    });
    let blame = |error: Error| {
        config.locate(&[names[0].0], error.at(format_args!("`{}` needs Python", names[0].0)))
    };
    let mut errand = Errand::start("tracing", "PyTorch and Gymnasium").map_err(blame)?;
    errand.ask(config, &request, &[])?;
    Ok(errand)
}

struct Tracer<'a> {
    config: &'a Config,
    sample: Sample,
    errand: Errand,
    /// For each key, how far its graph is from PyTorch.
    errors: Map<String, Value>,
}

impl Tracer<'_> {
    /// One for the policy, and another if the critics see more.
    fn modules(&mut self, traced: &mut Traced, trained: &[StateDict]) -> Result<()> {
        let (config, spec) = (self.config, self.sample.spec.clone());
        let trunks = (algorithm::of(config).trunks)(config);
        let alike = if spec.critic_only(&config.model).is_empty() { trunks.len() } else { 1 };
        for copies in
            [0..alike, alike..trunks.len()].into_iter().filter(|copies| !copies.is_empty())
        {
            let (visible, _) = traced.of_trunk(config, &spec, copies.start > 0);
            let trained = trained.get(copies.clone()).unwrap_or_default();
            let shapes = Vec::from_iter(trained.iter().map(|tensors| {
                Vec::from_iter(tensors.iter().map(|(name, shape, _)| json!([name, shape])))
            }));
            let weights =
                Vec::from_iter(trained.iter().flatten().flat_map(|tensor| &tensor.2).copied());
            let request = json!({"step": "module", "kwargs": config.model.kwargs, "copies": copies.len(), "trained": shapes});
            let (module, mut reply, weights) = self.trace(request, &visible, &weights)?;
            traced.peers = serde_json::from_value(reply["peers"].take()).map_err(Error::failed)?;
            for (index, trunk) in trunks[copies].iter().enumerate() {
                let weights = &weights[index * module.parameters()..];
                let named = |tensor: &TensorInfo| {
                    (
                        format!("{trunk}.{MODULE}.{}", tensor.name),
                        weights[tensor.range.clone()].to_vec(),
                    )
                };
                traced.initial.extend(module.tensors.iter().map(named));
            }
            traced.modules.push(module);
            let module = &traced.modules[traced.modules.len() - 1];
            self.check(MODULE_KEY, module, (&visible, &[]), traced.normalizer(config, &spec))?;
        }
        Ok(())
    }

    fn loss(&mut self, traced: &Traced) -> Result<Network> {
        let (config, spec) = (self.config, self.sample.spec.clone());
        traced.check(config, &spec)?;
        let arguments = algorithm::loss_arguments(&Model::actor_critic(
            config,
            &spec,
            &Arc::new(traced.clone()),
        ));
        let (visible, _) = traced.of_trunk(config, &spec, true);
        let (loss, ..) =
            self.trace(json!({"step": "loss", "arguments": arguments}), &visible, &[])?;
        self.check(LOSS_KEY, &loss, (&visible, &arguments), Normalizer::of(config, &spec))?;
        Ok(loss)
    }

    /// Gives the graph, the whole reply, and the numbers that come with that.
    fn trace(
        &mut self,
        mut request: Value,
        visible: &Visible,
        more: &[f32],
    ) -> Result<(Network, Value, Vec<f32>)> {
        (request["command"], request["observations"]) =
            ("trace".into(), self.sample.describe(self.config, visible));
        let raw = self.sample.arguments(visible, None)?;
        let (mut reply, numbers) =
            self.errand.ask(self.config, &request, &packed::to_bytes(&[&raw, more].concat()))?;
        let graph: Graph = serde_json::from_value(reply["graph"].take()).map_err(Error::failed)?;
        Ok((graph.on(self.sample.frame_stack.clone()), reply, packed::from_bytes(&numbers)))
    }

    /// Of the graph that was traced last.
    fn check(
        &mut self,
        key: &str,
        network: &Network,
        (visible, more): (&Visible, &[LossArgument]),
        normalizer: Option<Normalizer>,
    ) -> Result<()> {
        let refuse =
            |problem: String| self.config.refuse(&[key], format!("cannot use `{key}`: {problem}"));
        let seen = self.sample.normalized(normalizer);
        let case = agreement::Case::new(network, &seen, visible, more).map_err(refuse)?;
        let (request, arguments) = (
            json!({"command": "trace", "step": "check"}),
            self.sample.arguments(visible, Some(&seen))?,
        );
        let (_, answers) = self.errand.ask(self.config, &request, &packed::to_bytes(&arguments))?;
        let errors = case.errors(&packed::from_bytes(&answers))?;
        if let Some(problem) = errors.problem() {
            return Err(refuse(problem).hint(
                "it must give the same for a sample whatever else is in the batch, and whatever it has been \
                 given before; if it does, please report this",
            ));
        }
        self.errors
            .insert(key.into(), json!({"outputs": errors.outputs, "gradients": errors.gradients}));
        Ok(())
    }
}
