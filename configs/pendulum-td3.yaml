# Pendulum by TD3, in few steps.
name: pendulum-td3
algorithm: td3
steps: 20_000
env: {id: Pendulum-v1}
workers: {count: 1, envs: 4, rollout: 4}
model: {critic: {hidden: [64, 64]}}
replay: {warmup: 1000, n_step: 3}
td3: {lr: 3.0e-3, updates_per_step: 0.5, tau: 0.01}
