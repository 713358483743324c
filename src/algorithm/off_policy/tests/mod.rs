//! One update of each algorithm, held to its textbook losses: by finite differences here, and by
//! PyTorch's autograd in `autograd.rs`.

#[cfg(feature = "torch")]
mod autograd;
mod costs;
mod returns;

use rand::RngExt;
use rand_distr::StandardNormal;

use super::method::{exploration_rates, method};
use super::scales::Scales;
use super::updater::Updater;
use super::*;
use crate::config::PolicyQ;
use crate::env::{ActionSpace, ObservationSpace, Observations, Spec};
use crate::math::random::{Purpose, Stream, stream};
use crate::nn::graph::Network;
use crate::nn::reference::widened;
use crate::nn::tests::placements;
use crate::nn::{Adam, Placement};
use crate::replay::Minibatch;

const ALPHA: f64 = 0.3;
const TAU: f64 = 0.25;
const ACTION_SCALE: f64 = 1.5;
const LR: f32 = 0.01;
/// Some targets lie past each end of the support.
const SCALES: Scales = Scales { reward_factor: 1.0, leeway: 0.0, support: (-2.5, 2.0) };
/// Numbers in an observation and in a continuous action, and discrete actions.
const NUMBERS: usize = 3;
const SIZE: usize = 2;
const CHOICES: usize = 3;

/// Each list has any entry for the policy, and then one for each critic.
struct Weights {
    learnt: Vec<Vec<f64>>,
    targets: Vec<Vec<f64>>,
}

/// An update that has been made.
struct Case {
    config: Config,
    policy: Network,
    /// One of the two.
    critic: Network,
    batch: Minibatch,
    /// The normal numbers that it drew for the next actions and for the present ones, by row.
    noise: [Vec<[f64; SIZE]>; 2],
    before: Weights,
    after: Weights,
    gradients: Vec<Vec<f64>>,
    errors: Vec<f32>,
    report: Vec<(&'static str, f64)>,
    temperature: f32,
}

/// What `read` gives for the policy's network and for each half of the critics', with this ending to their names.
fn each_network(
    updater: &mut Updater,
    ending: &str,
    read: impl Fn(&mut Updater, usize) -> Vec<f32>,
) -> Vec<Vec<f64>> {
    let mut all = vec![];
    for (name, parts) in [("policy", 1), ("critics", 2)] {
        if let Some(index) =
            updater.networks.0.iter().position(|named| named.name == format!("{name}{ending}"))
        {
            let values = read(updater, index);
            all.extend(values.chunks(values.len() / parts).map(widened));
        }
    }
    all
}

fn weights(updater: &mut Updater) -> Weights {
    let [learnt, targets] = ["", "_target"].map(|ending| {
        each_network(updater, ending, |updater, index| updater.executor.weights(index).unwrap())
    });
    Weights { learnt, targets }
}

/// An MLP with tanh, written out: its heads, side by side.
fn forward(network: &Network, weights: &[f64], input: &[f64]) -> Vec<f64> {
    let (mut x, mut heads) = (input.to_vec(), vec![]);
    for pair in network.tensors.chunks(2) {
        let [weight, bias] = [0, 1].map(|index| &weights[pair[index].range.clone()]);
        let linear = (0..bias.len()).map(|j| {
            bias[j] + (0..x.len()).map(|i| x[i] * weight[i * bias.len() + j]).sum::<f64>()
        });
        if pair[0].name.contains(".hidden") {
            x = linear.map(f64::tanh).collect();
        } else if pair[0].name.contains(".norm") {
            let mean = x.iter().sum::<f64>() / x.len() as f64;
            let deviation =
                (x.iter().map(|x| (x - mean).powi(2)).sum::<f64>() / x.len() as f64 + 1e-5).sqrt();
            x = (0..x.len()).map(|i| weight[i] * (x[i] - mean) / deviation + bias[i]).collect();
        } else {
            heads.extend(linear);
        }
    }
    heads
}

fn made_up_batch(rows: usize, discrete: bool, random: &mut Stream) -> Minibatch {
    let mut numbers = |count: usize, range: std::ops::Range<f32>| -> Vec<f32> {
        (0..count).map(|_| random.random_range(range.clone())).collect()
    };
    let mut batch = Minibatch::new(ObservationSpace::Vector(NUMBERS));
    batch.actions = match discrete {
        true => numbers(rows, 0.0..CHOICES as f32).into_iter().map(f32::floor).collect(),
        false => numbers(rows * SIZE, -1.0..1.0),
    };
    let forbidden = |at: usize| at % CHOICES == at / CHOICES % (CHOICES + 1);
    (batch.steps, batch.weights, batch.rewards) =
        (vec![0; rows], numbers(rows, 0.2..1.0), numbers(rows, -2.0..2.0));
    [batch.observations, batch.next_observations] =
        [(); 2].map(|()| Observations::Floats(numbers(rows * NUMBERS, -2.0..2.0)));
    batch.discounts = (0..rows).map(|row| [0.9, 0.81, 0.0][row % 3]).collect();
    batch.next_masks = (0..rows * CHOICES).map(|at| !forbidden(at)).filter(|_| discrete).collect();
    batch
}

impl Case {
    fn new(algorithm: &str, keys: &str, atoms: usize, rows: usize, placement: Placement) -> Self {
        let (discrete, mut random) = (algorithm == "dqn", stream(5, 0, Purpose::Shuffle));
        let critic = if discrete {
            String::new()
        } else {
            format!(
                "critic: {{hidden: [5, 4], layer_norm: true, action_scale: 1.5, atoms: {atoms}}}"
            )
        };
        let config = Config::from_yaml(&format!(
            "{{algorithm: {algorithm}, {algorithm}: {{batch: {rows}, {keys}}}, replay: {{n_step: 1}}, \
              model: {{hidden: [6], activation: tanh, layer_norm: false, {critic}}}}}"
        ))
        .unwrap();
        let action = if discrete {
            ActionSpace::Discrete(CHOICES)
        } else {
            ActionSpace::symmetric(SIZE, 1.0)
        };
        let spec = Spec::new(ObservationSpace::Vector(NUMBERS), action, discrete);
        let model = (method(&config).model)(&config, &spec);

        // No two networks are alike, and none is near zero.
        let mut updater =
            Updater::new(&config, &model, Placement { is_sharded: true, ..placement }).unwrap();
        let temperature = updater.networks.0.iter().position(|named| named.name == "temperature");
        for index in (0..updater.networks.0.len()).filter(|&index| Some(index) != temperature) {
            let weights = (0..updater.networks.0[index].network.parameters())
                .map(|_| random.random_range(-0.8..0.8));
            updater.executor.set_weights(index, &Vec::from_iter(weights)).unwrap();
        }

        let before = weights(&mut updater);
        updater.batch = made_up_batch(rows, discrete, &mut random);
        // SAC draws for the present action and then for the next, and TD3 only for the next.
        let (mut same, draws) = (random.clone(), if algorithm == "sac" { 2 } else { 1 });
        let drawn = Vec::from_iter(
            (0..rows * draws)
                .map(|_| [(); SIZE].map(|()| f64::from(same.sample::<f32, _>(StandardNormal)))),
        );
        let noise =
            [draws - 1, 0].map(|draw| drawn[draw..].iter().step_by(draws).copied().collect());
        updater.upload(SCALES, &mut random).unwrap();
        updater.update(2, &Adam { lr: LR, epsilon: 1e-8, max_grad_norm: None }).unwrap();
        let mut report = vec![];
        let errors = updater
            .take_results(|name, sum, count| report.push((name, sum / count as f64)))
            .unwrap()
            .to_vec();

        // After one step, Adam's first moment is a tenth of the gradient.
        let gradients = each_network(&mut updater, "", |updater, index| {
            updater
                .executor
                .optimiser(index)
                .unwrap()
                .first_moments
                .iter()
                .map(|m| 10.0 * m)
                .collect()
        });
        let temperature =
            temperature.map_or(f32::NAN, |index| updater.executor.weights(index).unwrap()[0].exp());
        let (mut critic, policy, after) =
            (critics::network(&config, &spec), model.network, weights(&mut updater));
        critic.tensors.truncate(critic.tensors.len() / 2);
        Self {
            config,
            policy,
            critic,
            batch: updater.batch,
            noise,
            before,
            after,
            gradients,
            errors,
            report,
            temperature,
        }
    }

    /// On each backend, with batches of one shard, and of two uneven ones with several tiles each.
    fn all(algorithm: &str, keys: &str, atoms: usize) -> impl Iterator<Item = Self> {
        let sizes = [7, 37, if atoms == 1 { 3001 } else { 301 }];
        let of_each_size = move |at| sizes.map(|rows| Self::new(algorithm, keys, atoms, rows, at));
        placements().into_iter().flat_map(of_each_size)
    }

    fn observations(&self, row: usize) -> [Vec<f64>; 2] {
        let Minibatch { observations, next_observations, .. } = &self.batch;
        [observations, next_observations]
            .map(|all| widened(&all.floats()[row * NUMBERS..][..NUMBERS]))
    }

    fn outputs(&self, weights: &[f64], observation: &[f64]) -> Vec<f64> {
        forward(&self.policy, weights, observation)
    }

    /// Each value that a critic thinks possible, with its probability.
    fn returns(&self, weights: &[f64], observation: &[f64], action: &[f64]) -> Vec<(f64, f64)> {
        let scaled: Vec<f64> = action.iter().map(|x| ACTION_SCALE * x).collect();
        let head = forward(&self.critic, weights, &[observation, &scaled].concat());
        if let [mean] = head[..] {
            return vec![(mean, 1.0)];
        }
        let (first, last) = (f64::from(SCALES.support.0), f64::from(SCALES.support.1));
        let total: f64 = head.iter().map(|logit| logit.exp()).sum();
        let atom = |index: usize| first + (last - first) * index as f64 / (head.len() - 1) as f64;
        (0..head.len()).map(|index| (atom(index), head[index].exp() / total)).collect()
    }

    fn q(&self, weights: &[f64], observation: &[f64], action: &[f64]) -> f64 {
        expectation(&self.returns(weights, observation, action))
    }

    fn least_q(&self, critics: &[Vec<f64>], observation: &[f64], action: &[f64]) -> f64 {
        self.q(&critics[0], observation, action).min(self.q(&critics[1], observation, action))
    }

    fn mean(&self, of_row: impl Fn(usize) -> f64) -> f64 {
        (0..self.batch.len()).map(of_row).sum::<f64>() / self.batch.len() as f64
    }

    fn targets(&self, value: impl Fn(usize) -> f64) -> Vec<f64> {
        let target = |row: usize| {
            f64::from(self.batch.rewards[row]) + f64::from(self.batch.discounts[row]) * value(row)
        };
        (0..self.batch.len()).map(target).collect()
    }

    #[track_caller]
    fn assert_reports(&self, name: &str, expected: f64) {
        assert_close(
            &[self.report.iter().find(|(known, _)| *known == name).unwrap().1],
            &[expected],
        );
    }

    #[track_caller]
    fn assert_descends(&self, network: usize, loss: impl Fn(&[f64]) -> f64) {
        let at = |index: usize, nudge: f64| {
            let mut weights = self.before.learnt[network].clone();
            weights[index] += nudge;
            loss(&weights)
        };
        let differences = (0..self.gradients[network].len())
            .map(|index| (at(index, 1e-6) - at(index, -1e-6)) / 2e-6);
        assert_close(&self.gradients[network], &differences.collect::<Vec<_>>());
    }

    #[track_caller]
    fn assert_critics_learn(&self, targets: &[f64]) {
        let returns = |weights: &[f64], row: usize| {
            let action = [0, 1].map(|column| self.batch.actions[row * SIZE + column].into());
            self.returns(weights, &self.observations(row)[0], &action)
        };
        let error =
            |weights: &[f64], row: usize| expectation(&returns(weights, row)) - targets[row];
        let loss = |weights: &[f64]| {
            self.mean(|row| f64::from(self.batch.weights[row]) * error(weights, row).powi(2) / 2.0)
        };
        let cross_entropy = |weights: &[f64], row: usize| {
            let atoms = returns(weights, row);
            let target = targets[row].clamp(atoms[0].0, atoms[atoms.len() - 1].0);
            let deviation = 0.75 * (atoms[1].0 - atoms[0].0);
            let density = |atom: f64| (-((atom - target) / deviation).powi(2) / 2.0).exp();
            let total: f64 = atoms.iter().map(|&(atom, _)| density(atom)).sum();
            let terms = atoms.iter().map(|&(atom, p)| -density(atom) / total * p.ln());
            f64::from(self.batch.weights[row]) * terms.sum::<f64>()
        };
        for critic in [1, 2] {
            match self.config.model.critic.atoms {
                1 => self.assert_descends(critic, loss),
                _ => self.assert_descends(critic, |weights| {
                    self.mean(|row| cross_entropy(weights, row))
                }),
            }
        }
        let [_, a, b] = &self.before.learnt[..] else { panic!("it has two critics") };
        self.assert_reports("q_loss", (loss(a) + loss(b)) / 2.0);
        let errors =
            (0..targets.len()).map(|row| (error(a, row).abs() + error(b, row).abs()) / 2.0);
        assert_close(&widened(&self.errors), &errors.collect::<Vec<_>>());
    }

    /// Each has moved this share of the way to its network's new weights.
    #[track_caller]
    fn assert_targets_follow(&self, share: f64) {
        let leaders = self.after.learnt.iter().rev();
        for ((before, after), leader) in
            self.before.targets.iter().zip(&self.after.targets).rev().zip(leaders)
        {
            let blended = before.iter().zip(leader).map(|(old, new)| old + share * (new - old));
            assert_close(after, &blended.collect::<Vec<_>>());
        }
    }
}

#[track_caller]
fn assert_close(found: &[f64], expected: &[f64]) {
    let largest = expected.iter().fold(0.0, |most: f64, x| most.max(x.abs()));
    assert!(largest > 1e-3 && found.len() == expected.len());
    for (index, (found, expected)) in found.iter().zip(expected).enumerate() {
        assert!((found - expected).abs() < 2e-4 * largest, "{index}: {found}, not {expected}");
    }
}

fn expectation(outcomes: &[(f64, f64)]) -> f64 {
    outcomes.iter().map(|(value, probability)| value * probability).sum()
}

/// Atoms go through a narrow head, a matrix with padding, or one without.
const ATOMS: [usize; 3] = [20, 35, 48];

fn sac_cases(atoms: usize) -> impl Iterator<Item = Case> {
    let keys = match atoms {
        1 | 20 => "alpha: 0.3, tau: 0.25, target_entropy: -2, policy_q: min",
        _ => "alpha: 0.3, tau: 0.25, target_entropy: -2",
    };
    Case::all("sac", keys, atoms)
}

fn td3_cases(atoms: usize) -> impl Iterator<Item = Case> {
    Case::all("td3", "tau: 0.25, target_noise: 0.5, noise_clip: 0.6", atoms)
}

fn dqn_cases() -> impl Iterator<Item = Case> {
    let variants =
        ["target_every: 2", "target_every: 3, double: false", "target_every: 3, dueling: false"];
    variants.into_iter().flat_map(|keys| Case::all("dqn", keys, 1))
}

#[test]
fn sac_goes_down_its_losses() {
    for case in sac_cases(1).chain(ATOMS.into_iter().flat_map(sac_cases)) {
        // An action, and the logarithm of its density.
        let draw = |weights: &[f64], observation: &[f64], noise: [f64; SIZE]| {
            let (outputs, mut density) = (case.outputs(weights, observation), 1.0);
            let action = [0, 1].map(|at| {
                let deviation = 2.0 / (1.0 + (-outputs[SIZE + at]).exp());
                let action = (outputs[at] + deviation * noise[at]).tanh();
                let normal = (-noise[at].powi(2) / 2.0).exp() / std::f64::consts::TAU.sqrt();
                density *= normal / deviation / (1.0 - action * action);
                action
            });
            (action, density.ln())
        };
        let policy = &case.before.learnt[0];
        case.assert_critics_learn(&case.targets(|row| {
            let [_, next] = case.observations(row);
            let (action, log_prob) = draw(policy, &next, case.noise[0][row]);
            case.least_q(&case.before.targets, &next, &action) - ALPHA * log_prob
        }));
        let loss = |weights: &[f64]| {
            case.mean(|row| {
                let [observation, _] = case.observations(row);
                let (action, log_prob) = draw(weights, &observation, case.noise[1][row]);
                let q = match case.config.sac.policy_q {
                    PolicyQ::First => case.q(&case.after.learnt[1], &observation, &action),
                    PolicyQ::Min => case.least_q(&case.after.learnt[1..], &observation, &action),
                };
                ALPHA * log_prob - q
            })
        };
        case.assert_descends(0, loss);
        case.assert_reports("policy_loss", loss(policy));
        case.assert_targets_follow(TAU);

        let entropy =
            -case.mean(|row| draw(policy, &case.observations(row)[0], case.noise[1][row]).1);
        case.assert_reports("entropy", entropy);
        assert!(entropy > -2.0 * SIZE as f64);
        assert_close(&[(f64::from(case.temperature) / ALPHA).ln()], &[-f64::from(LR)]);
    }
}

#[test]
fn td3_goes_down_its_losses() {
    for case in td3_cases(1).chain(td3_cases(ATOMS[0])) {
        case.assert_critics_learn(&case.targets(|row| {
            let [_, next] = case.observations(row);
            let means = case.outputs(&case.before.targets[0], &next);
            let noisy =
                |at: usize| means[at].tanh() + (0.5 * case.noise[0][row][at]).clamp(-0.6, 0.6);
            let action = [0, 1].map(|at| noisy(at).clamp(-1.0, 1.0));
            case.least_q(&case.before.targets[1..], &next, &action)
        }));
        case.assert_descends(0, |weights| {
            case.mean(|row| {
                let [observation, _] = case.observations(row);
                let action: Vec<f64> =
                    case.outputs(weights, &observation).iter().map(|z| z.tanh()).collect();
                -case.q(&case.after.learnt[1], &observation, &action)
            })
        });
        case.assert_targets_follow(TAU);
    }
}

#[test]
fn dqn_goes_down_its_loss() {
    for case in dqn_cases() {
        let values = |weights: &[f64], observation: &[f64]| -> Vec<f64> {
            let outputs = case.outputs(weights, observation);
            let (advantages, value) = outputs.split_at(CHOICES);
            let shift = value
                .first()
                .map_or(0.0, |value| value - advantages.iter().sum::<f64>() / CHOICES as f64);
            advantages.iter().map(|advantage| advantage + shift).collect()
        };
        let (online, target) = (&case.before.learnt[0], &case.before.targets[0]);
        let targets = case.targets(|row| {
            let [_, next] = case.observations(row);
            let ranking = values(if case.config.dqn.double { online } else { target }, &next);
            let allowed =
                (0..CHOICES).filter(|action| case.batch.next_masks[row * CHOICES + action]);
            values(target, &next)
                [allowed.max_by(|&a, &b| ranking[a].total_cmp(&ranking[b])).unwrap()]
        });
        let error = |weights: &[f64], row: usize| {
            (values(weights, &case.observations(row)[0])[case.batch.actions[row] as usize]
                - targets[row])
                .abs()
        };
        let loss = |weights: &[f64]| {
            case.mean(|row| f64::from(case.batch.weights[row]) * error(weights, row).powi(2) / 2.0)
        };
        case.assert_descends(0, loss);
        case.assert_reports("q_loss", loss(online));
        assert_close(
            &widened(&case.errors),
            &(0..targets.len()).map(|row| error(online, row)).collect::<Vec<_>>(),
        );
        case.assert_targets_follow(if case.config.dqn.target_every == 2 { 1.0 } else { 0.0 });
    }
}

#[test]
fn exploration_is_annealed_or_on_a_ladder_over_all_environments() {
    let of = |text: &str, step, first| {
        let config =
            Config::from_yaml(&format!("{{steps: 6000, workers: {{count: 3, envs: 1}}, {text}}}"));
        exploration_rates(&config.unwrap(), step, first).collect::<Vec<_>>()
    };
    assert_close(
        &of("algorithm: dqn, dqn: {exploration: ladder}", 0, 0),
        &[0.4, 0.016_190_9, 0.000_655_36],
    );
    assert_close(&of("algorithm: td3, td3: {exploration: ladder}", 0, 1), &[0.1, 0.025]);
    let annealed =
        [0, 300, 600, 5000].map(|step| of("algorithm: dqn, dqn: {epsilon: 0.2}", step, 2)[0]);
    assert_close(&annealed, &[1.0, 0.6, 0.2, 0.2]);
}
