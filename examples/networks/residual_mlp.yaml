env: {id: Pendulum-v1}
steps: 2e5
model: {module: residual_mlp.py:ResidualMLP, hidden: []}
ppo: {gamma: 0.95}
