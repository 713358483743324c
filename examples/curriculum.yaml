# A lock that training makes longer as it learns. Evaluation always has the whole of it.
steps: 1e5
env: {id: "curriculum.py:Lock"}
ppo: {entropy: 0.01}
eval:
  env: {kwargs: {level: 12}}
log:
  info: {level: last}
