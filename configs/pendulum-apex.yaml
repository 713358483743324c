# Pendulum by Ape-X with TD3: actors that explore differently, and do not wait for each other.
name: pendulum-apex
algorithm: td3
steps: 40_960
env: {id: Pendulum-v1}
workers: {count: 2, envs: 8, rollout: 16, sync: async}
model: {critic: {hidden: [64, 64]}}
replay: {warmup: 2000, prioritized: true, n_step: 3, beta: 0.4}
td3: {lr: 3.0e-3, exploration: ladder, tau: 0.01}
