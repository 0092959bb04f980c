format: 1
description: Twelve stages that share one FFDNet, fine-tuned end to end
model:
  denoiser: ffdnet
  weights: unrolled-ffdnet
  warm_up: 32
  turns: true
  iterations: 12
  rho: 0.01
  sigma: [35, 16, 10]
  dual_step: 1.75
  learn: [rho, sigma, dual_step]
data:
  scenes: {layers: 0.68, footage: 0.32}
  frames: [6, 8]
  height: 56
  width: 48
  batch: 1
  headroom: [0.95, 1.6]
  noise: {share: 0}
validation: {frames: 8, height: 64, width: 64, batch: 3, headroom: 1}
train:
  init: ffdnet
  steps: 560
  learning_rate: 1.2e-4
  decay: 0.9
  loss: {kind: psnr}
  validate_every: 560
