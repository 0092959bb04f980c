format: 1
extends: pnp-ffdnet
description: BM3D in PnP-ADMM, a slow baseline that needs the bm3d extra
model: {denoiser: bm3d, weights: null, turns: false, iterations: 12}
