# MuJoCo's two-legged walker, by SAC. Needs `pip install "gymnasium[mujoco]"`.
name: walker2d-sac
algorithm: sac
steps: 800_000
env: {id: Walker2d-v5}
replay: {n_step: 3}
sac: {updates_per_step: 0.1875, policy_delay: 1, tau: 0.01}
