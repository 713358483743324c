# MuJoCo's one-legged hopper. Needs `pip install "gymnasium[mujoco]"`.
name: hopper
steps: 1_000_000
env: {id: Hopper-v5}
workers: {count: 2, envs: 8, rollout: 128, merge: gradients}
model: {init_std: 0.6}
# With a longer horizon it often settles for staying upright at a slow gait.
ppo:
  gamma: 0.992
  lambda: 0.95
  epochs: 10
  minibatch: 128
  lr: 4.0e-4
  value_coef: 0.25
  max_grad_norm: 0.5
