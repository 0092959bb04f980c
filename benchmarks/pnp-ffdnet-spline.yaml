format: 1
extends: pnp-ffdnet
description: pnp-ffdnet from the spline fit, to compare denoisers from the same start
model: {sketch_from: 32}
