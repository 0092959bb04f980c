format: 1
description: Two-step iterative shrinkage with total variation, what most labs run today
model:
  solver: twist
  denoiser: tv
  options: {strength: 1, steps: 4}
  iterations: 120
  rho: 1.0e-3
  sigma: [60, 12.75, 12.75]  # of 255: the weight falls to 0.05
  tolerance: 1.0e-5
