//! The same updates as one writes them in PyTorch, with its autograd and its Adam.

use tch::nn::{self, OptimizerConfig};
use tch::{Kind, Reduction, Tensor};

use super::*;

fn table(values: &[f64], rows: usize) -> Tensor {
    Tensor::from_slice(values).view([rows as i64, -1])
}

/// The heads' outputs, side by side.
fn forward(network: &Network, flat: &Tensor, input: &Tensor) -> Tensor {
    let (mut x, mut heads) = (input.shallow_clone(), vec![]);
    for pair in network.tensors.chunks(2) {
        let [weight, bias] = [0, 1].map(|index| {
            let tensor = &pair[index];
            let shape: Vec<i64> = tensor.shape.iter().map(|&side| side as i64).collect();
            flat.narrow(0, tensor.range.start as i64, tensor.range.len() as i64).view(&shape[..])
        });
        match &pair[0].name {
            name if name.contains(".hidden") => x = (x.matmul(&weight) + bias).tanh(),
            name if name.contains(".norm") => {
                x = x.layer_norm(weight.size(), Some(&weight), Some(&bias), 1e-5, false)
            }
            _ => heads.push(x.matmul(&weight) + bias),
        }
    }
    Tensor::cat(&heads, 1)
}

/// A case's batch, a row for each sample.
struct Tables {
    observations: Tensor,
    actions: Tensor,
    rewards: Tensor,
    discounts: Tensor,
    next: Tensor,
    weights: Tensor,
    noise: [Tensor; 2],
}

impl Case {
    fn tables(&self) -> Tables {
        let (batch, rows) = (&self.batch, self.batch.len());
        let of = |values: &[f32]| table(&widened(values), rows);
        Tables {
            observations: of(batch.observations.floats()),
            actions: of(&batch.actions),
            rewards: of(&batch.rewards),
            discounts: of(&batch.discounts),
            next: of(batch.next_observations.floats()),
            weights: of(&batch.weights),
            noise: self.noise.each_ref().map(|noise| table(noise.as_flattened(), rows)),
        }
    }

    fn value(&self, critic: &Tensor, observations: &Tensor, actions: &Tensor) -> Tensor {
        forward(&self.critic, critic, &Tensor::cat(&[observations, &(actions * ACTION_SCALE)], 1))
    }

    /// Takes one step on `loss`, and gives the new weights.
    #[track_caller]
    fn assert_steps(&self, network: usize, loss: impl Fn(&Tensor) -> Tensor) -> Tensor {
        let mut store = nn::VarStore::new(tch::Device::Cpu);
        store.double();
        let start = Tensor::from_slice(&self.before.learnt[network]);
        let mut weights = store.root().var_copy("weights", &start);
        weights.set_data(&start.copy());
        nn::Adam::default().build(&store, LR.into()).unwrap().backward_step(&loss(&weights));
        let gradient = Vec::<f64>::try_from(weights.grad()).unwrap();
        assert_close(&self.gradients[network], &gradient);
        let stepped = Vec::<f64>::try_from(weights.detach()).unwrap();
        // Adam makes a whole step of a gradient that is only rounding.
        for index in (0..gradient.len()).filter(|&index| gradient[index].abs() > 1e-4) {
            assert!((self.after.learnt[network][index] - stepped[index]).abs() < 1e-5);
        }
        Tensor::from_slice(&self.after.learnt[network])
    }

    fn assert_critics_step(&self, t: &Tables, values: Tensor) -> [Tensor; 2] {
        let targets = &t.rewards + &t.discounts * values;
        let loss = |critic: &Tensor| {
            let errors =
                self.value(critic, &t.observations, &t.actions).mse_loss(&targets, Reduction::None);
            (&t.weights * errors).mean(Kind::Double) / 2.0
        };
        [1, 2].map(|critic| self.assert_steps(critic, loss))
    }

    fn target(&self, index: usize) -> Tensor {
        Tensor::from_slice(&self.before.targets[index])
    }
}

#[test]
fn sac_makes_pytorchs_update() {
    for case in sac_cases(1) {
        let t = case.tables();
        let soft_value = |policy: &Tensor,
                          [a, b]: &[Tensor; 2],
                          observations: &Tensor,
                          noise: &Tensor| {
            let outputs = forward(&case.policy, policy, observations).chunk(2, 1);
            let deviation = outputs[1].sigmoid() * 2.0;
            let actions = (&outputs[0] + &deviation * noise).tanh();
            let normal = noise.square() * -0.5 - deviation.log() - std::f64::consts::TAU.ln() / 2.0;
            let log_probs =
                (normal - (-actions.square() + 1.0).log()).sum_dim_intlist(1, true, None);
            case.value(a, observations, &actions).minimum(&case.value(b, observations, &actions))
                - log_probs * ALPHA
        };
        let (policy, targets) =
            (Tensor::from_slice(&case.before.learnt[0]), [0, 1].map(|i| case.target(i)));
        let critics =
            case.assert_critics_step(&t, soft_value(&policy, &targets, &t.next, &t.noise[0]));
        drop(case.assert_steps(0, |policy| {
            -soft_value(policy, &critics, &t.observations, &t.noise[1]).mean(None)
        }));
    }
}

#[test]
fn td3_makes_pytorchs_update() {
    for case in td3_cases(1) {
        let t = case.tables();
        let noise = (&t.noise[0] * 0.5).clamp(-0.6, 0.6);
        let next =
            (forward(&case.policy, &case.target(0), &t.next).tanh() + noise).clamp(-1.0, 1.0);
        let [a, b] = [1, 2].map(|critic| case.value(&case.target(critic), &t.next, &next));
        let [first, _] = case.assert_critics_step(&t, a.minimum(&b));
        drop(case.assert_steps(0, |policy| {
            let outputs = forward(&case.policy, policy, &t.observations);
            outputs.square().mean(None) * 0.4
                - case.value(&first, &t.observations, &outputs.tanh()).mean(None)
        }));
    }
}

#[test]
fn dqn_makes_pytorchs_update() {
    for case in dqn_cases() {
        let (t, origin) = (case.tables(), f64::from(SCALES.origin));
        let values = |weights: &Tensor, observations: &Tensor| match &forward(
            &case.policy,
            weights,
            observations,
        )
        .split(CHOICES as i64, 1)[..]
        {
            [advantages, value] => value + advantages - advantages.mean_dim(1, true, None) + origin,
            plain => &plain[0] + origin,
        };
        let chooser = if case.config.dqn.double {
            Tensor::from_slice(&case.before.learnt[0])
        } else {
            case.target(0)
        };
        let allowed = |values: Tensor, masks: &[bool]| {
            let forbidden = Tensor::from_slice(masks).view([-1, CHOICES as i64]).logical_not();
            values.masked_fill(&forbidden, f64::NEG_INFINITY)
        };
        let best = allowed(values(&chooser, &t.next), &case.batch.next_masks).argmax(1, true);
        let targets =
            &t.rewards + &t.discounts * values(&case.target(0), &t.next).gather(1, &best, false);
        drop(case.assert_steps(0, |weights| {
            let all = values(weights, &t.observations);
            let taken = all.gather(1, &t.actions.narrow(1, 0, 1).to_kind(Kind::Int64), false);
            let gap = allowed(all, &case.batch.masks).amax(1, true) - &taken;
            let targets = &targets - gap.detach().clamp_max(3.0) * case.config.dqn.munchausen;
            (&t.weights * taken.mse_loss(&targets, Reduction::None) / 2.0).mean(None)
        }));
    }
}
