format: 1
description: A frozen FFDNet in PnP-ADMM, with the paper's penalty and stopping rule
model:
  denoiser: ffdnet
  weights: ffdnet
  iterations: 100
  rho: 1
  sigma: [50, 25, 12, 6]
  hold: 10
  tolerance: 1.0e-3
