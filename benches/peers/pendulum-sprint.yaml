# The quickest way found to a Pendulum return of -200. The schedule is constant, so a shorter run
# is the beginning of a longer one.
name: pendulum-sprint
steps: 307_200
env: {id: Pendulum-v1}
workers: {count: 2, envs: 12, rollout: 48, merge: weights}
model: {hidden: [32, 32], activation: relu, init_std: 1.0}
ppo:
  gamma: 0.95
  lambda: 0.9
  epochs: 6
  minibatch: 128
  lr: 5.0e-3
  schedule: constant
  value_coef: 0.5
  max_grad_norm: 0.5
eval: {episodes: 0}
log: {curve: false}
