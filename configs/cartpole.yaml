# Balance a pole on a cart.
name: cartpole
steps: 102_400
env: {id: CartPole-v1}
workers: {count: 2, envs: 8, rollout: 64, merge: weights}
ppo:
  gamma: 0.99
  lambda: 0.95
  epochs: 8
  minibatch: 256
  lr: 1.0e-3
  entropy: 0.01
  value_coef: 0.5
  max_grad_norm: 0.5
