//! The operations without weights that move numbers between places, or combine them.

use super::source::{Pointer, Source, literal};
use crate::nn::graph::op::{Node, Op, Shape};
use crate::nn::graph::places::{Picks, Reduction, Transposed, Window, places};

pub(super) fn print(
    source: &mut Source,
    node @ &Node { shape, .. }: &Node,
    inputs: &[(&Pointer, Shape)],
    y: &Pointer,
) {
    let ((x, input), channels) = (inputs[0], shape[0]);
    match node.op {
        Op::Concat => {
            let mut first = 0;
            for &(x, [own, ..]) in inputs {
                let (to, from) = (
                    y.plus(first).at(format_args!("p * {channels} + i")),
                    x.at(format_args!("p * {own} + i")),
                );
                source.loops(&[("p", places(shape)), ("i", own)], |source| {
                    source.line(format_args!("{to} = {from};"))
                });
                first += own;
            }
        }
        Op::Take(Picks::Listed(ref indices)) => {
            let from = x.at(source.indices(indices).at("i"));
            source.each(node.width(), format_args!("{} = {from};", y.at("i")));
        }
        Op::Take(ref picks) => {
            strided(source, picks, |each, picked| format!("{} = {};", y.at(each), x.at(picked)))
        }
        Op::Reduce(reduction, ref sides) => {
            source.each(node.width(), format_args!("{} = {};", y.at("i"), neutral(reduction)));
            strided(source, &Picks::of_reduction(sides), |each, picked| {
                reduce(reduction, &y.at(picked), &x.at(each))
            });
        }
        Op::Pool(reduction, window) => {
            source.each(node.width(), format_args!("{} = {};", y.at("i"), neutral(reduction)));
            let [to, from] = [(y, "p"), (x, "q")]
                .map(|(array, place)| array.at(format_args!("{place} * {channels} + i")));
            taps(source, window, input, shape, |source| {
                source.each(channels, reduce(reduction, &to, &from))
            });
        }
        Op::Softmax => source.loops(&[("p", places(shape))], |source| {
            let [to, from] = [y, x].map(|array| array.at(format_args!("p * {channels} + i")));
            source.line(format_args!("float largest = {}, total = 0.0f;", literal(f32::MIN)));
            source.each(channels, reduce(Reduction::Max, "largest", &from));
            source.each(channels, format_args!("total += {to} = expf({from} - largest);"));
            source.each(channels, format_args!("{to} /= total < 1.0f ? 1.0f : total;"));
        }),
        Op::Product { count, transposed } => {
            let rows = places(shape) / count;
            let (depth, a) = match transposed {
                Transposed::First => (
                    places(input) / count,
                    format!("(m * {} + k) * {rows} + r", places(input) / count),
                ),
                _ => (input[0], format!("(m * {rows} + r) * {} + k", input[0])),
            };
            let b = match transposed {
                Transposed::Second => format!("(m * {channels} + i) * {depth} + k"),
                _ => format!("(m * {depth} + k) * {channels} + i"),
            };
            let sum = format!(
                "{} += {} * {};",
                y.at(format_args!("(m * {rows} + r) * {channels} + i")),
                x.at(a),
                inputs[1].0.at(b)
            );
            source.each(node.width(), format_args!("{} = 0.0f;", y.at("i")));
            source.loops(&[("m", count), ("r", rows)], |source| {
                source.loops(&[("k", depth)], |source| source.each(channels, sum))
            });
        }
        _ => unreachable!("a checkpoint has no other operation"),
    }
}

fn neutral(reduction: Reduction) -> &'static str {
    if reduction == Reduction::Sum { "0.0f" } else { "-INFINITY" }
}

fn reduce(reduction: Reduction, to: &str, from: &str) -> String {
    match reduction {
        Reduction::Sum => format!("{to} += {from};"),
        Reduction::Max => format!("{to} = {from} > {to} ? {from} : {to};"),
    }
}

/// Has the `statement` of each of a view's numbers, from its own index and the one that it picks.
fn strided(source: &mut Source, picks: &Picks, statement: impl Fn(&str, &str) -> String) {
    let Picks::Strided { start, sides } = picks else { unreachable!("it is a view") };
    let names = Vec::from_iter((0..sides.len()).map(|side| format!("i{side}")));
    let (mut each, mut picked) = ("0".to_owned(), start.to_string());
    for (name, (length, step)) in names.iter().zip(sides) {
        each = if each == "0" { name.clone() } else { format!("({each}) * {length} + {name}") };
        picked += &format!(" + {name} * {step}");
    }
    let counters =
        Vec::from_iter(names.iter().zip(sides).map(|(name, side)| (name.as_str(), side.0)));
    source.loops(&counters, |source| source.line(statement(&each, &picked)));
}

/// Has what is `inside` for each place `p` of the output, and each tap `t` of its window that lies on the
/// place `q` of the input.
pub(super) fn taps(
    source: &mut Source,
    window: Window,
    input: Shape,
    output: Shape,
    inside: impl FnOnce(&mut Source),
) {
    let (Window { kernel, stride, padding }, [_, height, width]) = (window, input);
    source.loops(&[("p", places(output)), ("t", kernel[0] * kernel[1])], |source| {
        for (axis, (name, part)) in [("row", "/"), ("column", "%")].into_iter().enumerate() {
            let (columns, across, step, pad) = (output[2], kernel[1], stride[axis], padding[axis]);
            source.line(format_args!(
                "const long {name} = p {part} {columns} * {step} + t {part} {across} - {pad};"
            ));
        }
        source.line(format_args!("const long q = row * {width} + column;"));
        if padding != [0; 2] {
            source.line(format_args!(
                "if (row < 0 || row >= {height} || column < 0 || column >= {width}) continue;"
            ));
        }
        inside(source);
    });
}
