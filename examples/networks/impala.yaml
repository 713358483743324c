env: {id: Catch-v0}
steps: 4e4
model: {module: impala.py:Impala, hidden: [], shared: true}
