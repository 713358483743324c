# MuJoCo's one-legged hopper, by SAC. Needs `pip install "gymnasium[mujoco]"`.
name: hopper-sac
algorithm: sac
steps: 600_000
env: {id: Hopper-v5}
model: {critic: {hidden: [96, 96]}}
replay: {n_step: 5}
# With a shorter horizon it often settles for one leap and a fall.
sac: {gamma: 0.995, policy_delay: 1}
