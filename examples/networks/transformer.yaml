env: {id: tasks.py:Loneliest}
steps: 1e6
model: {module: transformer.py:OverMembers, hidden: [], shared: true}
ppo: {gamma: 0, epochs: 2, lr: 2e-3, entropy: 0.01}
