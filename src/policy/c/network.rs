//! A policy's graph as statements. Every value is held [by place](crate::nn::graph::places), and every size is
//! a constant, which lets a compiler unroll and vectorise.

use std::collections::HashMap;

use super::layers::Layers;
use super::scratch::Scratch;
use super::source::{Pointer, Source, literal};
use super::{elementwise, places};
use crate::env::Image;
use crate::nn::graph::PixelScale;
use crate::nn::graph::op::{Id, Op, needed_for};
use crate::policy::input::Input;
use crate::policy::{MEMORY, Model, Policy};

/// Leaves the output `head` in the array of that name, and any new memory in the state. `frames` has the
/// input's rows. Gives the length of the array `s` that it works in.
pub(super) fn print(
    policy: &Policy,
    input: &Input,
    frames: &Pointer,
    source: &mut Source,
) -> usize {
    let network = &policy.model.network;
    let results = [("head", "head"), ("memory", "state->memory")];
    let results =
        Vec::from_iter(results.iter().filter_map(|&(name, to)| Some((network.output(name)?, to))));
    let roots = Vec::from_iter(results.iter().map(|&(id, _)| id));
    let needed = needed_for(&network.nodes, roots.clone());
    let scratch = Scratch::new(&network.nodes, &needed, &roots);
    let (mut values, mut layers) = (HashMap::<Id, Pointer>::new(), Layers::new(policy));
    for id in needed {
        let node = &network.nodes[id];
        let x = Vec::from_iter(
            node.inputs.iter().map(|input| (&values[input], network.nodes[*input].shape)),
        );
        let y = Pointer::to("s").plus(scratch.offsets[id].unwrap_or(0));
        let elsewhere = match node.op {
            Op::Input(MEMORY) => Some(Pointer::to("state->memory")),
            // An episode starts with a state of zeros, so nothing reads whether it has.
            Op::Input(_) | Op::Observation { .. } => Some(frames.clone()),
            Op::Constant(ref bits) => {
                Some(source.floats(&Vec::from_iter(bits.iter().map(|&bits| f32::from_bits(bits)))))
            }
            Op::Slice(start) => Some(x[0].0.plus(start)),
            Op::Detach => Some(x[0].0.clone()),
            Op::LstmCell => Some(x[0].0.plus(node.width())),
            Op::Layer(layer) => layers.print(source, layer, &x, (&y, node.shape)),
            _ => {
                match node.op {
                    Op::Numbers => numbers(source, policy, input, frames, &y),
                    Op::Pixels(image) => pixels(source, policy, input, frames, image, &y),
                    Op::Unary(_) | Op::Binary(_) | Op::Select => {
                        elementwise::print(source, node, &x, &y)
                    }
                    _ => places::print(source, node, &x, &y),
                }
                None
            }
        };
        values.insert(id, elsewhere.unwrap_or(y));
    }
    for (id, to) in results {
        source.each(network.nodes[id].width(), format_args!("{to}[i] = {};", values[&id].at("i")));
    }
    scratch.length
}

/// Those that the policy sees, normalised, each where it is among all of a frame stack's.
fn numbers(source: &mut Source, policy: &Policy, input: &Input, frames: &Pointer, y: &Pointer) {
    let Model { network, spec, .. } = &*policy.model;
    let each = spec.observation.numbers();
    let frozen =
        policy.normalizer.as_ref().and_then(|normalizer| normalizer.freeze(spec.observation, 1));
    let tables = frozen
        .map(|frozen| [frozen.mean, frozen.scale, frozen.clip].map(|table| source.floats(&table)));
    let parts = input.entries.iter().map(|placed| (placed.numbers.clone(), placed.start));
    let whole = input.entries.is_empty().then_some((0..each, 0));
    for (span, start) in parts.chain(whole).filter(|(span, _)| !span.is_empty()) {
        let mut value = frames.plus(start).at(format_args!("f * {} + i", input.width));
        if let Some(tables) = &tables {
            let [mean, scale, clip] = tables.each_ref().map(|table| table.plus(span.start).at("i"));
            value = format!("$_clamp(({value} - {mean}) * {scale}, -{clip}, {clip})");
        }
        source.loops(&[("f", network.frame_stack.frames), ("i", span.len())], |source| {
            source.line(format_args!(
                "{} = {value};",
                y.plus(span.start).at(format_args!("f * {each} + i"))
            ))
        });
    }
}

/// One image, standardised, with its frames as channels.
fn pixels(
    source: &mut Source,
    policy: &Policy,
    input: &Input,
    frames: &Pointer,
    index: usize,
    y: &Pointer,
) {
    let (frame_stack, PixelScale { channels: each, clip }) =
        (&policy.model.network.frame_stack, policy.pixel_scale(index));
    let image @ Image { frames: stacked, height, width, channels, channels_first, .. } =
        frame_stack.images[index];
    let (means, scales): (Vec<f32>, Vec<f32>) = each.into_iter().unzip();
    let ([mean, scale], clip) =
        ([means, scales].map(|table| source.floats(&table).at("c")), literal(clip));
    let (area, all) = (height * width, frame_stack.image_shape(index)[0]);
    let within =
        if channels_first { format!("c * {area} + p") } else { format!("p * {channels} + c") };
    let pixel = format!("f * {} + g * {} + {within}", input.width, channels * area);
    let pixel = frames.plus(input.start_of(image).unwrap_or(0)).at(pixel);
    let to = y.at(format_args!("p * {all} + (f * {stacked} + g) * {channels} + c"));
    source.loops(&[("f", frame_stack.frames), ("g", stacked)], |source| {
        source.loops(&[("p", area), ("c", channels)], |source| {
            source.line(format_args!(
                "{to} = $_clamp(({pixel} - {mean}) * {scale}, -{clip}, {clip});"
            ))
        })
    });
}
