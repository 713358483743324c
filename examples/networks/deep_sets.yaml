env: {id: tasks.py:Richest}
steps: 2e5
model: {module: deep_sets.py:DeepSets, hidden: [64], activation: relu, shared: true}
ppo: {gamma: 0, epochs: 4, lr: 2e-3}
