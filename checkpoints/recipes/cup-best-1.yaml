format: 1
description: cup-fast with more stages, each averaged over mirror images; the sharpest
model:
  solver: admm
  denoiser: spacetime
  options:
    width: 32
    blocks: 2
    cell: [1, 2, 2]
    step: 0.03
    carry: 0.6
  weights: null
  iterations: 18
  shared: false
  rho: [0.05]
  sigma: [40.0, 15.0]
  dual_step: [0.3]
  noise_weight: [0.0]
  hold: null
  guess_grain: 1
  warm_up: 0
  sketch: false
  sketch_from: null
  mirrors: true
  turns: false
  tolerance: 0.0
  learn: [rho, sigma, dual_step]
data:
  scenes: {layers: 0.68, footage: 0.32}
  folder: data/clips/train
  frames: [6, 10]
  height: [48, 48]
  width: [48, 48]
  size_step: 4
  batch: 4
  mask:
    file: null
    element: [1.0, 1.0]
    tile: 32
    open: [0.5, 0.5]
    grey: 0.0
  noise:
    share: 0.05
    peak: [200000.0, 2000000.0]
    gain: [16.0, 16.0]
    read_noise: [5.0, 5.0]
    saturated: 0.0
  shear: [1.0, 1.0]
  whole_shear: 0.0
  unsheared: 0.0
  second_view: 0.0
  headroom: [0.95, 1.7]
  rig: null
validation: {frames: 8, headroom: 1, height: 96, width: 96, folder: data/clips/val}
train:
  job: unrolled
  init: runs/cup-fast-2/model.safetensors
  steps: 2200
  minutes: null
  learning_rate: 0.0013
  weight_decay: 0.02
  decay: 0.9
  loss: {kind: psnr, stages: 0.0}
  sigma: [1.0, 75.0]
  window: 4
  strip: null
  freeze_denoiser: false
  learn_mask: false
  recompute: false
  seed: 2
  validate_every: 2200
  validation_batches: 6
  workers: 0
  devices: 1
  nodes: 1
  output: null
