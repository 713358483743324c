# Land between the flags. Needs `pip install "gymnasium[box2d]"`.
name: lunarlander
steps: 1_000_000
env: {id: LunarLander-v3}
workers: {count: 2, envs: 8, rollout: 256, merge: gradients}
ppo:
  gamma: 0.999
  lambda: 0.98
  epochs: 8
  minibatch: 256
  lr: 1.0e-3
  value_coef: 0.5
  max_grad_norm: 0.5
