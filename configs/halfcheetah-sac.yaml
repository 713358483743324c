# MuJoCo's running half cheetah, by SAC. Needs `pip install "gymnasium[mujoco]"`.
name: halfcheetah-sac
algorithm: sac
steps: 1_000_000
env: {id: HalfCheetah-v5}
