# Pong from small frames, in minutes on two cores. Needs `pip install ale-py`.
name: pong-small
steps: 1_500_000
env:
  id: ALE/Pong-v5
  # ALE's own batch skips, shrinks and stacks the frames.
  vector: true
  kwargs: {img_height: 42, img_width: 42, repeat_action_probability: 0.0, num_threads: 1}
workers: {count: 2, envs: 8, rollout: 64, merge: gradients}
model:
  cnn: {layers: [[16, 4, 2], [32, 4, 2], [32, 3, 2]], features: 256}
  hidden: []
  shared: true
ppo: {clip: 0.2, epochs: 4, minibatch: 256, lr: 1.0e-3, entropy: 0.01}
normalize: {rewards: false}
eval: {episodes: 4}
