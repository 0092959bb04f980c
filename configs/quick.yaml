format: 1
description: A small unrolled network that trains in about a minute on two cores
model:
  denoiser: spacetime
  options: {width: 24, blocks: 1}
  iterations: 5
  shared: false
  rho: 0.05
  sigma: [40, 15]
  dual_step: 0.3
  learn: [rho, sigma, dual_step]
data:
  frames: 8
  height: 32
  width: 32
  batch: 4
  noise: {share: 0}
validation: {height: 64, width: 64}
train:
  steps: 500
  learning_rate: 6.0e-3
  validate_every: 100
