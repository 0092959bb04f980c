format: 1
description: A learned code against random ones
base: learned-mask
settings: {train.validate_every: 500}
grid:
  train.learn_mask: [false, true]
