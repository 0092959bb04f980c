format: 1
extends: quick
description: A binary code that trains together with the network, exported as mask.png
data:
  mask: {tile: 8}
train: {learn_mask: true}
