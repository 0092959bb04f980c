format: 1
extends: cup-short
description: Continues cup-short, at a batch size for one large GPU
model: {weights: null}
data:
  shapes: [[1, 64, 64], [3, 64, 64], [5, 64, 64], [8, 64, 64], [8, 96, 48], [8, 128, 64], [11, 72, 56], [14, 72, 56],
    [16, 96, 48], [24, 72, 56], [32, 96, 48]]
  batch_voxels: 1000000
train: {init: cup-short, seed: 11, steps: 9000, learning_rate: 1.5e-3, validate_every: 3000, workers: 4}
