format: 1
description: Kinds of event that no model was trained on, through a grey mask and a noisy detector
scenes: ["generated:discharge:96x96:101", "generated:discharge:96x96:102", "generated:rotor:96x96:101", "generated:rotor:96x96:102", "generated:cavitation:96x96:101", "generated:cavitation:96x96:102"]
models: [pnp-ffdnet, cup-lab]
frames: 40
mask: grey
peak: 15000
psnr: film
