format: 1
description: Unrolled, for long and noisy shots through measured masks
model:
  solver: admm
  denoiser: spacetime
  options:
    width: 64
    blocks: 2
    cell: [4, 4, 4]
    head: 1
    detail: true
    step: 0.03
    carry: 0.7
    follow: 0
    leak: 0.1
    normalize_peak: true
  weights: null
  iterations: 12
  shared: false
  rho: [0.05]
  sigma: [25.0]
  dual_step: [0.3]
  noise_weight: [0.5]
  hold: null
  guess_grain: 1
  warm_up: 0
  sketch: true
  sketch_from: null
  steady_component: true
  mirrors: false
  turns: false
  tolerance: 0.0
  learn: [rho, sigma, dual_step, noise_weight]
  max_frames: null
  max_solved_frames: 160
data:
  scenes: {event: 0.22, brief: 0.08, oscillation: 0.11, decay: 0.1, front: 0.06, pulse: 0.07,
    shell: 0.14, backlit: 0.1, sample: 0.11, static: 0.01}
  folder: data/clips/train
  videos: null
  pairs: null
  shots: null
  split: {validation: 0.1, test: 0.1, seed: 0}
  augment: []
  frames: [24, 88]
  height: [64, 112]
  width: [80, 128]
  size_step: 4
  shapes:
  - [16, 80, 64]
  - [27, 96, 64]
  - [32, 64, 64]
  - [48, 80, 80]
  - [48, 80, 80]
  - [64, 128, 64]
  - [90, 104, 56]
  - [160, 112, 64]
  batch: 2
  batch_voxels: 3000000
  mask:
    file: null
    element: [1.0, 7.0]
    tile: 32
    open: [0.2, 0.6]
    grey: 0.8
    fine: 0.0
    misalignment: [0.01, 0.2]
  noise:
    share: 0.85
    peak: [1200.0, 100000.0]
    gain: [8.0, 24.0]
    read_noise: [2.0, 12.0]
    correlation: [0.4, 0.9]
    correlated: 0.25
    saturated: 0.05
    defective: 0.08
  shear: [0.5, 2.0]
  whole_shear: 0.8
  blur: 0.0
  optics_blur: [0.4, 1.2]
  optics_blurred: 0.3
  unsheared: 0.1
  second_view: 0.03
  headroom: [1.0, 1.0]
  rig: null
validation:
  scenes: {event: 3, backlit: 1, shell: 1, sample: 1}
  frames: [32, 100]
  height: 112
  width: 64
  shapes:
  - [40, 80, 64]
  - [72, 96, 48]
  folder: data/clips/val
train:
  job: unrolled
  init: runs/cup-lab-8/model.safetensors
  steps: 2070
  minutes: null
  optimizer: muon
  learning_rate: 0.001
  weight_decay: 0.02
  scheduler: {kind: linear, warmup: null, interval: null, factor: 0.5}
  decay: 0.75
  clip_norm: 1.0
  accumulate: 1
  precision: auto
  ema: null
  keep: last
  early_stopping: null
  loss: {kind: psnr, stages: 0.15, floor: 0.0001}
  sigma: [1.0, 75.0]
  window: 4
  equivariance: 1.0
  strip: null
  freeze_denoiser: false
  prune: 0.0
  learn_mask: false
  recompute: false
  seed: 11
  validate_every: 1000
  validation_batches: 2
  workers: 4
  devices: 1
  nodes: 1
  output: null
