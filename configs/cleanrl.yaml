# The defaults of CleanRL's ppo.py. Choose the environment with --env.
name: cleanrl
steps: 500_000
env: {id: CartPole-v1}
workers: {count: 1, envs: 4, rollout: 128, merge: weights}
model: {hidden: [64, 64], activation: tanh}
ppo:
  gamma: 0.99
  lambda: 0.95
  clip: 0.2
  epochs: 4
  minibatch: 128
  lr: 2.5e-4
  schedule: linear
  entropy: 0.01
  value_coef: 0.25 # CleanRL's 0.5, on half the squared error
  value_clip: 0.2
  max_grad_norm: 0.5
normalize: {observations: false, rewards: false, actions: false}
