//! One copy of a compiled environment, as an [`Env`].

use std::cell::Cell;
use std::collections::BTreeMap;
use std::ffi::c_void;
use std::ptr::null_mut;

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use super::setup::{Made, Message, read_message};
use crate::config::{Config, Reduce};
use crate::env::{
    Action, ActionSpace, Element, Env, EnvError, Frame, ObservationSpace, Outcome, Step,
};
use crate::{Error, Result};

/// Of what `rlkit_save` gives for one copy.
const MAX_SAVED_BYTES: usize = 16 << 20;

/// `rlkit_result` in include/rlkit.h. A flag is a byte, whatever has been written into it.
#[repr(C)]
struct Filled {
    observation: *mut c_void,
    pixels: *mut c_void,
    mask: *mut u8,
    metrics: *mut f64,
    reward: f64,
    terminated: u8,
    truncated: u8,
    /// It is empty before each call, since a run ends with its first text.
    error: Message,
}

// SAFETY: the pointers are set before each call, to arrays of the same `Instance`.
unsafe impl Send for Filled {}

/// A type with a value that nobody is likely to write.
pub(super) trait Sentinel: Copy + PartialEq {
    const SENTINEL: Self;
}

impl Sentinel for u8 {
    const SENTINEL: Self = 0xa5;
}

impl Sentinel for f32 {
    const SENTINEL: Self = -7.123_456e-30;
}

impl Sentinel for f64 {
    const SENTINEL: Self = -7.123_456e-300;
}

pub(super) trait Observed: Element + Sentinel {}
impl<T: Element + Sentinel> Observed for T {}

/// An array for the user's code to fill, with room behind it where a write shows and does no harm.
struct Guarded<T> {
    values: Vec<T>,
    length: usize,
}

impl<T: Sentinel> Guarded<T> {
    fn new(length: usize) -> Self {
        Self::with_room(length, 0)
    }

    fn with_room(length: usize, more_room: usize) -> Self {
        Self { values: vec![T::SENTINEL; length + 64 + more_room], length }
    }

    #[inline]
    fn filled_with(&mut self, value: T) -> *mut T {
        // Even an empty fill is a call to `memset`, and many have no mask or no metrics.
        if self.length > 0 {
            self.values[..self.length].fill(value);
        }
        self.values.as_mut_ptr()
    }

    /// `name` is the array's, and `declared_by` is what gives it its length.
    #[inline]
    fn checked(&self, name: &str, declared_by: &str) -> Result<&[T], String> {
        let (values, behind) = self.values.split_at(self.length);
        match behind[..4].iter().position(|value| *value != T::SENTINEL) {
            None => Ok(values),
            Some(past) => Err(format!(
                "wrote `{name}[{}]`, but {declared_by} gives it {} entries",
                self.length + past,
                self.length
            )),
        }
    }
}

/// One key of `log.info`, over the episode so far.
struct Metric {
    name: String,
    /// Among those that the environment declares.
    index: Option<usize>,
    reduce: Reduce,
    total: f64,
    count: u64,
}

impl Metric {
    fn add(&mut self, value: f64) {
        self.total = match self.reduce {
            _ if self.count == 0 => value,
            Reduce::Last => value,
            Reduce::Sum | Reduce::Mean => self.total + value,
            Reduce::Min => self.total.min(value),
            Reduce::Max => self.total.max(value),
        };
        self.count += 1;
    }

    fn result(&self) -> f64 {
        match self.reduce {
            _ if self.count == 0 => f64::NAN,
            Reduce::Mean => self.total / self.count as f64,
            _ => self.total,
        }
    }
}

/// As checkpoints hold a copy. The names of its fields are the format.
#[derive(Serialize, Deserialize)]
struct Stored {
    /// What `rlkit_save` gave.
    state: ByteBuf,
    steps: u64,
    random: u64,
    /// The total and the count of each key of `log.info`.
    metrics: BTreeMap<String, (f64, u64)>,
}

pub(super) struct Instance<T> {
    made: Made,
    result: Filled,
    observation: Guarded<T>,
    written_mask: Guarded<u8>,
    written_metrics: Guarded<f64>,
    mask: Vec<bool>,
    metrics: Vec<Metric>,
    /// Those of the episode that ended last, in the order of `log.info`.
    pub last_metrics: Vec<f64>,
    steps: u64,
    saved_size: Cell<usize>,
}

impl<T: Observed> Instance<T> {
    pub fn new(made: Made, config: &Config) -> Self {
        let declared = &made.declared;
        let options = if declared.has_mask { declared.action.distribution().outputs() } else { 0 };
        let metrics = Vec::from_iter(config.log.info.iter().map(|(name, &reduce)| {
            let index = declared.metrics.iter().position(|declared| declared == name);
            Metric { name: name.clone(), index, reduce, total: 0.0, count: 0 }
        }));
        Self {
            result: Filled {
                observation: null_mut(),
                pixels: null_mut(),
                mask: null_mut(),
                metrics: null_mut(),
                reward: 0.0,
                terminated: 0,
                truncated: 0,
                error: [0; 256],
            },
            observation: Guarded::new(declared.observation.size()),
            written_mask: Guarded::new(options),
            written_metrics: Guarded::new(declared.metrics.len()),
            mask: vec![true; options],
            last_metrics: vec![f64::NAN; metrics.len()],
            metrics,
            steps: 0,
            saved_size: Cell::new(0),
            made,
        }
    }

    /// Has `function` fill in a result, and takes the observation and the mask from it.
    #[inline]
    fn fill(
        &mut self,
        name: &'static str,
        observation: &mut [T],
        function: impl FnOnce(*mut c_void, *mut c_void),
    ) -> Result<Step, String> {
        let (values, has_pixels) =
            (self.observation.filled_with(T::default()), size_of::<T>() == 1);
        let result = &mut self.result;
        *(if has_pixels { &mut result.pixels } else { &mut result.observation }) = values.cast();
        result.mask = self.written_mask.filled_with(1);
        result.metrics = self.written_metrics.filled_with(f64::NAN);
        (result.reward, result.terminated, result.truncated) = (0.0, 0, 0);
        self.made.caller.call(name, || function(self.made.pointer, (&raw mut *result).cast()));
        if result.error[0] != 0 {
            return Err(format!("failed: {}", read_message(&result.error).unwrap_or_default()));
        }
        observation.copy_from_slice(match has_pixels {
            true => self.observation.checked("pixels", "the image's size")?,
            false => self.observation.checked("observation", "`observation_size`")?,
        });
        let mask = self.written_mask.checked(
            "mask",
            match self.mask.len() {
                0 => "leaving `has_mask` false",
                _ => "`add_discrete_action`",
            },
        )?;
        self.mask.iter_mut().zip(mask).for_each(|(allowed, byte)| *allowed = *byte != 0);
        self.written_metrics.checked("metrics", "`add_metric`")?;
        Ok(Step::new(result.reward, result.terminated != 0, result.truncated != 0))
    }

    pub fn draw(&self) -> Result<Frame> {
        let Made { library, pointer, caller, declared } = &self.made;
        let (render, [width, height]) =
            library.functions.render.zip(declared.frame).ok_or_else(|| {
                Error::input(format!("{} has no `rlkit_render` to make a video with", library.id))
            })?;
        let mut rgb = Guarded::with_room(3 * width * height, 3 * width * height);
        let start = rgb.filled_with(0);
        // SAFETY: the copy is from `rlkit_make`, and the picture has the size that it declared.
        caller.call("rlkit_render", || unsafe { render(*pointer, start) });
        let drawn = rgb.checked("rgb", "the frame's size");
        let drawn = drawn.map_err(|why| Error::failed(format!("`rlkit_render` {why}")))?;
        Ok(Frame::new(width, height, drawn.to_vec()))
    }

    pub fn check_saved_size(&self) -> Result<()> {
        let (id, size, limit) = (self.made.library.id, self.saved_size.get(), MAX_SAVED_BYTES);
        match size <= limit {
            true => Ok(()),
            false => Err(Error::input(format!(
                "`rlkit_save` of {id} gave {size} bytes, and the most is {} MiB",
                limit >> 20
            ))),
        }
    }
}

impl<T: Observed> Env for Instance<T> {
    type Observation = T;

    fn observation_space(&self) -> ObservationSpace {
        self.made.declared.observation
    }

    fn action_space(&self) -> ActionSpace {
        self.made.declared.action.clone()
    }

    fn reset(&mut self, seed: u64, observation: &mut [T]) -> Result<(), EnvError> {
        self.steps = 0;
        self.metrics.iter_mut().for_each(|metric| metric.count = 0);
        // Another stream than the one that `rlkit_uniform` makes of the seed.
        self.made.caller.random.set(!seed);
        let reset = self.made.library.functions.reset;
        // SAFETY: the copy is from `rlkit_make`, and the result's arrays are as long as declared.
        let call = |env, result| unsafe { reset(env, seed, result) };
        self.fill("rlkit_reset", observation, call)
            .map_err(|why| format!("`rlkit_reset` {why}"))?;
        Ok(())
    }

    #[inline]
    fn step(&mut self, action: Action, observation: &mut [T]) -> Result<Step, EnvError> {
        let function = self.made.library.functions.step;
        // SAFETY: as in `reset`, and the action has a number for each entry that was declared.
        let call = |env, result| unsafe { function(env, action.values().as_ptr(), result) };
        let step = self.fill("rlkit_step", observation, call);
        let mut step = step.map_err(|why| format!("`rlkit_step` {why}"))?;
        self.steps += 1;
        if step.outcome == Outcome::Running && self.steps >= self.made.declared.step_limit {
            step.outcome = Outcome::Truncated;
        }
        for (metric, last) in self.metrics.iter_mut().zip(&mut self.last_metrics) {
            let value = metric.index.map(|index| self.written_metrics.values[index]);
            value.filter(|value| !value.is_nan()).into_iter().for_each(|value| metric.add(value));
            if step.outcome != Outcome::Running {
                *last = metric.result();
            }
        }
        Ok(step)
    }

    fn progress(&mut self, step: u64, total: u64) {
        let Made { library, pointer, caller, .. } = &self.made;
        if let Some(progress) = library.functions.progress {
            // SAFETY: the copy is from `rlkit_make`.
            caller.call("rlkit_progress", || unsafe { progress(*pointer, step, total) });
        }
    }

    fn save(&self) -> Option<Vec<u8>> {
        let Made { library, pointer, caller, .. } = &self.made;
        let save = library.functions.save?;
        // SAFETY: the header has `rlkit_save` point to as many bytes as it says. They are copied
        // within the call, so that a wrong pointer is laid at its door.
        let state = caller.call("rlkit_save", || unsafe {
            let bytes = save(*pointer, self.saved_size.as_ptr());
            match self.saved_size.get() {
                size @ 1..=MAX_SAVED_BYTES => std::slice::from_raw_parts(bytes, size).to_vec(),
                _ => vec![],
            }
        });
        let metrics = self.metrics.iter().map(|one| (one.name.clone(), (one.total, one.count)));
        let (steps, random) = (self.steps, caller.random.get());
        let stored = Stored { state: state.into(), steps, random, metrics: metrics.collect() };
        rmp_serde::to_vec_named(&stored).ok()
    }

    fn restore(&mut self, state: &[u8]) -> Result<(), EnvError> {
        let Made { library, pointer, caller, .. } = &self.made;
        let restore = library.functions.restore.ok_or("it has no `rlkit_restore`")?;
        let Stored { state, steps, random, metrics } = rmp_serde::from_slice(state)?;
        // SAFETY: the copy is from `rlkit_make`, and the bytes outlive the call.
        let call = || unsafe { restore(*pointer, state.as_ptr(), state.len()) };
        if !caller.call("rlkit_restore", call) {
            return Err(format!("`rlkit_restore` refused the {} saved bytes", state.len()).into());
        }
        caller.random.set(random);
        self.steps = steps;
        for metric in &mut self.metrics {
            (metric.total, metric.count) = metrics.get(&metric.name).copied().unwrap_or_default();
        }
        Ok(())
    }

    fn action_mask(&self) -> Option<&[bool]> {
        self.made.declared.has_mask.then_some(&self.mask)
    }

    fn frame_rate(&self) -> Option<f64> {
        self.made.declared.frame_rate
    }
}
