format: 1
description: Unrolled, for long and noisy shots through measured masks
model:
  denoiser: spacetime
  options: {width: 64, blocks: 2, cell: [4, 4, 4], head: 1, detail: true, step: 0.03, carry: 0.7, follow: 0, leak: 0.1,
    normalize_peak: true}
  weights: cup-lab
  iterations: 12
  shared: false
  sketch: true
  steady_component: true
  max_solved_frames: 160
  rho: 0.05
  sigma: 25
  dual_step: 0.3
  noise_weight: 0.5
  learn: [rho, sigma, dual_step, noise_weight]
data:
  scenes: {event: 0.42, brief: 0.15, oscillation: 0.28, decay: 0.15}
  frames: [24, 88]
  height: [64, 112]
  width: [80, 128]
  batch: 2
  mask: {element: [1, 7], open: [0.2, 0.6], grey: 0.8}
  noise: {share: 0.85, peak: [1200, 100000], gain: [8, 24], read_noise: [2, 12], saturated: 0.05}
  shear: [0.5, 1.5]
  whole_shear: 0.8
  unsheared: 0.15
  second_view: 0.03
validation:
  scenes: {event: 3, backlit: 1, shell: 1, sample: 1}
  frames: [32, 100]
  height: 112
  width: 64
train:
  seed: 2
  strip: 28
  steps: 1300
  learning_rate: 8.0e-4
  decay: 0.75
  loss: {kind: rmse, stages: 0.3}
  validate_every: 650
  validation_batches: 10
