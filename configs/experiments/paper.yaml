# Needs `cup-unfold fetch benchmark` and the bm3d extra.
format: 1
description: The paper's three tables, with our models as further rows
scenes: [data/benchmark/runner.mat, data/benchmark/kobe.npz, data/benchmark/traffic.mat, data/benchmark/drop.mat, data/benchmark/crash.npz]
models: [twist, pnp-tv, pnp-ksvd, pnp-msbtd, pnp-bm3d, pnp-ircnn, pnp-dncnn, pnp-ffdnet, pnp-matched, unrolled-ffdnet, cup-fast, cup-best, cup-short, cup-lab]
frames: 8
