# Rock a car out of a valley.
name: mountaincar
steps: 999_424
env: {id: MountainCar-v0}
workers: {count: 2, envs: 16, rollout: 64, merge: weights}
ppo:
  gamma: 0.99
  lambda: 0.95
  epochs: 8
  minibatch: 256
  lr: 1.0e-3
  entropy: 0.005
  value_coef: 0.5
  max_grad_norm: 0.5
