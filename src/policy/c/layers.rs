//! The operations with weights.

use std::collections::HashMap;

use super::places::taps;
use super::source::{Pointer, Source, for_comment, literal};
use crate::nn::graph::op::{Layer, LayerKind, Shape, size};
use crate::nn::graph::places::places;
use crate::policy::Policy;

pub(super) struct Layers<'a> {
    policy: &'a Policy,
    /// By tensor. All layers that share one read it in the same way.
    tables: HashMap<usize, Pointer>,
}

/// Adds `x` times a matrix with so many `rows` and `columns` to `y`. Each of the three is indexed from
/// where its text says.
fn add_product(
    source: &mut Source,
    [x, matrix, y]: [(&Pointer, &str); 3],
    [rows, columns]: [usize; 2],
) {
    let at =
        |(array, first): (&Pointer, &str), index: &str| array.at(format_args!("{first}{index}"));
    source.loops(&[("k", rows)], |source| {
        source.line(format_args!("const float factor = {};", at(x, "k")));
        source.each(
            columns,
            format_args!(
                "{} += factor * {};",
                at(y, "i"),
                at(matrix, &format!("k * {columns} + i"))
            ),
        );
    });
}

impl<'a> Layers<'a> {
    pub fn new(policy: &'a Policy) -> Self {
        Self { policy, tables: HashMap::new() }
    }

    /// Its number at each index is the tensor's at `from` of that.
    fn table(
        &mut self,
        source: &mut Source,
        tensor: usize,
        from: impl Fn(usize) -> usize,
    ) -> Pointer {
        let info = &self.policy.model.network.tensors[tensor];
        let print = || {
            let weights = &self.policy.weights[info.range.clone()];
            source.tables += &format!("/* {} */\n", for_comment(&info.name));
            source.floats(&Vec::from_iter((0..weights.len()).map(|index| weights[from(index)])))
        };
        self.tables.entry(tensor).or_insert_with(print).clone()
    }

    /// Fills `y`, unless it gives a table that has its value.
    pub fn print(
        &mut self,
        source: &mut Source,
        Layer { kind, tensor, .. }: Layer,
        inputs: &[(&Pointer, Shape)],
        (y, shape): (&Pointer, Shape),
    ) -> Option<Pointer> {
        let (channels, as_it_is) = (shape[0], std::convert::identity);
        let Some(&(x, input)) = inputs.first() else {
            return Some(self.table(source, tensor, as_it_is));
        };
        let bias = if kind.tensors() > 1 {
            self.table(source, tensor + 1, as_it_is).at("i")
        } else {
            String::new()
        };
        let (place, in_place) = (format!("p * {channels} + "), |array: &Pointer| {
            array.at(format_args!("p * {channels} + i"))
        });
        let start_at_bias = |source: &mut Source| {
            source.loops(&[("p", places(shape))], |source| {
                source.each(channels, format_args!("{} = {bias};", in_place(y)))
            })
        };
        match kind {
            LayerKind::Linear => {
                // A layer that flattens an image has its rows by channel.
                let (rows, flattened) =
                    (size(&input) / places(shape), places(input) / places(shape));
                let row = |index: usize| index % input[0] * flattened + index / input[0];
                let weight = self.table(source, tensor, |index| {
                    row(index / channels) * channels + index % channels
                });
                start_at_bias(source);
                source.loops(&[("p", places(shape))], |source| {
                    add_product(
                        source,
                        [(x, &format!("p * {rows} + ")), (&weight, ""), (y, &place)],
                        [rows, channels],
                    )
                });
            }
            LayerKind::Convolution(window) => {
                // From filter, channel, tap to tap, channel, filter.
                let (area, rows) = (size(&window.kernel), input[0]);
                let from = |index: usize| {
                    (index % channels * rows + index / channels % rows) * area
                        + index / channels / rows
                };
                let weight = self.table(source, tensor, from);
                start_at_bias(source);
                let (of_input, of_tap) =
                    (format!("q * {rows} + "), format!("t * {} + ", rows * channels));
                taps(source, window, input, shape, |source| {
                    add_product(
                        source,
                        [(x, &of_input), (&weight, &of_tap), (y, &place)],
                        [rows, channels],
                    )
                });
            }
            LayerKind::Norm { epsilon, is_centred } => {
                let (gain, x) = (self.table(source, tensor, as_it_is).at("i"), in_place(x));
                let [count, epsilon] = [channels as f32, f32::from_bits(epsilon)].map(literal);
                source.loops(&[("p", places(shape))], |source| {
                    source.line("float mean = 0.0f, squares = 0.0f;");
                    if is_centred {
                        source.each(channels, format_args!("mean += {x};"));
                        source.line(format_args!("mean /= {count};"));
                    }
                    source.each(channels, format_args!("squares += ({x} - mean) * ({x} - mean);"));
                    source.line(format_args!(
                        "const float scale = 1.0f / sqrtf(squares / {count} + {epsilon});"
                    ));
                    source.each(
                        channels,
                        format_args!("{} = ({x} - mean) * scale * {gain} + {bias};", in_place(y)),
                    );
                });
            }
            LayerKind::Embedding => {
                let row = self
                    .table(source, tensor, as_it_is)
                    .at(format_args!("(long)index * {channels} + i"));
                let rows = literal(self.policy.model.network.tensors[tensor].shape[0] as f32);
                source.loops(&[("p", places(shape))], |source| {
                    source.line(format_args!("const float index = {};", x.at("p")));
                    source.each(
                        channels,
                        format_args!(
                            "{} = index >= 0.0f && index < {rows} ? {row} : NAN;",
                            in_place(y)
                        ),
                    );
                });
            }
            LayerKind::Lstm => {
                let (weight, gates) = (self.table(source, tensor, as_it_is), y.plus(2 * channels));
                source.each(4 * channels, format_args!("{} = {};", gates.at("i"), x.at("i")));
                add_product(
                    source,
                    [(inputs[1].0, ""), (&weight, ""), (&gates, "")],
                    [channels, 4 * channels],
                );
                let [input, forget, new, output] =
                    [0, 1, 2, 3].map(|gate| gates.plus(gate * channels).at("i"));
                let (before, cell) = (inputs[2].0.at("i"), y.plus(channels).at("i"));
                source.loops(&[("i", channels)], |source| {
                    source.line(format_args!("{cell} = $_sigmoid({forget}) * {before} + $_sigmoid({input}) * $_tanh({new});"));
                    source.line(format_args!("{} = $_sigmoid({output}) * $_tanh({cell});", y.at("i")));
                });
            }
            LayerKind::Parameter => unreachable!("it has no input"),
        }
        None
    }
}
