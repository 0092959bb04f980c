format: 1
description: Total variation in PnP-ADMM, a baseline
model:
  denoiser: tv
  options: {strength: 0.8, steps: 5}
  iterations: 40
  rho: 0.01
  sigma: [40, 10]
  noise_weight: 1
