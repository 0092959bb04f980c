format: 1
description: Pure PnP with an FFDNet that was trained on what it meets inside a CUP reconstruction
model:
  denoiser: ffdnet
  weights: pnp-matched
  warm_up: 16
  sketch_from: 32
  turns: true
  iterations: 18
  rho: 0.01
  sigma: [35, 16, 10]
  dual_step: 1.85
  noise_weight: 0.5
data:
  scenes: {layers: 0.45, footage: 0.2, event: 0.35}
  frames: [4, 24]
  height: 48
  width: 32
  batch: 1
  headroom: [0.95, 1.6]
  mask: {element: [1, 2.5], grey: 0.3}
  noise: {share: 0.4, peak: [2000, 100000]}
validation: {frames: 8, height: 64, width: 64, batch: 2, headroom: 1}
train:
  job: matched
  init: ffdnet
  window: 6
  steps: 800
  learning_rate: 1.5e-4
  decay: 0.9
  loss: {kind: psnr}
  validate_every: 800
