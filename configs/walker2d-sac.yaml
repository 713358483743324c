# MuJoCo's two-legged walker, by SAC. Needs `pip install "gymnasium[mujoco]"`.
name: walker2d-sac
algorithm: sac
steps: 1_000_000
env: {id: Walker2d-v5}
