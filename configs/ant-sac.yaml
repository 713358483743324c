# MuJoCo's four-legged ant, by SAC. Needs `pip install "gymnasium[mujoco]"`.
name: ant-sac
algorithm: sac
steps: 650_000
env: {id: Ant-v5}
model: {value_scale: 3, critic: {action_scale: 3}}
replay: {n_step: 1}
sac: {gamma: 0.98, tau: 0.02, target_entropy: -1, alpha: 0.007}
