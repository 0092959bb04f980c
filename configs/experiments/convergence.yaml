format: 1
description: The change per iteration, and the two bounds that the proof of convergence rests on
scenes: generated:layers:96x96:3
models: [pnp-tv, pnp-ircnn, pnp-dncnn, pnp-ffdnet, pnp-ffdnet-paper]
convergence: true
