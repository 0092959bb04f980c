format: 1
extends: dncnn
description: IRCNN at five noise levels, the denoiser of pnp-ircnn
model: {denoiser: ircnn, weights: ircnn}
data: {batch: 10}
train: {sigma: [4, 60], steps: 1500}
