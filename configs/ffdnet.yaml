format: 1
description: FFDNet for white Gaussian noise, the denoiser of pnp-ffdnet
model:
  denoiser: ffdnet
  weights: ffdnet
  iterations: 40
  rho: 0.01
  sigma: [60, 8]
  noise_weight: 1
data:
  scenes: {still: 0.3, crisp: 0.3, collage: 0.4}
  frames: 1
  height: 64
  width: 64
  batch: 12
validation: {height: 128, width: 128}
train:
  job: denoiser
  sigma: [2, 75]
  seed: 1
  steps: 5500
  learning_rate: 1.0e-3
  decay: 0.8
  loss: {kind: rmse}
  validate_every: 1000
