format: 1
extends: cup-short.yaml
description: A wider and deeper cup-short, from random weights
model: {options: {widths: [64, 80, 128]}, iterations: 12}
train: {init: null, learning_rate: 2.0e-3}
