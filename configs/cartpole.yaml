# Balance a pole on a cart.
name: cartpole
steps: 102_400
env: {id: CartPole-v1}
workers: {count: 2, envs: 8, rollout: 64}
ppo: {gamma: 0.99, lambda: 0.95, epochs: 8, minibatch: 256, lr: 1.0e-3, entropy: 0.01}
