# MuJoCo's two-legged walker. Needs `pip install "gymnasium[mujoco]"`.
name: walker2d
steps: 1_000_000
env: {id: Walker2d-v5}
workers: {count: 2, envs: 8, rollout: 128, merge: gradients}
model: {init_std: 0.6}
# A long horizon makes staying upright worth more than a dash that ends in a fall.
ppo:
  gamma: 0.995
  lambda: 0.95
  epochs: 10
  minibatch: 128
  lr: 4.0e-4
  value_coef: 0.25
  max_grad_norm: 0.5
