# MuJoCo's humanoid, by SAC. Needs `pip install "gymnasium[mujoco]"`.
name: humanoid-sac
algorithm: sac
steps: 260_000
env: {id: Humanoid-v5}
model: {hidden: [128, 128]}
sac: {batch: 256, updates_per_step: 0.125, tau: 0.05, policy_delay: 1}
