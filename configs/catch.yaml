# Catch a falling ball from pixels, with a CNN.
name: catch
steps: 40_000
env: {id: Catch-v0}
workers: {count: 2, envs: 32, rollout: 16}
model: {hidden: [], shared: true}
ppo: {gamma: 0.95, lambda: 0.9, epochs: 4, minibatch: 256, lr: 1.0e-3, entropy: 0.01}
normalize: {rewards: false}
