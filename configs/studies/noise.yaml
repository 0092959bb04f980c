format: 1
description: Counts at the brightest pixel of the streak image
base: quick
settings: {train.steps: 200, train.validate_every: 200, data.noise.share: 1, model.noise_weight: 1}
grid:
  data.noise.peak: [500, 5000, 50000]
