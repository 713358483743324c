//! One update of each algorithm, held to its textbook losses: by finite differences here, and by
//! PyTorch's autograd in `autograd.rs`.

#[cfg(feature = "torch")]
mod autograd;
mod returns;

use rand::RngExt;
use rand_distr::StandardNormal;

use super::*;
use crate::config::Device;
use crate::env::{ActionSpace, ObservationSpace, Observations};
use crate::math::random::{Purpose, stream};
use crate::nn::reference::{Reference, widened};
use crate::nn::{Architecture, Backend, Columns, NetworkState, Placement};

const ALPHA: f64 = 0.3;
const TAU: f64 = 0.25;
const ACTION_SCALE: f64 = 1.5;
const LR: f32 = 0.01;
/// Numbers in an observation and in a continuous action, and discrete actions.
const WINDOW: usize = 3;
const SIZE: usize = 2;
const CHOICES: usize = 3;

/// The weights of all networks, in the order of [`stored::Networks`].
struct Weights {
    /// The policy's, and then the critics'.
    learnt: Vec<Vec<f64>>,
    targets: Vec<Vec<f64>>,
}

/// An update that has been made.
struct Case {
    config: Config,
    policy: Architecture,
    critic: Architecture,
    batch: Minibatch,
    /// The normal numbers that it drew for the next actions and for the present ones, by row.
    noise: [Vec<[f64; SIZE]>; 2],
    before: Weights,
    after: Weights,
    gradients: Vec<Vec<f64>>,
    errors: Vec<f32>,
    report: Vec<(&'static str, f32)>,
    temperature: f32,
}

fn weights(networks: &mut Networks) -> Weights {
    let saved = networks.save().unwrap().0;
    let critics = saved.judges.critics.iter().map(|own| widened(&own.0));
    let policy = widened(&networks.policy.first().weights().unwrap());
    let targets = saved.targets.iter().map(|own| widened(&own.0)).collect();
    Weights { learnt: [policy].into_iter().chain(critics).collect(), targets }
}

fn made_up_batch(rows: usize, discrete: bool, random: &mut Stream) -> Minibatch {
    let mut numbers = |count: usize, range: std::ops::Range<f32>| -> Vec<f32> {
        (0..count).map(|_| random.random_range(range.clone())).collect()
    };
    let mut actions = Columns::zeros(SIZE, rows);
    for column in 0..SIZE {
        let range = if discrete { 0.0..CHOICES as f32 } else { -1.0..1.0 };
        let own = numbers(rows, range).into_iter().map(|x| if discrete { x.floor() } else { x });
        actions.column_mut(column).iter_mut().zip(own).for_each(|(to, from)| *to = from);
    }
    let forbidden = |at: usize| at % CHOICES == at / CHOICES % (CHOICES + 1);
    Minibatch {
        steps: vec![0; rows],
        observations: Observations::Floats(numbers(rows * WINDOW, -2.0..2.0)),
        actions,
        rewards: numbers(rows, -2.0..2.0),
        discounts: (0..rows).map(|row| [0.9, 0.81, 0.0][row % 3]).collect(),
        next_observations: Observations::Floats(numbers(rows * WINDOW, -2.0..2.0)),
        next_masks: (0..rows * CHOICES).map(|at| !forbidden(at)).filter(|_| discrete).collect(),
        weights: numbers(rows, 0.2..1.0),
        ..Minibatch::new(ObservationSpace::Vector(WINDOW))
    }
}

impl Case {
    fn new(algorithm: &str, own: &str, rows: usize, placement: Placement) -> Self {
        let (discrete, mut random) = (algorithm == "dqn", stream(5, 0, Purpose::Shuffle));
        let critic = if discrete {
            ""
        } else {
            "critic: {hidden: [5, 4], layer_norm: true, action_scale: 1.5}"
        };
        let config = Config::from_yaml(&format!(
            "{{algorithm: {algorithm}, {algorithm}: {{batch: {rows}, {own}}}, \
              model: {{hidden: [6], activation: tanh, layer_norm: false, {critic}}}}}"
        ))
        .unwrap();
        let action = if discrete {
            ActionSpace::Discrete(CHOICES)
        } else {
            ActionSpace::symmetric(SIZE, 1.0)
        };
        let spec = Spec::new(ObservationSpace::Vector(WINDOW), action, discrete);
        let model = (method(&config).model)(&config, &spec);

        // No two networks are alike, and none is near zero.
        let mut networks = Networks::new(&config, &model, placement, true).unwrap();
        let (mut saved, mut policy) =
            (networks.save().unwrap().0, vec![0.0; model.architecture.parameters()]);
        let all = saved.judges.critics.iter_mut().chain(&mut saved.targets).map(|own| &mut own.0);
        all.chain([&mut policy]).for_each(|own| own.fill_with(|| random.random_range(-0.8..0.8)));
        networks.restore(&policy, saved).unwrap();

        let (before, batch) = (weights(&mut networks), made_up_batch(rows, discrete, &mut random));
        let mut same = random.clone();
        let noise = [(); 2].map(|()| {
            let all: Vec<f32> = (0..SIZE * rows).map(|_| same.sample(StandardNormal)).collect();
            (0..rows)
                .map(|row| std::array::from_fn(|column| all[column * rows + row].into()))
                .collect()
        });
        let (mut errors, mut report) = (vec![], vec![]);
        let adam = Adam { lr: LR, epsilon: 1e-8, max_grad_norm: None };
        let mut update = Update {
            number: 2,
            adam,
            reward_factor: 1.0,
            random: &mut random,
            errors: &mut errors,
            report: &mut report,
        };
        let mut rule = (method(&config).rule)(&config, &model).unwrap();
        rule.update(&mut networks, &batch, &mut update).unwrap();

        // After one step, Adam's first moment is a tenth of the gradient.
        let gradient = |state: NetworkState| {
            state.first_moments.iter().map(|&m| 10.0 * f64::from(m)).collect()
        };
        let gradients = networks
            .save()
            .unwrap()
            .0
            .optimisers
            .into_iter()
            .map(|own| gradient(own.into()))
            .collect();
        let (critic, policy) = (critics::architecture(&config, &spec), model.architecture);
        let (after, temperature) = (weights(&mut networks), networks.temperature.value());
        Self {
            config,
            policy,
            critic,
            batch,
            noise,
            before,
            after,
            gradients,
            errors,
            report,
            temperature,
        }
    }

    /// On each backend, with batches of one copy, of two uneven halves, and of several passes.
    fn all(algorithm: &str, own: &str) -> impl Iterator<Item = Self> {
        #[cfg_attr(not(feature = "torch"), expect(unused_mut))]
        let mut placements = vec![Placement::new(Backend::Native, Device::Cpu, 1)];
        #[cfg(feature = "torch")]
        placements.extend(crate::nn::tests::torch_placements(1));
        placements
            .into_iter()
            .flat_map(move |at| [7, 37, 301].map(|rows| Self::new(algorithm, own, rows, at)))
    }

    fn windows(&self, row: usize) -> [Vec<f64>; 2] {
        let Minibatch { observations, next_observations, .. } = &self.batch;
        [observations, next_observations]
            .map(|all| widened(&all.floats()[row * WINDOW..][..WINDOW]))
    }

    fn outputs(&self, weights: &[f64], window: &[f64]) -> Vec<f64> {
        Reference::new(&self.policy, weights.into()).outputs(&[], window, &[], 1).remove(0)
    }

    fn q(&self, weights: &[f64], window: &[f64], action: &[f64]) -> f64 {
        let scaled: Vec<f64> = action.iter().map(|x| ACTION_SCALE * x).collect();
        Reference::new(&self.critic, weights.into()).outputs(
            &[],
            &[window, &scaled].concat(),
            &[],
            1,
        )[0][0]
    }

    fn least_q(&self, critics: &[Vec<f64>], window: &[f64], action: &[f64]) -> f64 {
        self.q(&critics[0], window, action).min(self.q(&critics[1], window, action))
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
            &[self.report.iter().find(|(own, _)| *own == name).unwrap().1.into()],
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
        let slopes = (0..self.gradients[network].len())
            .map(|index| (at(index, 1e-6) - at(index, -1e-6)) / 2e-6);
        assert_close(&self.gradients[network], &slopes.collect::<Vec<_>>());
    }

    #[track_caller]
    fn assert_critics_learn(&self, targets: &[f64]) {
        let error = |weights: &[f64], row: usize| {
            let action = [0, 1].map(|column| self.batch.actions.column(column)[row].into());
            self.q(weights, &self.windows(row)[0], &action) - targets[row]
        };
        let loss = |weights: &[f64]| {
            self.mean(|row| f64::from(self.batch.weights[row]) * error(weights, row).powi(2) / 2.0)
        };
        [1, 2].into_iter().for_each(|critic| self.assert_descends(critic, loss));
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
            let blended = before.iter().zip(leader).map(|(own, new)| own + share * (new - own));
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

fn sac_cases() -> impl Iterator<Item = Case> {
    Case::all("sac", "alpha: 0.3, tau: 0.25, target_entropy: -2")
}

fn td3_cases() -> impl Iterator<Item = Case> {
    Case::all("td3", "tau: 0.25, target_noise: 0.5, noise_clip: 0.6")
}

fn dqn_cases() -> impl Iterator<Item = Case> {
    let variants =
        ["target_every: 2", "target_every: 3, double: false", "target_every: 3, dueling: false"];
    variants.into_iter().flat_map(|own| Case::all("dqn", own))
}

#[test]
fn sac_goes_down_its_losses() {
    for case in sac_cases() {
        // An action, and the logarithm of its density.
        let draw = |weights: &[f64], window: &[f64], noise: [f64; SIZE]| {
            let (outputs, mut density) = (case.outputs(weights, window), 1.0);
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
            let [_, next] = case.windows(row);
            let (action, log_prob) = draw(policy, &next, case.noise[0][row]);
            case.least_q(&case.before.targets, &next, &action) - ALPHA * log_prob
        }));
        let loss = |weights: &[f64]| {
            case.mean(|row| {
                let [window, _] = case.windows(row);
                let (action, log_prob) = draw(weights, &window, case.noise[1][row]);
                ALPHA * log_prob - case.least_q(&case.after.learnt[1..], &window, &action)
            })
        };
        case.assert_descends(0, loss);
        case.assert_reports("policy_loss", loss(policy));
        case.assert_targets_follow(TAU);

        let entropy = -case.mean(|row| draw(policy, &case.windows(row)[0], case.noise[1][row]).1);
        case.assert_reports("entropy", entropy);
        assert!(entropy > -2.0 * SIZE as f64);
        assert_close(&[(f64::from(case.temperature) / ALPHA).ln()], &[-f64::from(LR)]);
    }
}

#[test]
fn td3_goes_down_its_losses() {
    for case in td3_cases() {
        case.assert_critics_learn(&case.targets(|row| {
            let [_, next] = case.windows(row);
            let means = case.outputs(&case.before.targets[0], &next);
            let noisy =
                |at: usize| means[at].tanh() + (0.5 * case.noise[0][row][at]).clamp(-0.6, 0.6);
            case.least_q(
                &case.before.targets[1..],
                &next,
                &[0, 1].map(|at| noisy(at).clamp(-1.0, 1.0)),
            )
        }));
        case.assert_descends(0, |weights| {
            case.mean(|row| {
                let [window, _] = case.windows(row);
                let action: Vec<f64> =
                    case.outputs(weights, &window).iter().map(|z| z.tanh()).collect();
                -case.q(&case.after.learnt[1], &window, &action)
            })
        });
        case.assert_targets_follow(TAU);
    }
}

#[test]
fn dqn_goes_down_its_loss() {
    for case in dqn_cases() {
        let values = |weights: &[f64], window: &[f64]| -> Vec<f64> {
            let outputs = case.outputs(weights, window);
            let (own, value) = outputs.split_at(CHOICES);
            let shift =
                value.first().map_or(0.0, |value| value - own.iter().sum::<f64>() / CHOICES as f64);
            own.iter().map(|advantage| advantage + shift).collect()
        };
        let (online, target) = (&case.before.learnt[0], &case.before.targets[0]);
        let targets = case.targets(|row| {
            let [_, next] = case.windows(row);
            let ranking = values(if case.config.dqn.double { online } else { target }, &next);
            let allowed =
                (0..CHOICES).filter(|action| case.batch.next_masks[row * CHOICES + action]);
            values(target, &next)
                [allowed.max_by(|&a, &b| ranking[a].total_cmp(&ranking[b])).unwrap()]
        });
        let error = |weights: &[f64], row: usize| {
            (values(weights, &case.windows(row)[0])[case.batch.actions[row] as usize]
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
        rates(&config.unwrap(), step, first).collect::<Vec<_>>()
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
