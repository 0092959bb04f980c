format: 1
extends: ffdnet
description: DnCNN for white Gaussian noise, the denoiser of pnp-dncnn
model: {denoiser: dncnn, weights: dncnn}
data: {height: 40, width: 40, batch: 8}
validation: {height: 96, width: 96}
train: {sigma: 25, steps: 1000, learning_rate: 1.5e-3}
