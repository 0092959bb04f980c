# python train.py fine-tune --set data.videos=my_videos --set data.rig=rig.yaml
# python train.py fine-tune --set data.rig=rig.yaml --set data.frames=100 --set "data.scenes={decay: 1}"
# Without a rig file, set data.mask.file, data.noise.gain and data.noise.read_noise instead.
format: 1
extends: cup-lab
description: cup-lab, fine-tuned to one rig or to your own videos
model: {weights: null}
data:
  frames: [48, 128]
  height: 128
  width: 96
  batch: 1
  noise: {share: 1, peak: [3000, 50000], gain: 16, read_noise: 5}
  whole_shear: 1
  unsheared: 0
  second_view: 0
validation: {frames: 100, height: 128, width: 64}
train:
  init: cup-lab
  steps: 1000
  learning_rate: 1.5e-3
  decay: 0.7
  ema: 0.97  # a run that train.minutes ends early has no decay of the learning rate to average its noise
  keep: best
  strip: 32
  validate_every: 200
  validation_batches: 12
