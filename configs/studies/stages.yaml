format: 1
description: The number of stages
base: quick
settings: {train.steps: 200, train.validate_every: 200}
grid:
  model.iterations: [2, 4, 8]
