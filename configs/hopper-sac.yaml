# MuJoCo's one-legged hopper, by SAC. Needs `pip install "gymnasium[mujoco]"`.
name: hopper-sac
algorithm: sac
steps: 1_000_000
env: {id: Hopper-v5}
