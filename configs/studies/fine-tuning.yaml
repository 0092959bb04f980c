format: 1
description: A frozen FFDNet with a learned schedule, against one that is fine-tuned too
base: unrolled-ffdnet
settings: {model.iterations: 6, train.steps: 100, train.validation_batches: 2}
grid:
  train.freeze_denoiser: [true, false]
