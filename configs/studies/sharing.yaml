format: 1
description: One network for all stages, against one for each
base: quick
settings: {train.steps: 200, train.validate_every: 200}
grid:
  model.shared: [true, false]
