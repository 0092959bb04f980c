format: 1
description: Unrolled, for deep and noisy shots through measured masks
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
  mirrors: false
  turns: false
  tolerance: 0.0
  learn: [rho, sigma, dual_step, noise_weight]
data:
  scenes: {event: 0.42, brief: 0.15, oscillation: 0.28, decay: 0.15}
  folder: data/clips/train
  frames: [24, 88]
  height: [64, 112]
  width: [80, 128]
  size_step: 4
  batch: 2
  mask:
    file: null
    element: [1.0, 7.0]
    tile: 32
    open: [0.2, 0.6]
    grey: 0.8
  noise:
    share: 0.85
    peak: [1200.0, 100000.0]
    gain: [8.0, 24.0]
    read_noise: [2.0, 12.0]
    saturated: 0.05
  shear: [0.5, 1.5]
  whole_shear: 0.8
  unsheared: 0.15
  second_view: 0.03
  headroom: [1.0, 1.0]
  rig: null
validation:
  scenes: {event: 3, discharge: 1, rotor: 1, cavitation: 1}
  frames: [32, 100]
  height: 112
  width: 64
  folder: data/clips/val
train:
  job: unrolled
  init: runs/cup-lab-3/model.safetensors
  steps: 1300
  minutes: null
  learning_rate: 0.0008
  weight_decay: 0.02
  decay: 0.75
  loss: {kind: rmse, stages: 0.3}
  sigma: [1.0, 75.0]
  window: 4
  strip: 28
  freeze_denoiser: false
  learn_mask: false
  recompute: false
  seed: 2
  validate_every: 650
  validation_batches: 10
  workers: 0
  devices: 1
  nodes: 1
  output: null
