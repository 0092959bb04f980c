format: 1
description: The multiscale sparse denoiser MSBTD in PnP-ADMM
model:
  denoiser: msbtd
  options: {patch: [6, 6], stride: [3, 3], window: [12, 12], neighbours: 10, clusters: 20, passes: 1,
    sparsity: 1.5, smoothing: 0.6}
  iterations: 24
  rho: 0.01
  sigma: [50, 8]
  dual_step: 1.3
  noise_weight: 1
