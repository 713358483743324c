# Rock a car out of a valley, by Ape-X with DQN.
name: mountaincar-apex
algorithm: dqn
steps: 499_712
env: {id: MountainCar-v0}
workers: {count: 2, envs: 8, rollout: 32, sync: async}
model: {hidden: [64, 64]}
replay: {prioritized: true, n_step: 3, beta: 0.4}
dqn: {updates_per_step: 0.0625, target_every: 100, exploration: ladder}
