# Three agents with one policy cover three landmarks without colliding. Needs `pip install mpe2`.
name: simple-spread
steps: 600_000
env: {id: "mpe2:simple_spread_v4"}
workers: {count: 2, envs: 16, rollout: 25, merge: gradients}
ppo:
  gamma: 0.9
  lambda: 0.6
  epochs: 8
  lr: 2.0e-3
  entropy: 0.1
  max_grad_norm: null
  minibatch: 256
  value_coef: 0.5
