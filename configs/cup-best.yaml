format: 1
extends: cup-fast
description: cup-fast with more stages, each averaged over mirror images; the sharpest
model: {weights: cup-best, iterations: 18, mirrors: true}
train: {init: cup-fast, seed: 2, steps: 2200, learning_rate: 1.3e-3, validate_every: 2200}
