# Pong from small frames with DQN, in some ten minutes on two cores. Needs `pip install ale-py`.
name: pong-small
algorithm: dqn
steps: 700_000
env:
  id: ALE/Pong-v5
  # ALE's own batch skips, shrinks and stacks the frames.
  vector: true
  kwargs: {img_height: 42, img_width: 42, repeat_action_probability: 0.0, num_threads: 1}
workers: {count: 2, envs: 4, rollout: 16}
model:
  cnn:
    layers: [[32, 6, 3], [32, 3, 2], [32, 3, 1]]
    features: 128
    # The background's grey.
    pixel_mean: 87
    pixel_std: 85
  hidden: [128]
replay: {capacity: 100_000, warmup: 10_000, n_step: 4, save: false}
dqn:
  lr: 5.0e-4
  batch: 64
  updates_per_step: 0.1
  target_every: 200
  munchausen: 0
  unit_weights: false
  double: true
  epsilon: 0.01
  anneal: 0.1
normalize: {rewards: false}
eval: {episodes: 4}
