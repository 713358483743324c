# A lock that training makes longer as it learns. Evaluation always has the whole of it.
steps: 1e5
env: {id: "curriculum.py:Lock"}
workers: {envs: 16, rollout: 64, merge: weights}
ppo: {entropy: 0.01, epochs: 4, minibatch: 256, lr: 1.0e-3, value_coef: 0.5, max_grad_norm: 0.5}
eval:
  env: {kwargs: {level: 12}}
log:
  info: {level: last}
