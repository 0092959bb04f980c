format: 1
description: Unrolled, for any shot of up to 32 frames
model:
  solver: admm
  denoiser: unet
  options:
    patch_size: [2, 2, 2]
    widths: [40, 56, 80]
    blocks: [2, 2, 2]
    strides:
    - [1, 2, 2]
    - [2, 2, 2]
  weights: null
  iterations: 8
  shared: true
  rho: [0.05]
  sigma: [60.0, 10.0]
  dual_step: [0.0]
  noise_weight: [0.0]
  hold: null
  guess_grain: 1
  warm_up: 0
  sketch: false
  sketch_from: null
  steady_component: false
  mirrors: false
  turns: false
  tolerance: 0.0
  learn: [rho, sigma]
  max_frames: 32
  max_solved_frames: null
data:
  scenes: {layers: 0.31, footage: 0.17, cutouts: 0.06, event: 0.14, excerpt: 0.1,
    pulse: 0.04, sample: 0.11, backlit: 0.04, shell: 0.02, brief: 0.01}
  folder: data/clips/train
  videos: null
  pairs: null
  shots: null
  split: {validation: 0.1, test: 0.1, seed: 0}
  augment: []
  frames: [8, 8]
  height: [48, 48]
  width: [48, 48]
  size_step: 4
  shapes:
  - [1, 48, 48]
  - [3, 48, 48]
  - [5, 48, 32]
  - [8, 48, 32]
  - [8, 48, 32]
  - [8, 48, 32]
  - [14, 48, 24]
  - [16, 40, 32]
  - [24, 48, 24]
  - [32, 48, 24]
  batch: 4
  batch_voxels: 60000
  mask:
    file: null
    element: [1.0, 5.0]
    tile: 32
    open: [0.25, 0.65]
    grey: 0.8
    fine: 0.52
    misalignment: [0.01, 0.15]
  noise:
    share: 0.45
    peak: [1000.0, 200000.0]
    gain: [8.0, 24.0]
    read_noise: [2.0, 12.0]
    correlation: [0.5, 1.3]
    correlated: 0.3
    saturated: 0.02
    defective: 0.05
  shear: [0.5, 2.0]
  whole_shear: 0.87
  blur: 0.0
  optics_blur: [0.4, 1.2]
  optics_blurred: 0.06
  unsheared: 0.06
  second_view: 0.03
  headroom: [0.95, 1.6]
  rig: null
validation:
  folder: data/clips/val
  shapes:
  - [8, 64, 64]
  - [20, 64, 48]
train:
  job: unrolled
  init: runs/cup-short-1/model.safetensors
  steps: 6000
  minutes: null
  optimizer: muon
  learning_rate: 0.0015
  weight_decay: 0.02
  scheduler: {kind: linear, warmup: null, interval: null, factor: 0.5}
  decay: 0.8
  clip_norm: 1.0
  accumulate: 1
  precision: auto
  ema: null
  keep: last
  early_stopping: null
  loss: {kind: psnr, stages: 0.15, floor: 3.0e-05}
  sigma: [1.0, 75.0]
  window: 4
  equivariance: 1.0
  strip: null
  freeze_denoiser: false
  prune: 0.0
  learn_mask: false
  recompute: false
  seed: 1
  validate_every: 1000
  validation_batches: 8
  workers: 0
  devices: 1
  nodes: 1
  output: null
