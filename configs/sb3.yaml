# Stable-Baselines3's default PPO. Choose the environment with --env.
name: sb3
steps: 100_000
env: {id: CartPole-v1}
workers: {count: 1, envs: 1, rollout: 2048, merge: weights}
model: {hidden: [64, 64], activation: tanh}
ppo:
  gamma: 0.99
  lambda: 0.95
  clip: 0.2
  epochs: 10
  minibatch: 64
  lr: 3.0e-4
  schedule: constant
  entropy: 0.0
  value_coef: 0.5
  max_grad_norm: 0.5
normalize: {observations: false, rewards: false, actions: false}
