format: 1
extends: pnp-ffdnet
description: A frozen DnCNN in PnP-ADMM, a baseline
# Far below its own level of 25, the network would see frames stretched beyond any that it knows.
model: {denoiser: dncnn, weights: dncnn, sigma: [35, 22, 19]}
