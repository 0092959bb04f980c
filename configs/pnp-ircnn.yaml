format: 1
extends: pnp-ffdnet
description: A frozen IRCNN in PnP-ADMM, a baseline
model: {denoiser: ircnn, weights: ircnn}
