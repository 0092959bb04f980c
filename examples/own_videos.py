"""Train a small network on a directory of your own videos, and reconstruct one that it has not seen.

python own_videos.py [STEP_COUNT]
"""

import json
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch

import unfold

step_count = int(sys.argv[1]) if len(sys.argv) > 1 else 200
directory = Path(tempfile.mkdtemp(prefix="own-videos-", dir="."))

# A stand-in for your files, which may be of any format that `unfold.read_video` takes: rings that expand and fade.
rng = np.random.default_rng(0)
time, row, column = np.ogrid[:8, :32, :32]
(directory / "videos").mkdir()
for index in range(40):
    radius = np.hypot(row - rng.uniform(8, 24), column - rng.uniform(8, 24))
    video = np.exp(-(((radius - 2 - rng.uniform(1, 2) * time) / 2) ** 2) - time / 8)
    np.save(directory / "videos" / f"ring_{index}.npy", video)

# The same as: cup-unfold train quick --set data.videos=... --set train.steps=... --set train.output=...
config = unfold.load_config("quick", {"data.videos": str(directory / "videos"), "train.steps": step_count})
result = unfold.train(config, directory / "run")
print(f"validation PSNR: {result.initial_scores['val/psnr']:.1f} dB before, {result.scores['val/psnr']:.1f} dB after")
print(f"test PSNR: {result.scores['test/psnr']:.1f} dB")

test_file = json.loads((directory / "run" / "split.json").read_text())["test"][0]
truth = torch.from_numpy(unfold.read_video(test_file)).float()
mask = torch.from_numpy(rng.random((32, 32)) < 0.5).float()
streak = unfold.CUPOperator(mask, frames=len(truth)).forward(truth[None])[0]
unfold.reconstruct(streak, mask, result.checkpoint).save(directory / "video.tif")
print(f"wrote {directory / 'video.tif'}")
