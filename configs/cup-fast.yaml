format: 1
description: Unrolled, for short and clean shots through a fine binary mask
model:
  denoiser: spacetime
  options: {width: 32, blocks: 2, cell: [1, 2, 2], step: 0.03, carry: 0.6}
  weights: cup-fast
  iterations: 11
  shared: false
  rho: 0.05
  sigma: [40, 15]
  dual_step: 0.3
  learn: [rho, sigma, dual_step]
  max_frames: 12
data:
  scenes: {layers: 0.68, footage: 0.32}
  frames: [6, 10]
  height: 48
  width: 48
  batch: 4
  headroom: [0.95, 1.7]
  noise: {share: 0.05, peak: [200000, 2000000]}
validation: {frames: 8, headroom: 1, height: 96, width: 96}
train:
  seed: 1
  steps: 4200
  learning_rate: 2.0e-3
  decay: 0.9
  loss: {kind: psnr}
  validate_every: 1000
  validation_batches: 6
