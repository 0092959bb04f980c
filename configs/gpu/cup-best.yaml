format: 1
extends: cup-fast.yaml
description: Continues cup-best, at a batch size for one large GPU
model: {iterations: 18, mirrors: true}
train: {init: cup-best, prune: 0.6}
