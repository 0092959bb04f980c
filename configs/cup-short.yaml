format: 1
description: Unrolled, for any shot of up to 32 frames
model:
  denoiser: unet
  options: {patch_size: [2, 2, 2], widths: [40, 56, 80], blocks: [2, 2, 2], strides: [[1, 2, 2], [2, 2, 2]]}
  weights: cup-short
  iterations: 8
  rho: 0.05
  sigma: [60, 10]
  dual_step: 0
  learn: [rho, sigma]
  max_frames: 32
data:
  scenes: {layers: 0.31, footage: 0.17, cutouts: 0.06, event: 0.14, excerpt: 0.1, pulse: 0.04, sample: 0.11,
    backlit: 0.04, shell: 0.02, brief: 0.01}
  shapes: [[1, 48, 48], [3, 48, 48], [5, 48, 32], [8, 48, 32], [8, 48, 32], [8, 48, 32], [14, 48, 24], [16, 40, 32],
    [24, 48, 24], [32, 48, 24]]
  batch_voxels: 60000
  mask: {element: [1, 5], open: [0.25, 0.65], grey: 0.8, fine: 0.52, misalignment: [0.01, 0.15]}
  noise: {share: 0.45, peak: [1000, 200000], gain: [8, 24], read_noise: [2, 12], correlation: [0.5, 1.3],
    correlated: 0.3, saturated: 0.02, defective: 0.05}
  shear: [0.5, 2]
  whole_shear: 0.87
  optics_blurred: 0.06
  unsheared: 0.06
  second_view: 0.03
  headroom: [0.95, 1.6]
validation: {shapes: [[8, 64, 64], [20, 64, 48]]}
train:
  steps: 7000
  learning_rate: 2.0e-3
  decay: 0.6
  loss: {kind: psnr, floor: 3.0e-5, stages: 0.15}
  validate_every: 600
  validation_batches: 8
