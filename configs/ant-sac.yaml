# MuJoCo's four-legged ant, by SAC. Needs `pip install "gymnasium[mujoco]"`.
name: ant-sac
algorithm: sac
steps: 360_000
env: {id: Ant-v5}
replay: {n_step: 1}
sac: {batch: 256, updates_per_step: 0.125, tau: 0.05, policy_delay: 1, target_entropy: -1}
