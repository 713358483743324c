# MuJoCo's four-legged ant, by SAC. Needs `pip install "gymnasium[mujoco]"`.
name: ant-sac
algorithm: sac
steps: 1_000_000
env: {id: Ant-v5}
