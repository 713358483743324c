# MuJoCo's running cheetah. Needs `pip install "gymnasium[mujoco]"`.
name: halfcheetah
steps: 1_000_000
env: {id: HalfCheetah-v5}
workers: {count: 2, envs: 8, rollout: 128, merge: gradients}
# Little noise and a short horizon keep it from settling for sliding on its back.
model: {init_std: 0.35}
ppo:
  gamma: 0.98
  lambda: 0.92
  epochs: 10
  minibatch: 128
  lr: 4.0e-4
  value_coef: 0.25
  max_grad_norm: 0.5
