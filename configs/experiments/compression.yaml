# Needs `cup-unfold fetch benchmark`.
format: 1
description: Quality and time against the compression ratio
scenes: data/benchmark/drop.mat
models: [pnp-tv, pnp-ffdnet, cup-lab]
frames: [4, 8, 16, 24, 39]
