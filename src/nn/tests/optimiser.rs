//! Adam, clipping and the soft update.

use super::*;

#[test]
fn steps_follow_adam_with_clipping_and_targets_follow_them_also_after_a_restore() {
    let (beta1, beta2) = (f64::from(Adam::BETAS.0), f64::from(Adam::BETAS.1));
    for (index, (mut trial, other)) in
        layers::trials(0).into_iter().zip(layers::trials(1)).enumerate()
    {
        trial.networks.extend(other.networks);
        trial.weights.extend(other.weights);
        for (mut executor, mut spare) in executors(&trial).into_iter().zip(executors(&trial)) {
            let [mut weights, mut target] = [0, 1].map(|network| widened(&trial.weights[network]));
            let mut moments = vec![(0.0, 0.0); weights.len()];
            for (step, max_grad_norm, tau) in
                [(1, Some(0.05), 0.25), (2, None, 0.0), (3, Some(1e3), 1.0)]
            {
                let gradient = trial.run(&mut *executor).unwrap().gradients.remove(0);
                spare.set_weights(0, &executor.weights(0).unwrap()).unwrap();
                spare.set_optimiser(0, &executor.optimiser(0).unwrap()).unwrap();
                spare.set_gradient(0, &gradient).unwrap();
                let adam = Adam { lr: 0.01, epsilon: 1e-5, max_grad_norm };
                executor
                    .step(0, &adam, (tau > 0.0).then_some(SoftUpdate { target: 1, tau }))
                    .unwrap();
                spare.step(0, &adam, None).unwrap();

                let norm = gradient.iter().map(|&g| f64::from(g).powi(2)).sum::<f64>().sqrt();
                let scale =
                    max_grad_norm.map_or(1.0, |max| (f64::from(max) / (norm + 1e-6)).min(1.0));
                for ((weight, (m, v)), &g) in weights.iter_mut().zip(&mut moments).zip(&gradient) {
                    let g = f64::from(g) * scale;
                    (*m, *v) = (beta1 * *m + (1.0 - beta1) * g, beta2 * *v + (1.0 - beta2) * g * g);
                    let (m, v) = (*m / (1.0 - beta1.powi(step)), *v / (1.0 - beta2.powi(step)));
                    *weight -= 0.01 * m / (v.sqrt() + 1e-5);
                }
                target
                    .iter_mut()
                    .zip(&weights)
                    .for_each(|(target, weight)| *target += f64::from(tau) * (weight - *target));
                assert_close(&executor.weights(0).unwrap(), &weights, index);
                assert_close(&executor.weights(1).unwrap(), &target, index);
                // Equal bits also show that no gradient hides in padding, where a restore loses it.
                assert_eq!(spare.weights(0).unwrap(), executor.weights(0).unwrap());
            }
            assert_eq!(executor.weights(1).unwrap(), executor.weights(0).unwrap());
        }
    }
}
