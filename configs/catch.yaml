# Catch a falling ball from pixels, with a CNN.
name: catch
steps: 40_000
env: {id: Catch-v0}
workers: {count: 2, envs: 32, rollout: 16, merge: weights}
model: {hidden: [], shared: true}
ppo:
  gamma: 0.95
  lambda: 0.9
  epochs: 4
  minibatch: 256
  lr: 1.0e-3
  entropy: 0.01
  value_coef: 0.5
  max_grad_norm: 0.5
normalize: {rewards: false}
