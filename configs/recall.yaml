# Name a cue ten steps after seeing it, with an LSTM.
name: recall
steps: 150_000
env: {id: Recall-v0}
workers: {count: 2, envs: 32, rollout: 32, merge: weights}
model: {hidden: [32], lstm: 32, shared: true}
ppo:
  epochs: 4
  minibatch: 1024
  lr: 5.0e-3
  entropy: 0.01
  sequence: 32
  value_coef: 0.5
  max_grad_norm: 0.5
normalize: {rewards: false}
