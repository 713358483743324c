# Pendulum from its last eight observations, on one shared trunk.
name: pendulum-context
steps: 499_712
env: {id: Pendulum-v1, context: 8}
workers: {count: 2, envs: 16, rollout: 64, merge: weights}
model:
  hidden: [128, 128]
  activation: leaky_relu
  layer_norm: true
  shared: true
  squash: true
  std: state
  init_std: 0.5
  value_scale: 20
ppo:
  gamma: 0.95
  lambda: 0.95
  epochs: 4
  minibatch: 256
  lr: 1.0e-3
  value_coef: 0.01
  max_grad_norm: 0.5
normalize: {rewards: false}
