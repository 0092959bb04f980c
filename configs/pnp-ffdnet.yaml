format: 1
description: A frozen FFDNet in PnP-ADMM, with a tuned schedule
model:
  denoiser: ffdnet
  weights: ffdnet
  warm_up: 16
  turns: true
  iterations: 18
  rho: 0.01
  sigma: [35, 16, 10]
  dual_step: 1.85
  noise_weight: 0.5
