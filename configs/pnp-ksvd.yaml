format: 1
description: K-SVD in PnP-ADMM
model:
  denoiser: ksvd
  options: {stride: 3, tolerance: 0.8}
  iterations: 24
  rho: 0.01
  sigma: [50, 8]
  dual_step: 1.3
  noise_weight: 1
