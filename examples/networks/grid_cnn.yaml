env: {id: "minatar.gym:BaseEnv", kwargs: {game: space_invaders, use_minimal_action_set: true}}
steps: 5e5
model: {module: grid_cnn.py:GridCNN, hidden: [], shared: true}
ppo: {epochs: 4, lr: 1e-3, entropy: 0.01}
