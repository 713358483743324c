# Pong from the console's 128 bytes of memory. Needs `pip install ale-py`.
name: pong-ram
steps: 10_000_000
env:
  id: ALE/Pong-v5
  kwargs: {obs_type: ram, frameskip: 4, repeat_action_probability: 0.0}
workers: {count: 2, envs: 8, rollout: 128, merge: gradients}
model: {hidden: [128, 128], activation: relu}
ppo: {epochs: 4, minibatch: 256, lr: 5.0e-4, entropy: 0.01, value_coef: 0.5, max_grad_norm: 0.5}
normalize: {rewards: false}
eval: {episodes: 4}
