# Swing a two-link arm above a line.
name: acrobot
steps: 999_424
env: {id: Acrobot-v1}
workers: {count: 2, envs: 16, rollout: 128, merge: weights}
ppo:
  gamma: 0.99
  lambda: 0.94
  epochs: 8
  minibatch: 256
  lr: 1.0e-3
  value_coef: 0.5
  max_grad_norm: 0.5
