//! Each gradient rule by itself, and seeded random graphs of all of them.

use rand::RngExt;
use rand::seq::IndexedRandom;

use super::*;
use crate::config::Activation::{Elu, Gelu, LeakyRelu, Relu, Silu, Tanh};
use crate::env::ObservationSpace::Vector;
use crate::math::random::{Purpose, Stream, stream};
use crate::nn::graph::op::{Binary, Unary};

/// Of two values with one width.
pub(super) type Operation = for<'g> fn(Value<'g>, Value<'g>) -> Value<'g>;

pub(super) const OPERATIONS: [(&str, Operation); 39] = [
    ("tanh", |a, _| a.activation(Tanh)),
    ("relu", |a, _| a.activation(Relu)),
    ("leaky relu", |a, _| a.activation(LeakyRelu)),
    ("elu", |a, _| a.activation(Elu)),
    ("silu", |a, _| a.activation(Silu)),
    ("gelu", |a, _| a.activation(Gelu)),
    ("neg", |a, _| -a),
    ("abs", |a, _| a.abs()),
    ("exp", |a, _| a.min(2.0).exp()),
    ("ln", |a, _| (a.square() + 0.3).unary(Unary::Ln)),
    ("sigmoid", |a, _| a.unary(Unary::Sigmoid)),
    ("log sigmoid", |a, _| a.log_sigmoid()),
    ("sqrt", |a, _| (a.square() + 0.3).unary(Unary::Sqrt)),
    ("sin", |a, _| (3.0 * a).unary(Unary::Sin)),
    ("erf", |a, _| a.unary(Unary::Erf)),
    ("whole", |a, b| a * (b.unary(Unary::Floor) - (0.5 * b).unary(Unary::Round)).tanh()),
    ("add", |a, b| a + b),
    ("sub", |a, b| a - b),
    ("mul", |a, b| a * b.tanh()),
    ("div", |a, b| a / (b.square() + 0.5)),
    ("min", |a, b| a.min(b)),
    ("max", |a, b| a.max(b)),
    ("clamp", |a, _| a.clamp(-0.4, 0.6)),
    ("numbers", |a, _| 1.0 - a * a.graph.scalar(0) + 2.0 / (3.0 + a.abs())),
    ("broadcast", |a, b| a * b.column(0).tanh() - b.mean()),
    ("greater", |a, b| a.greater(b) * a + b.greater(0.1)),
    ("equal", |a, b| a.argmax().binary(Binary::Equal, b.argmax()) + a),
    ("select", |a, b| a.greater(0.2).select(a.square().min(3.0), b)),
    ("detach", |a, b| a.detach().tanh() * b + a),
    ("slice", |a, _| {
        a.slice(a.width() / 2..a.width()) * a.column(a.width() - 1).tanh() + a.column(0)
    }),
    ("concat", |a, b| Value::concat(&[a, a.graph.constants([0.5, -1.0]), b.column(0)])),
    ("repeat", |a, _| a.column(0).repeat(3) + a.slice(0..1)),
    ("sum", |a, _| Value::concat(&[a, a.tanh()]).sum_runs(2) * 0.5),
    ("log softmax", |a, b| Value::concat(&[a, b]).log_softmax(a.width()).slice(0..a.width()) * 0.5),
    ("gather", |a, b| a.gather(b.argmax())),
    ("sort", |a, b| a.sort().tanh() * b),
    ("linear", |a, _| a.linear("linear", 1 + a.width() * 7 % 40, 1.0)),
    ("norm", |a, b| Value::concat(&[a, b.graph.input(5, 3)]).layer_norm("norm")),
    ("parameter", |a, _| a * a.graph.parameter("parameter", a.width(), 0.7)),
];

#[test]
fn each_operation_has_the_right_value_and_gradient() {
    // Narrow operands are computed column by column, and wide ones as matrices. Whole vectors
    // of columns are transposed into one.
    for ((name, operation), width) in
        OPERATIONS.into_iter().flat_map(|entry| [(entry, 3), (entry, 35), (entry, 48)])
    {
        let trial = trial_of(frame_stack(Vector(4), 1), (19, false), 0, |graph| {
            let [a, b] = ["a", "b"].map(|name| {
                graph.observation(0).numbers().linear(name, width, (width as f32 / 4.0).sqrt())
            });
            operation(a, b)
        });
        assert_right(&trial, &mut executors(&trial), (name, width));
    }
}

fn random_graph<'g>(graph: &'g Graph, random: &mut Stream) -> Value<'g> {
    let x = graph.observation(0).numbers();
    let mut values = vec![x.linear("first", *[2, 5, 17, 34].choose(random).unwrap(), 1.0), x];
    for _ in 0..random.random_range(4..14) {
        let a = *values[values.len().saturating_sub(3)..].choose(random).unwrap();
        let alike = Vec::from_iter(
            values.iter().copied().filter(|b| b.width() == a.width() && b.id != a.id),
        );
        let b = alike
            .choose(random)
            .copied()
            .unwrap_or_else(|| values.choose(random).unwrap().linear("b", a.width(), 1.0));
        // Layers and activations are what the compiler fuses, so they come more often.
        let choices = match random.random_range(0..4) {
            0 => &OPERATIONS[..6],
            1 => &OPERATIONS[36..],
            _ => &OPERATIONS[..],
        };
        values.push(choices.choose(random).unwrap().1(a, b));
    }
    let other = *values.choose(random).unwrap();
    Value::concat(&[values[values.len() - 1], other.linear("head", 2, 1.0)])
}

#[test]
fn random_graphs_have_the_right_values_and_gradients() {
    for seed in 0..200 {
        let rows = [1, 5, 23, 150][seed as usize % 4];
        let build: &dyn for<'g> Fn(&'g Graph) -> Value<'g> =
            &|graph| random_graph(graph, &mut stream(seed, 0, Purpose::Shuffle));
        let trial = trial_of(frame_stack(Vector(6), 1), (rows, false), seed, build);
        assert_right(&trial, &mut executors(&trial), seed);
    }
}

#[test]
fn a_gradient_passes_through_a_network_that_does_not_learn_and_adds_up_over_calls() {
    for hidden in [0, 9] {
        let graph = Graph::new(frame_stack(Vector(3), 1));
        let mut x = Value::concat(&[graph.observation(0).numbers(), graph.input(1, 2)]);
        if hidden > 0 {
            x = x.linear("hidden", hidden, 1.0).activation(Relu).layer_norm("norm");
        }
        let network = Network::new(&graph, &[("y", x.linear("head", 2, 1.0))]);

        let graph = Graph::new(network.frame_stack.clone());
        let call =
            |index, x| graph.call(&network, index, &[graph.observation(0), x]).output("y").tanh();
        let y = call(1, call(0, call(1, graph.input(1, 2))));
        let goals =
            Goals { output: Some(y), loss: Some((y.square().sum(), vec![1])), ..Goals::default() };
        let trial = Trial::new(vec![network.clone(); 2], graph.program(goals), 21, 0);
        assert_right(&trial, &mut executors(&trial), hidden);
    }
}

#[test]
fn outputs_and_sums_gather_over_runs_until_they_are_taken() {
    let graph = Graph::new(frame_stack(Vector(1), 1));
    let y = graph.input(0, 1) * graph.parameter("factor", 1, 0.0);
    let program = graph.program(Goals { output: Some(y), sums: vec![y], ..Goals::default() });
    for placement in placements() {
        let mut executor = open(&[&Network::new(&graph, &[])], placement).unwrap();
        let (id, fields) = (executor.compile(&program).unwrap(), [Field::Floats(&[1.0, 2.0, 4.0])]);
        executor.set_weights(0, &[10.0]).and_then(|()| executor.upload(&fields, 0..1)).unwrap();
        executor.run(id, &Feed { rows: Rows::Range(1..3), ..Feed::new(&fields, 0) }).unwrap();
        executor
            .run(
                id,
                &Feed { rows: Rows::Chosen(&[2, 0]), is_resident: true, ..Feed::new(&fields, 0) },
            )
            .unwrap();
        assert_eq!(executor.take_output(id).unwrap(), [20.0, 40.0, 40.0, 10.0]);
        assert_eq!(executor.take_sums(id).unwrap(), [110.0]);
        assert!(
            executor.take_output(id).unwrap().is_empty()
                && executor.take_sums(id).unwrap() == [0.0]
        );
    }
}
