"""Adapt `cup-lab` to a directory of measured shots, without their true videos.

python measured_shots.py [STEP_COUNT]

A few steps show the procedure. A real adaptation takes hundreds, and dozens of shots.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import torch

import unfold

step_count = int(sys.argv[1]) if len(sys.argv) > 1 else 8
directory = Path(tempfile.mkdtemp(prefix="measured-shots-", dir="."))

# A stand-in for your lab: a rig file, as `cup-unfold calibrate` writes it, and noisy shots of turning fringes.
rng = np.random.default_rng(0)
mask = np.kron(rng.random((16, 16)) < 0.5, np.ones((2, 2), np.float32))
unfold.Rig(mask=mask, dark=100, gain=4, read_noise=3).save(directory / "rig.yaml")
operator = unfold.CUPOperator(torch.from_numpy(mask), frames=24)
time, row, column = np.ogrid[:24, -16:16, -16:16]
(directory / "shots").mkdir()
for index in range(10):
    angle = rng.uniform(0, np.pi) + 0.03 * time
    video = 250 * (1 + np.cos(0.4 * (row * np.sin(angle) + column * np.cos(angle))))
    signal = operator.forward(torch.from_numpy(video).float()[None])[0].numpy()
    np.save(directory / "shots" / f"shot_{index}.npy", rng.normal(100 + signal, np.sqrt(4 * signal + 3**2)))

# The same as: cup-unfold train self-supervised --set data.shots=... --set data.rig=...
settings = {"data.shots": str(directory / "shots"), "data.rig": str(directory / "rig.yaml"), "train.steps": step_count}
result = unfold.train(unfold.load_config("self-supervised", settings), directory / "run")
before, after = result.initial_scores["val/held_out"], result.scores["val/held_out"]
print(f"held-out score: {before:.2f} dB before, {after:.2f} dB after")
print(f"kept the weights of step {result.checkpoint_step}; 0 means that no gain was significant")

shot = directory / "shots" / "shot_0.npy"
unfold.reconstruct(shot, rig=directory / "rig.yaml", model=result.checkpoint).save(directory / "video.tif")
print(f"wrote {directory / 'video.tif'}")
