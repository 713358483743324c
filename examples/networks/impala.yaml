env: {id: Catch-v0}
steps: 2e4
model: {module: impala.py:Impala, hidden: [], shared: true}
