# Swing a pendulum up and hold it there.
name: pendulum
steps: 307_200
env: {id: Pendulum-v1}
workers: {count: 2, envs: 16, rollout: 64, merge: weights}
model: {activation: relu, init_std: 1.0}
ppo:
  gamma: 0.98
  lambda: 0.9
  entropy: 0.01
  epochs: 4
  minibatch: 256
  lr: 3.0e-3
  value_coef: 0.5
  max_grad_norm: 0.5
