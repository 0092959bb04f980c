format: 1
description: The open share of the mask, and the size of its elements
base: quick
settings: {train.steps: 200, train.validate_every: 200}
grid:
  data.mask.open: [0.25, 0.5, 0.75]
  data.mask.element: [1, 3]
