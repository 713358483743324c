# The defaults of CleanRL's ppo_continuous_action.py.
name: cleanrl-continuous
steps: 1_000_000
env: {id: HalfCheetah-v5}
workers: {count: 1, envs: 1, rollout: 2048, merge: weights}
model: {hidden: [64, 64], activation: tanh}
ppo:
  gamma: 0.99
  lambda: 0.95
  clip: 0.2
  epochs: 10
  minibatch: 64
  lr: 3.0e-4
  schedule: linear
  entropy: 0.0
  value_coef: 0.25 # CleanRL's 0.5, on half the squared error
  value_clip: 0.2
  max_grad_norm: 0.5
normalize: {observations: true, rewards: true, actions: false}
