format: 1
description: Pure PnP with an FFDNet that was trained on what it meets inside a CUP reconstruction
model:
  solver: admm
  denoiser: ffdnet
  options: {}
  weights: null
  iterations: 18
  shared: true
  rho: [0.01]
  sigma: [35.0, 16.0, 10.0]
  dual_step: [1.85]
  noise_weight: [0.5]
  hold: null
  guess_grain: 1
  warm_up: 16
  sketch: false
  mirrors: false
  turns: true
  tolerance: 0.0
  learn: []
  sketch_from: 32
data:
  scenes: {layers: 0.45, footage: 0.2, event: 0.35}
  folder: data/clips/train
  frames: [4, 24]
  height: [48, 48]
  width: [32, 32]
  size_step: 4
  batch: 1
  mask:
    file: null
    element: [1.0, 2.5]
    tile: 32
    open: [0.5, 0.5]
    grey: 0.3
  noise:
    share: 0.4
    peak: [2000.0, 100000.0]
    gain: [16.0, 16.0]
    read_noise: [5.0, 5.0]
    saturated: 0.0
  shear: [1.0, 1.0]
  whole_shear: 0.0
  unsheared: 0.0
  second_view: 0.0
  headroom: [0.95, 1.6]
  rig: null
validation: {frames: 8, height: 64, width: 64, batch: 2, headroom: 1, folder: data/clips/val}
train:
  job: matched
  init: ffdnet
  steps: 800
  minutes: null
  learning_rate: 0.00015
  weight_decay: 0.02
  decay: 0.9
  loss: {kind: psnr, stages: 0.0}
  sigma: [1.0, 75.0]
  window: 6
  strip: null
  freeze_denoiser: false
  learn_mask: false
  recompute: false
  seed: 0
  validate_every: 800
  validation_batches: 4
  workers: 0
  devices: 1
  nodes: 1
  output: null
