# MuJoCo's four-legged ant, by SAC. Needs `pip install "gymnasium[mujoco]"`.
name: ant-sac
algorithm: sac
steps: 500_000
env: {id: Ant-v5}
replay: {n_step: 1}
sac: {gamma: 0.98, tau: 0.02, target_entropy: -1}
# Most of its observations are contact forces that are nearly always zero, which this would blow up.
normalize: {observations: false}
