format: 1
description: Twelve stages that share one FFDNet, fine-tuned end to end
model:
  solver: admm
  denoiser: ffdnet
  options: {}
  weights: null
  iterations: 12
  shared: true
  rho: [0.01]
  sigma: [35.0, 16.0, 10.0]
  dual_step: [1.75]
  noise_weight: [0.0]
  hold: null
  guess_grain: 1
  warm_up: 32
  sketch: false
  mirrors: false
  turns: true
  tolerance: 0.0
  learn: [rho, sigma, dual_step]
data:
  scenes: {layers: 0.68, footage: 0.32}
  folder: data/clips/train
  frames: [6, 8]
  height: [56, 56]
  width: [48, 48]
  size_step: 4
  batch: 1
  mask:
    file: null
    element: [1.0, 1.0]
    tile: 32
    open: [0.5, 0.5]
    grey: 0.0
  noise:
    share: 0.0
    peak: [2000.0, 200000.0]
    gain: [16.0, 16.0]
    read_noise: [5.0, 5.0]
    saturated: 0.0
  shear: [1.0, 1.0]
  whole_shear: 0.0
  unsheared: 0.0
  second_view: 0.0
  headroom: [0.95, 1.6]
  rig: null
validation: {frames: 8, height: 64, width: 64, batch: 3, headroom: 1, folder: data/clips/val}
train:
  job: unrolled
  init: ffdnet
  steps: 560
  minutes: null
  learning_rate: 0.00012
  weight_decay: 0.02
  decay: 0.9
  loss: {kind: psnr, stages: 0.0}
  sigma: [1.0, 75.0]
  window: 4
  strip: null
  freeze_denoiser: false
  learn_mask: false
  recompute: false
  seed: 0
  validate_every: 560
  validation_batches: 4
  workers: 0
  devices: 1
  nodes: 1
  output: null
