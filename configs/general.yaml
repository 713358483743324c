# A general setting for PPO, which is also its default. Choose the environment with --env.
steps: 1_000_000
env: {id: CartPole-v1}
workers: {count: 2, envs: 8, rollout: 128, merge: gradients}
ppo: {minibatch: 128, value_coef: 0.25}
