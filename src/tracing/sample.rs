//! Real observations, as a module's arguments.

use serde_json::{Value, json};

use crate::config::{Config, Device};
use crate::env::check::observe_at_random;
use crate::env::vec_env::Request;
use crate::env::{Observations, Source, Spec};
use crate::math::moments::Moments;
use crate::math::random::{Purpose, environment_seeds};
use crate::nn::graph::{self, FrameStack, Graph, Network, PixelScale};
use crate::nn::{self, Backend, Executor, Feed, Placement};
use crate::policy::{Normalizer, Visible, check_visible, new_graph};
use crate::{Error, Result};

/// As in python/rlkit/_bridge/tracing/job.py.
pub(super) const ROWS: usize = 32;

pub(super) struct Sample {
    pub spec: Spec,
    pub frame_stack: FrameStack,
    /// The space of each array of an observation.
    leaves: Vec<Value>,
    raw: Seen,
}

/// Frame stacks, and how their pixels are read.
pub(super) struct Seen {
    pub observations: Observations,
    pixel_scales: Vec<PixelScale>,
}

impl Seen {
    /// A native one for this network alone.
    pub fn executor(&self, network: &Network) -> Result<Box<dyn Executor>> {
        let mut executor = nn::open(&[network], Placement::new(Backend::Native, Device::Cpu))?;
        executor.set_pixel_scales(&self.pixel_scales)?;
        Ok(executor)
    }
}

impl Sample {
    /// From random play in a copy of the environment, which is closed before the run opens its own.
    pub fn take(config: &Config, source: &Source) -> Result<Self> {
        let seeds = environment_seeds(config.seed, 0, Purpose::Environments, 1);
        let mut batch =
            source.open(&Request { training: false, ..Request::new(config, &seeds) })?;
        let (spec, id) = (batch.spec().clone(), &config.env.id);
        check_visible(config, &spec)?;
        let leaves = batch.leaves().map_err(|fault| fault.error)?;
        let observations = observe_at_random(batch, config, ROWS)
            .map_err(|fault| Error::failed(fault.error.at(id)))?;
        let frame_stack = new_graph(config, &spec).frame_stack;
        let raw = Seen { observations, pixel_scales: frame_stack.pixel_scales() };
        Ok(Self { spec, frame_stack, leaves, raw })
    }

    /// What python/rlkit/_bridge/tracing/observations.py needs to show a module these parts.
    pub fn describe(&self, config: &Config, visible: &Visible) -> Value {
        let (Self { spec, frame_stack, .. }, mut leaves) = (self, self.leaves.clone());
        for (leaf, (entry, numbers)) in leaves.iter_mut().zip(spec.placed_entries()) {
            leaf["is_hidden"] = (!visible.has(frame_stack, entry, &numbers)).into();
        }
        let pixels = match config.model.cnn.fixed_pixels() {
            Some(scaling) if scaling != crate::config::PLAIN_PIXELS => "as asked",
            None if config.normalize.observations => "standardised",
            _ => "from 0 to 1",
        };
        json!({
            "leaves": leaves,
            "frames": frame_stack.frames,
            "numbers": spec.observation.numbers(),
            "images": Vec::from_iter(visible.images.iter().map(|&image| frame_stack.image_shape(image))),
            "is_normalized": config.normalize.observations,
            "pixels": pixels,
        })
    }

    /// As a policy would see them once its normaliser had seen these. A picture is left from 0 to 1.
    pub fn normalized(&self, normalizer: Option<Normalizer>) -> Seen {
        let (mut observations, space) = (self.raw.observations.clone(), self.spec.observation);
        if let Some(normalizer) = normalizer.filter(|_| space.numbers() > 0) {
            let moments = Moments::of(&observations.numbers(space), space.numbers());
            let frozen =
                Normalizer { moments, ..normalizer }.freeze(space, self.frame_stack.frames);
            frozen.into_iter().for_each(|frozen| frozen.apply(&mut observations, 0));
        }
        Seen { observations, pixel_scales: self.raw.pixel_scales.clone() }
    }

    /// A row for each sample, with each argument by place. They are raw unless `seen` is given.
    pub fn arguments(&self, visible: &Visible, seen: Option<&Seen>) -> Result<Vec<f32>> {
        let (graph, seen) = (Graph::new(self.frame_stack.clone()), seen.unwrap_or(&self.raw));
        let parts =
            Vec::from_iter(visible.arguments(&graph).into_iter().map(graph::Value::flatten));
        let (program, mut executor) =
            (graph::Value::concat(&parts).program(), seen.executor(&Network::new(&graph, &[]))?);
        let program = executor.compile(&program)?;
        executor.run(program, &Feed::new(&[(&seen.observations).into()], ROWS))?;
        Ok(executor.take_output(program)?.to_vec())
    }
}
