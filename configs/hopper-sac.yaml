# MuJoCo's one-legged hopper, by SAC. Needs `pip install "gymnasium[mujoco]"`.
name: hopper-sac
algorithm: sac
steps: 1_200_000
env: {id: Hopper-v5}
model: {critic: {hidden: [96, 96]}}
replay: {n_step: 2}
# With a shorter horizon it often settles for one leap and a fall, and with a longer one for standing still.
sac: {gamma: 0.992, tau: 0.03, target_entropy: -2}
