format: 1
description: auto against three models, over frame counts, masks and noise
scenes: ["generated:layers:48x40:201", "generated:cavitation:48x40:202"]
models: [twist, cup-lab, cup-short, auto]
frames: [2, 4, 8, 16, 24]
mask: [binary, grey]
peak: [null, 5000]
psnr: film
