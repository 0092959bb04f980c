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
  steady_component: false
  mirrors: true
  turns: false
  tolerance: 0.0
  learn: [rho, sigma, dual_step]
  max_frames: 12
  max_solved_frames: null
data:
  scenes: {layers: 0.68, footage: 0.32}
  folder: data/clips/train
  videos: null
  pairs: null
  shots: null
  split: {validation: 0.1, test: 0.1, seed: 0}
  augment: []
  frames: [6, 12]
  height: [48, 48]
  width: [48, 48]
  size_step: 4
  shapes: [[6, 48, 48], [8, 48, 48], [8, 64, 40], [8, 64, 40], [8, 48, 48], [9, 48, 40], [12, 48, 32]]
  batch: 4
  batch_voxels: null
  mask:
    file: null
    element: [1.5, 3.0]
    tile: 32
    open: [0.5, 0.5]
    grey: 0.8
    fine: 0.92
    misalignment: [0.0, 0.0]
  noise:
    share: 0.08
    peak: [3000.0, 2000000.0]
    gain: [16.0, 16.0]
    read_noise: [5.0, 5.0]
    correlation: [0.0, 0.0]
    correlated: 1.0
    saturated: 0.0
    defective: 0.0
  shear: [1.0, 1.0]
  whole_shear: 0.0
  blur: 0.0
  optics_blur: [0.4, 1.2]
  optics_blurred: 0.0
  unsheared: 0.0
  second_view: 0.0
  headroom: [0.95, 1.7]
  rig: null
validation: {frames: 8, headroom: 1, height: 96, width: 96, folder: data/clips/val}
train:
  job: unrolled
  init: runs/cup-best-3/model.safetensors
  steps: 3200
  minutes: null
  optimizer: muon
  learning_rate: 0.0007
  weight_decay: 0.02
  scheduler: {kind: linear, warmup: null, interval: null, factor: 0.5}
  decay: 0.9
  clip_norm: 1.0
  accumulate: 1
  precision: auto
  ema: null
  keep: last
  early_stopping: null
  loss: {kind: psnr, stages: 0.0, floor: 0.0001}
  sigma: [1.0, 75.0]
  window: 4
  equivariance: 1.0
  strip: null
  freeze_denoiser: false
  prune: 0.56
  learn_mask: false
  recompute: false
  seed: 6
  validate_every: 800
  validation_batches: 6
  workers: 0
  devices: 1
  nodes: 1
  output: null
