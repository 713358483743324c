//! Reverse-mode differentiation: one rule for each operation, which adds operations to the graph.

use std::f32::consts::{FRAC_2_SQRT_PI, FRAC_PI_2};

use super::builder::Value;
use super::op::{Binary, Id, LayerKind, Node, Op, Unary};
use super::places::{Picks, Reduction, Transposed, places};

/// A layer whose weights get a gradient, which a backend works out from these nodes.
#[derive(Clone, Copy, Debug)]
pub(crate) struct LayerGradient {
    pub layer: Id,
    /// The gradient at its output.
    pub at_output: Id,
    /// The gradient at its input, unless it has no input.
    pub at_input: Option<Id>,
}

/// The gradient of the mean of `loss` over the rows, for the weights of `networks`. The last layer
/// comes first.
pub(super) fn differentiate(loss: Value, networks: &[usize]) -> Vec<LayerGradient> {
    assert_eq!(loss.width(), 1, "a loss is one number for each sample");
    let (graph, nodes) = (loss.graph, loss.graph.nodes.borrow()[..=loss.id].to_vec());
    let learns = |node: &Node| node.layer().is_some_and(|layer| networks.contains(&layer.network));
    let mut varies = vec![];
    for node in &nodes {
        let through_input = differentiable(node).any(|(_, input)| varies[input]);
        varies.push(through_input || learns(node));
    }

    let mut gradients: Vec<Option<Value>> = vec![None; nodes.len()];
    gradients[loss.id] = Some(graph.push(Op::RowShare, &[], [1; 3]));
    let (mut slices, mut layers) = (vec![vec![]; nodes.len()], vec![]);
    for (id, node) in nodes.iter().enumerate().rev() {
        let is_inner = graph.inner.borrow().contains(&id);
        graph.adding(is_inner, || {
            let y = Value { graph, id };
            let terms =
                side_by_side(y, std::mem::take(&mut slices[id])).into_iter().chain(gradients[id]);
            let Some(dy) = terms.reduce(|sum, term| sum + term) else { return };
            if let Op::Slice(start) = node.op {
                slices[node.inputs[0]].push((start, dy));
                return;
            }
            let x: Vec<Value> = node.inputs.iter().map(|&id| Value { graph, id }).collect();
            if learns(node) {
                let at_input = (!x.is_empty()).then(|| rule(&node.op, &x, 0, y, dy).id);
                layers.push(LayerGradient { layer: id, at_output: dy.id, at_input });
            }
            for (index, input) in differentiable(node).filter(|&(_, input)| varies[input]) {
                let mut dx = rule(&node.op, &x, index, y, dy);
                if x[index].width() == 1 {
                    dx = dx.flatten().sum();
                }
                gradients[input] = Some(gradients[input].map_or(dx, |earlier| earlier + dx));
            }
        });
    }
    layers
}

/// The rule for slices of `whole`, given where each starts and its gradient. Those that do not
/// overlap make one term, since a term for each would take time with the square of their number.
fn side_by_side<'g>(whole: Value<'g>, mut slices: Vec<(usize, Value<'g>)>) -> Vec<Value<'g>> {
    let (zeros, mut terms) = (|count| whole.graph.constant(0.0).repeat(count), vec![]);
    slices.sort_by_key(|&(start, _)| start);
    while !slices.is_empty() {
        let (mut parts, mut end) = (vec![], 0);
        slices.retain(|&(start, dy)| {
            let overlaps = start < end;
            if !overlaps {
                parts.extend([zeros(start - end), dy]);
                end = start + dy.width();
            }
            overlaps
        });
        parts.push(zeros(whole.width() - end));
        terms.push(Value::concat(&parts));
    }
    terms
}

/// The inputs that a gradient reaches, each after its index.
fn differentiable(node: &Node) -> impl Iterator<Item = (usize, Id)> {
    let reaches = move |&(index, _): &(usize, Id)| match node.op {
        Op::Detach | Op::ArgMax | Op::Sort | Op::LstmCell | Op::Observation { .. } => false,
        Op::Binary(Binary::Greater | Binary::Equal) => false,
        Op::Unary(Unary::Floor | Unary::Round) => false,
        Op::Select => index > 0,
        _ if node.is_layer(LayerKind::Embedding) => false,
        _ => index == 0 || !node.is_layer(LayerKind::Lstm),
    };
    node.inputs.iter().copied().enumerate().filter(reaches)
}

/// The gradient at `x[index]`, given `dy` at `y = op(x)`. A broadcast input's is yet to be summed.
fn rule<'g>(op: &Op, x: &[Value<'g>], index: usize, y: Value<'g>, dy: Value<'g>) -> Value<'g> {
    let graph = y.graph;
    // All of it goes to the second of two operands where that was chosen, and else to the first.
    let chosen = |second: Value<'g>, is_second: bool| match is_second {
        true => second.select(dy, 0.0),
        false => second.select(0.0, dy),
    };
    // Gives each number that was reduced the result that it went into.
    let spread = |reduced: Value<'g>, sides: &[(usize, bool)]| {
        reduced.take(Picks::of_reduction(sides), x[0].shape())
    };
    match (op, index) {
        (Op::Layer(_), _) => graph.push(Op::InputGradient(y.id), &[dy], x[0].shape()),
        (Op::Unary(unary), _) => match unary {
            Unary::Activation(kind) => {
                graph.push(Op::ActivationGradient(*kind), &[dy, y], y.shape())
            }
            Unary::Neg => -dy,
            Unary::Abs => dy * (x[0].greater(0.0) - graph.constant(0.0).greater(x[0])),
            Unary::Exp => dy * y,
            Unary::Ln => dy / x[0],
            Unary::Sigmoid => dy * y * (1.0 - y),
            Unary::LogSigmoid => dy * (-x[0]).unary(Unary::Sigmoid),
            Unary::Sqrt => 0.5 * dy / y,
            Unary::Sin => dy * (x[0] + FRAC_PI_2).unary(Unary::Sin),
            Unary::Erf => dy * FRAC_2_SQRT_PI * (-x[0].square()).exp(),
            Unary::Floor | Unary::Round => unreachable!("they are flat"),
        },
        (Op::Binary(Binary::Add), _) | (Op::Binary(Binary::Sub), 0) => dy,
        (Op::Binary(Binary::Sub), _) => -dy,
        (Op::Binary(Binary::Mul), _) => dy * x[1 - index],
        (Op::Binary(Binary::Div), 0) => dy / x[1],
        (Op::Binary(Binary::Div), _) => -(dy / x[1] * y),
        (Op::Binary(Binary::Min), _) => chosen(x[0].greater(x[1]), index == 1),
        (Op::Binary(Binary::Max), _) => chosen(x[1].greater(x[0]), index == 1),
        (Op::Select, _) => chosen(x[0], index == 1),
        (Op::Concat, _) => {
            let (start, shape) =
                (x[..index].iter().map(|part| part.shape()[0]).sum(), x[index].shape());
            let sides = vec![(places(shape), y.shape()[0]), (shape[0], 1)];
            match places(shape) {
                1 => dy.slice(start..start + shape[0]),
                _ => dy.take(Picks::Strided { start, sides }, shape),
            }
        }
        (&Op::Repeat(times), _) => dy.sum_runs(times),
        (&Op::Sum(run), _) => dy.repeat(run),
        (&Op::LogSoftmax(run), _) => dy - y.exp() * dy.sum_runs(run).repeat(run),
        (Op::Take(picks), _) => graph.push(Op::TakeGradient(picks.clone()), &[dy], x[0].shape()),
        (Op::Reduce(Reduction::Sum, sides), _) => spread(dy, sides),
        (Op::Reduce(Reduction::Max, sides), _) => {
            // Those that tie share it.
            let is_largest = x[0].binary(Binary::Equal, spread(y, sides));
            is_largest * spread(dy / is_largest.sum_over(sides, y.shape()), sides)
        }
        (&Op::Pool(reduction, window), _) => {
            graph.push(Op::PoolGradient(reduction, window), &[dy, x[0], y], x[0].shape())
        }
        (Op::Softmax, _) => {
            let (count, shape) = (places(y.shape()), y.shape());
            let (sides, weighted) = ([(count, false), (shape[0], true)], y * dy);
            weighted - y * spread(weighted.sum_over(&sides, [count, 1, 1]), &sides)
        }
        (&Op::Product { count, transposed }, _) => {
            let (a, b, transposed) = match (transposed, index) {
                (Transposed::Neither, 0) => (dy, x[1], Transposed::Second),
                (Transposed::Neither, _) => (x[0], dy, Transposed::First),
                (Transposed::First, 0) => (x[1], dy, Transposed::Second),
                (Transposed::First, _) => (x[0], dy, Transposed::Neither),
                (Transposed::Second, 0) => (dy, x[1], Transposed::Neither),
                (Transposed::Second, _) => (dy, x[0], Transposed::First),
            };
            a.product(b, count, transposed, x[index].shape())
        }
        _ => unreachable!("no gradient passes through {op:?}"),
    }
}
