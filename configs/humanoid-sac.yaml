# MuJoCo's humanoid, by SAC. Needs `pip install "gymnasium[mujoco]"`.
name: humanoid-sac
algorithm: sac
steps: 320_000
env: {id: Humanoid-v5}
model: {hidden: [128, 128]}
replay: {n_step: 5}
sac: {tau: 0.02, target_entropy: 0}
