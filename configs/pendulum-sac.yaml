# Pendulum by SAC, in few steps.
name: pendulum-sac
algorithm: sac
steps: 20_000
env: {id: Pendulum-v1}
workers: {count: 1, envs: 4, rollout: 4}
# On so easy a task, categorical critics take twice as long to the same return.
model: {critic: {hidden: [64, 64], atoms: 1}}
replay: {warmup: 1000, n_step: 3}
sac: {lr: 3.0e-3, updates_per_step: 0.5, tau: 0.01}
