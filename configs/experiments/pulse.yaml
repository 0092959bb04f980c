format: 1
description: A generated pulse of the size of the paper's reflected one
scenes: generated:pulse:320x320:1
models: [twist, pnp-tv, pnp-ircnn, pnp-dncnn, pnp-ffdnet, cup-lab]
frames: 16
psnr: film
