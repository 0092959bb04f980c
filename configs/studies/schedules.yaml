format: 1
description: Learned against fixed rho and sigma
base: quick
settings: {train.steps: 200, train.validate_every: 200}
grid:
  model.learn: [[], [rho, sigma]]
