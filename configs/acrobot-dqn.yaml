# Swing a two-link arm over the bar, by DQN.
name: acrobot-dqn
algorithm: dqn
steps: 200_000
env: {id: Acrobot-v1}
workers: {count: 1, envs: 10, rollout: 8}
model: {hidden: [64, 64]}
replay: {capacity: 50_000, prioritized: true, n_step: 3, beta: 0.4}
dqn: {lr: 3.0e-3, updates_per_step: 0.5}
