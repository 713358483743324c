# MuJoCo's humanoid, by SAC. Needs `pip install "gymnasium[mujoco]"`.
name: humanoid-sac
algorithm: sac
steps: 330_000
env: {id: Humanoid-v5}
# Its values are in the hundreds, and its 17 actions would be lost among 348 observations.
model: {hidden: [64, 64], value_scale: 5, critic: {action_scale: 4}}
replay: {n_step: 3}
sac: {gamma: 0.98, batch: 256, updates_per_step: 0.125, tau: 0.05, policy_delay: 1, alpha: 0.005}
