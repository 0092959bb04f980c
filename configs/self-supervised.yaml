# python train.py self-supervised --set data.shots=my_shots --set data.rig=rig.yaml
format: 1
extends: cup-lab
description: cup-lab, adapted to measured shots without their true videos
model: {weights: null}
data:
  height: 128
  width: 64
  batch: 1
  split: {validation: 0.2, test: 0}
validation: {width: 128}
train:
  job: self-supervised
  equivariance: 3
  init: cup-lab
  steps: 500
  learning_rate: 4.0e-4
  decay: 0.5
  ema: 0.96
  loss: {kind: rmse, stages: 0}
  strip: null
  validate_every: 125
  validation_batches: 16
