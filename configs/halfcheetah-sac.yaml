# MuJoCo's running half cheetah, by SAC. Needs `pip install "gymnasium[mujoco]"`.
name: halfcheetah-sac
algorithm: sac
steps: 1_000_000
env: {id: HalfCheetah-v5}
replay: {n_step: 1}
sac: {gamma: 0.98, updates_per_step: 0.25, policy_delay: 1, target_entropy: -1, tau: 0.01}
