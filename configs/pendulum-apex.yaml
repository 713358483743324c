# Pendulum by Ape-X with TD3: actors that explore differently, and do not wait for each other.
name: pendulum-apex
algorithm: td3
steps: 40_960
env: {id: Pendulum-v1}
workers: {count: 2, envs: 8, rollout: 16, sync: async}
model: {critic: {hidden: [64, 64]}}
replay: {warmup: 2000, prioritized: true}
td3: {lr: 3.0e-3, exploration: ladder}
