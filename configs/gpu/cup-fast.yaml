format: 1
extends: cup-fast
description: Continues cup-fast, at a batch size for one large GPU
model: {weights: null}
data:
  shapes: [[6, 64, 64], [8, 64, 64], [8, 96, 48], [8, 128, 64], [12, 64, 48]]
  batch_voxels: 800000
  mask: {element: [1.5, 3], grey: 0.8, fine: 0.92}
  noise: {share: 0.08, peak: [3000, 2000000]}
train: {init: cup-fast, prune: 0.75, seed: 11, steps: 9000, learning_rate: 2.0e-3, validate_every: 3000, workers: 4}
