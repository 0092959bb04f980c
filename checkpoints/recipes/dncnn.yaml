format: 1
description: DnCNN for white Gaussian noise, the denoiser of pnp-dncnn
model:
  solver: admm
  denoiser: dncnn
  options: {}
  weights: null
  iterations: 40
  shared: true
  rho: [0.01]
  sigma: [60.0, 8.0]
  dual_step: [1.0]
  noise_weight: [1.0]
  hold: null
  guess_grain: 1
  warm_up: 0
  sketch: false
  mirrors: false
  turns: false
  tolerance: 0.0
  learn: []
data:
  scenes: {still: 0.3, crisp: 0.3, collage: 0.4}
  folder: data/clips/train
  frames: [1, 1]
  height: [40, 40]
  width: [40, 40]
  size_step: 4
  batch: 8
  mask:
    file: null
    element: [1.0, 1.0]
    tile: 32
    open: [0.5, 0.5]
    grey: 0.0
  noise:
    share: 0.5
    peak: [2000.0, 200000.0]
    gain: [16.0, 16.0]
    read_noise: [5.0, 5.0]
    saturated: 0.0
  shear: [1.0, 1.0]
  whole_shear: 0.0
  unsheared: 0.0
  second_view: 0.0
  headroom: [1.0, 1.0]
  rig: null
validation: {height: 96, width: 96, folder: data/clips/val}
train:
  job: denoiser
  init: null
  steps: 1000
  minutes: null
  learning_rate: 0.0015
  weight_decay: 0.02
  decay: 0.8
  loss: {kind: rmse, stages: 0.0}
  sigma: [25.0, 25.0]
  window: 4
  strip: null
  freeze_denoiser: false
  learn_mask: false
  recompute: false
  seed: 1
  validate_every: 1000
  validation_batches: 4
  workers: 0
  devices: 1
  nodes: 1
  output: null
