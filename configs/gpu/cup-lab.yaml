format: 1
extends: cup-lab
description: Continues cup-lab, at a batch size for one large GPU
model: {weights: null}
data:
  scenes: {event: 0.23, brief: 0.05, oscillation: 0.13, decay: 0.1, front: 0.06, pulse: 0.07, shell: 0.14, backlit: 0.1,
    sample: 0.11, static: 0.01}
  shapes: [[16, 80, 64], [27, 96, 64], [32, 64, 64], [48, 80, 80], [56, 80, 80], [64, 128, 64], [90, 104, 56], [160, 112, 64]]
  batch_voxels: 40000000
  mask: {misalignment: [0.01, 0.2]}
  noise: {peak: [500, 100000], correlation: [0.4, 0.9], correlated: 0.25, defective: 0.08}
  shear: [0.5, 2]
  optics_blurred: 0.4
  whole_sensor_probability: 0.45
  skew: [0, 0.1]
  unsheared: 0.1
validation: {shapes: [[40, 80, 64], [72, 96, 48]], batch_voxels: 3000000, whole_sensor_probability: 0,
  optics_blurred: 0.3, noise: {peak: [1200, 100000]}}
train:
  init: cup-lab
  seed: 12
  strip: null
  minibatches: 6
  steps: 6000
  learning_rate: 1.3e-3
  loss: {kind: psnr, floor: 1.0e-4, stages: 0.1}
  validate_every: 3000
  workers: 13
