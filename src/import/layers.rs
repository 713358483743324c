//! From PyTorch's layers to the tensors of rlkit's trunks.

use std::collections::{BTreeMap, HashMap};

use super::archive::Tensor;
use super::spaces::{Part, Place};
use crate::config::CnnConfig;
use crate::nn::graph::op::size;
use crate::nn::graph::places::Window;
use crate::terminal::one_line;
use crate::tracing::StateDict;
use crate::{Error, Result};

/// A row of weights for each output, and a bias for each.
#[derive(Clone, Default)]
pub(super) struct Linear {
    pub rows: Vec<Vec<f32>>,
    pub biases: Vec<f32>,
}

impl Linear {
    /// One that gives the `biases`, whatever its `inputs`.
    pub fn constant(inputs: usize, biases: Vec<f32>) -> Self {
        Self { rows: vec![vec![0.0; inputs]; biases.len()], biases }
    }

    pub fn inputs(&self) -> usize {
        self.rows[0].len()
    }

    /// With the outputs of both.
    pub fn and(mut self, other: Self) -> Self {
        self.rows.extend(other.rows);
        self.biases.extend(other.biases);
        self
    }

    pub fn times(mut self, factor: f32) -> Self {
        self.rows.iter_mut().flatten().chain(&mut self.biases).for_each(|x| *x *= factor);
        self
    }
}

pub(super) struct Converter<'a> {
    pub tensors: &'a BTreeMap<String, Tensor>,
    pub parts: &'a [Part],
    /// What a picture is multiplied by.
    pub pixel_factor: f32,
    pub has_module: bool,
    pub converted: Converted,
}

#[derive(Default)]
pub(super) struct Converted {
    /// By rlkit's names.
    pub initial: HashMap<String, Vec<f32>>,
    /// For each trunk, if there is a module.
    pub modules: Vec<StateDict>,
    /// The width of each CNN's dense layer.
    pub features: Option<usize>,
    /// The inputs of each trunk's first layer after its module, less any action.
    pub after_modules: Vec<usize>,
}

fn unexpected(name: &str) -> Error {
    Error::input(format!(
        "its `{}` is missing, or has another shape than rlkit expects",
        one_line(name)
    ))
    .hint("rlkit imports the policies that come with PPO, A2C, SAC, TD3, DDPG and DQN")
}

impl Converter<'_> {
    pub fn has(&self, prefix: &str) -> bool {
        self.tensors.keys().any(|name| name.starts_with(prefix))
    }

    pub fn tensor(&self, name: &str, fits: impl Fn(&[usize]) -> bool) -> Result<&Tensor> {
        let found = self
            .tensors
            .get(name)
            .filter(|tensor| !tensor.values.is_empty() && fits(&tensor.shape));
        found.ok_or_else(|| unexpected(name))
    }

    pub fn linear(&self, name: &str) -> Result<Linear> {
        let Tensor { shape, values } =
            self.tensor(&format!("{name}.weight"), |shape| shape.len() == 2)?;
        let biases =
            self.tensor(&format!("{name}.bias"), |sides| sides == &shape[..1])?.values.clone();
        Ok(Linear { rows: values.chunks(shape[1]).map(Vec::from).collect(), biases })
    }

    /// The same, which has to have so many `outputs`.
    pub fn head(&self, name: &str, outputs: usize) -> Result<Linear> {
        Some(self.linear(name)?)
            .filter(|layer| layer.biases.len() == outputs)
            .ok_or_else(|| unexpected(name))
    }

    /// Those of an `nn.Sequential` in which an activation follows each. With `outputs`, the last is a head.
    pub fn sequence(&self, name: &str, outputs: Option<usize>) -> Result<Vec<Linear>> {
        let count = self
            .tensors
            .keys()
            .filter(|key| key.starts_with(&format!("{name}.")))
            .count()
            .div_ceil(2);
        let layer = |index: usize| match outputs.filter(|_| index + 1 >= count) {
            Some(outputs) => self.head(&format!("{name}.{}", 2 * index), outputs),
            None => self.linear(&format!("{name}.{}", 2 * index)),
        };
        (0..count.max(outputs.iter().count())).map(layer).collect()
    }

    fn put(&mut self, name: &str, Linear { rows, biases }: &Linear) {
        let by_input = (0..rows[0].len()).flat_map(|input| rows.iter().map(move |row| row[input]));
        self.converted.initial.insert(format!("{name}.weight"), by_input.collect());
        self.converted.initial.insert(format!("{name}.bias"), biases.clone());
    }

    /// Fills rlkit's `trunk` from an `extractor` and the `hidden` layers, and then these `heads`. So many
    /// `actions` join the features. It gives the widths of the hidden layers.
    pub fn trunk(
        &mut self,
        (trunk, extractor): (&str, &str),
        actions: usize,
        mut hidden: Vec<Linear>,
        mut heads: Vec<(String, Linear)>,
    ) -> Result<Vec<usize>> {
        let width = hidden.first().unwrap_or(&heads[0].1).inputs().saturating_sub(actions);
        let mut inputs = if self.has_module {
            self.module(extractor, width)
        } else {
            self.features(trunk, extractor)?
        };
        inputs.extend((inputs.len()..inputs.len() + actions).map(|index| (index, 1.0)));
        let widths = Vec::from_iter(hidden.iter().map(|layer| layer.biases.len()));
        let names = (0..widths.len()).map(|index| (index, format!("{trunk}.hidden{index}")));
        let heads = heads.iter_mut().map(|(name, layer)| ((widths.len(), name.clone()), layer));
        for ((depth, name), layer) in names.zip(&mut hidden).chain(heads) {
            let expected = depth.checked_sub(1).map_or(inputs.len(), |below| widths[below]);
            if layer.rows.iter().any(|row| row.len() != expected) {
                return Err(Error::input(format!(
                    "what would be `{name}` takes {} numbers, not {expected}",
                    layer.inputs()
                )));
            }
            for row in layer.rows.iter_mut().filter(|_| depth == 0) {
                *row = inputs.iter().map(|&(index, factor)| row[index] * factor).collect();
            }
            self.put(&name, layer);
        }
        Ok(widths)
    }

    /// As the next does, for an extractor of the user's that gives so many features.
    fn module(&mut self, extractor: &str, width: usize) -> Vec<(usize, f32)> {
        let own = self.tensors.iter().filter_map(|(name, Tensor { shape, values })| {
            Some((
                name.strip_prefix(extractor)?.strip_prefix('.')?.into(),
                shape.clone(),
                values.clone(),
            ))
        });
        self.converted.modules.push(own.collect());
        self.converted.after_modules.push(width);
        (0..width).map(|index| (index, 1.0)).collect()
    }

    /// For each input of rlkit's first dense layer: which of the extractor's outputs it is, and what
    /// that has been multiplied by.
    fn features(&mut self, trunk: &str, extractor: &str) -> Result<Vec<(usize, f32)>> {
        let images = self.parts.iter().filter(|part| matches!(part.place, Place::Image(_))).count();
        // Images come first, and then the numbers, each in their order.
        let mut inputs = vec![];
        for Part { key, shape, is_picture, place } in self.parts {
            let first = inputs.len();
            let from = if key.is_empty() {
                extractor.into()
            } else {
                format!("{extractor}.extractors.{key}")
            };
            match *place {
                Place::Image(image) => {
                    let to =
                        if images == 1 { trunk.into() } else { format!("{trunk}.image{image}") };
                    let width = self.cnn(&from, &to, shape)?;
                    inputs.extend((0..width).map(|at| ((0, image, at), (first + at, 1.0))));
                }
                Place::Numbers(ref columns) => {
                    let factor = if *is_picture { self.pixel_factor } else { 1.0 };
                    inputs.extend(
                        (first..).zip(columns).map(|(index, &at)| ((1, 0, at), (index, factor))),
                    );
                }
            }
        }
        inputs.sort_by_key(|&(place, _)| place);
        Ok(inputs.into_iter().map(|(_, input)| input).collect())
    }

    /// The Nature CNN, on a picture of this shape. It gives its width.
    fn cnn(&mut self, from: &str, to: &str, picture: &[usize]) -> Result<usize> {
        let (Ok(mut shape), true) =
            (<[usize; 3]>::try_from(picture), self.has(&format!("{from}.cnn.")))
        else {
            return Err(Error::input("it flattens a picture, for which rlkit has a CNN")
                .hint("set model.module=stable_baselines3.common.torch_layers:FlattenExtractor"));
        };
        for (index, [filters, kernel, stride]) in CnnConfig::default().convolutions().enumerate() {
            for (end, sides) in
                [("weight", &[filters, shape[0], kernel, kernel][..]), ("bias", &[filters])]
            {
                let values = self
                    .tensor(&format!("{from}.cnn.{}.{end}", 2 * index), |found| found == sides)?
                    .values
                    .clone();
                self.converted.initial.insert(format!("{to}.conv{index}.{end}"), values);
            }
            shape = Window::square(kernel, stride).output(filters, shape);
        }
        let name = format!("{from}.linear.0");
        let dense = Some(self.linear(&name)?).filter(|dense| {
            dense.inputs() == size(&shape)
                && *self.converted.features.get_or_insert(dense.biases.len()) == dense.biases.len()
        });
        let dense = dense.ok_or_else(|| unexpected(&name))?;
        self.put(&format!("{to}.features"), &dense);
        Ok(dense.biases.len())
    }
}
