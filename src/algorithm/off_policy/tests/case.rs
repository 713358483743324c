//! One update on made-up weights and steps, and its networks written out in f64 to check it by.

use super::*;

pub(super) const ALPHA: f64 = 0.3;
pub(super) const TAU: f64 = 0.25;
pub(super) const ACTION_SCALE: f64 = 1.5;
pub(super) const LR: f32 = 0.01;
/// Some targets lie past each end of the support.
pub(super) const SCALES: Scales =
    Scales { reward_factor: 1.0, leeway: 0.0, support: (-2.5, 2.0), origin: 0.5, lr_share: 0.125 };
/// Numbers in an observation and in a continuous action, and discrete actions.
pub(super) const NUMBERS: usize = 3;
pub(super) const SIZE: usize = 2;
pub(super) const CHOICES: usize = 3;

/// Each list has any entry for the policy, and then one for each critic.
pub(super) struct Weights {
    pub learnt: Vec<Vec<f64>>,
    pub targets: Vec<Vec<f64>>,
}

/// An update that has been made.
pub(super) struct Case {
    pub config: Config,
    pub policy: Network,
    /// One of the two.
    pub critic: Network,
    pub batch: Minibatch,
    /// The normal numbers that it drew for the next actions and for the present ones, by row.
    pub noise: [Vec<[f64; SIZE]>; 2],
    pub before: Weights,
    pub after: Weights,
    pub gradients: Vec<Vec<f64>>,
    pub errors: Vec<f32>,
    pub report: Vec<(&'static str, f64)>,
    pub temperature: f32,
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

pub(super) fn made_up_batch(rows: usize, discrete: bool, random: &mut Stream) -> Minibatch {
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
    let is_taken = |at: usize| batch.actions[at / CHOICES] as usize == at % CHOICES;
    batch.masks =
        (0..rows * CHOICES).filter(|_| discrete).map(|at| at % 4 > 0 || is_taken(at)).collect();
    batch.next_masks = (0..rows * CHOICES).map(|at| !forbidden(at)).filter(|_| discrete).collect();
    batch
}

impl Case {
    pub fn new(
        algorithm: &str,
        keys: &str,
        atoms: usize,
        rows: usize,
        placement: Placement,
    ) -> Self {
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
        let model = (method(&config).model)(&config, &spec, &Default::default());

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
            (critics::network(&config, &model), model.network, weights(&mut updater));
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
    pub fn all(algorithm: &str, keys: &str, atoms: usize) -> impl Iterator<Item = Self> {
        let sizes = [7, 37, if atoms == 1 { 3001 } else { 301 }];
        let of_each_size = move |at| sizes.map(|rows| Self::new(algorithm, keys, atoms, rows, at));
        placements().into_iter().flat_map(of_each_size)
    }

    pub fn observations(&self, row: usize) -> [Vec<f64>; 2] {
        let Minibatch { observations, next_observations, .. } = &self.batch;
        [observations, next_observations]
            .map(|all| widened(&all.floats()[row * NUMBERS..][..NUMBERS]))
    }

    pub fn outputs(&self, weights: &[f64], observation: &[f64]) -> Vec<f64> {
        forward(&self.policy, weights, observation)
    }

    /// Each value that a critic thinks possible, with its probability.
    pub fn returns(&self, weights: &[f64], observation: &[f64], action: &[f64]) -> Vec<(f64, f64)> {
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

    pub fn q(&self, weights: &[f64], observation: &[f64], action: &[f64]) -> f64 {
        expectation(&self.returns(weights, observation, action))
    }

    pub fn least_q(&self, critics: &[Vec<f64>], observation: &[f64], action: &[f64]) -> f64 {
        self.q(&critics[0], observation, action).min(self.q(&critics[1], observation, action))
    }

    pub fn mean(&self, of_row: impl Fn(usize) -> f64) -> f64 {
        (0..self.batch.len()).map(of_row).sum::<f64>() / self.batch.len() as f64
    }

    pub fn targets(&self, value: impl Fn(usize) -> f64) -> Vec<f64> {
        let target = |row: usize| {
            f64::from(self.batch.rewards[row]) + f64::from(self.batch.discounts[row]) * value(row)
        };
        (0..self.batch.len()).map(target).collect()
    }

    #[track_caller]
    pub fn assert_reports(&self, name: &str, expected: f64) {
        assert_close(
            &[self.report.iter().find(|(known, _)| *known == name).unwrap().1],
            &[expected],
        );
    }

    #[track_caller]
    pub fn assert_descends(&self, network: usize, loss: impl Fn(&[f64]) -> f64) {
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
    pub fn assert_critics_learn(&self, targets: &[f64]) {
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
    pub fn assert_targets_follow(&self, share: f64) {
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
pub(super) fn assert_close(found: &[f64], expected: &[f64]) {
    let largest = expected.iter().fold(0.0, |most: f64, x| most.max(x.abs()));
    assert!(largest > 1e-3 && found.len() == expected.len());
    for (index, (found, expected)) in found.iter().zip(expected).enumerate() {
        assert!((found - expected).abs() < 2e-4 * largest, "{index}: {found}, not {expected}");
    }
}

fn expectation(outcomes: &[(f64, f64)]) -> f64 {
    outcomes.iter().map(|(value, probability)| value * probability).sum()
}
