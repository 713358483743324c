# MuJoCo's humanoid, by SAC. Needs `pip install "gymnasium[mujoco]"`.
name: humanoid-sac
algorithm: sac
steps: 1_000_000
env: {id: Humanoid-v5}
