# Rock a car out of a valley, on little fuel.
name: mountaincar-continuous
steps: 499_712
env: {id: MountainCarContinuous-v0}
workers: {count: 2, envs: 16, rollout: 128, merge: weights}
ppo:
  gamma: 0.999
  lambda: 0.95
  epochs: 4
  minibatch: 256
  lr: 1.0e-3
  entropy: 0.01
  value_coef: 0.5
  max_grad_norm: 0.5
