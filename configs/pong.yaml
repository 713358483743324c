# Pong from pixels. Needs `pip install ale-py opencv-python-headless`.
name: pong
steps: 10_000_000
env:
  id: ALE/Pong-v5
  # The wrapper skips frames, and keeps the brighter of the last two.
  kwargs: {frameskip: 1, repeat_action_probability: 0.0}
  wrappers:
    - AtariPreprocessing: {noop_max: 30, frame_skip: 4, screen_size: 84}
  context: 4
workers: {count: 2, envs: 4, rollout: 128, merge: gradients}
model: {hidden: [], shared: true, cnn: {pixel_mean: 0, pixel_std: 255}}
ppo:
  clip: 0.1
  value_clip: 0.1
  epochs: 4
  minibatch: 256
  lr: 2.5e-4
  entropy: 0.01
  value_coef: 0.5
  max_grad_norm: 0.5
normalize: {rewards: false}
eval: {episodes: 4}
