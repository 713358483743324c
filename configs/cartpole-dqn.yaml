# Balance a pole on a cart, by DQN.
name: cartpole-dqn
algorithm: dqn
steps: 100_000
env: {id: CartPole-v1}
workers: {count: 1, envs: 10, rollout: 8}
model: {hidden: [64, 64]}
