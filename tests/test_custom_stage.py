"""A stage type that the package does not know."""

from pathlib import Path

import numpy as np
import pytest
import torch
from simulator import make_mask, make_moving_spot, psnr, simulate_streak

import unfold
from unfold.inference.strips import solve
from unfold.stages import registry

CONFIG = """
model: {denoiser: momentum, options: {kernel_size: 3}, iterations: 4, dual_step: 0.3}
data: {frames: 4, height: 16, width: 16, batch: 2, noise: {share: 0}}
train: {steps: 30, learning_rate: 0.02, validation_batches: 1}
"""


class MomentumStage(unfold.Stage):
    alignment = 6

    def __init__(self, kernel_size: int = 5):
        super().__init__()
        self.conv = torch.nn.Conv3d(2, 1, kernel_size, bias=False)
        torch.nn.init.zeros_(self.conv.weight)
        self.strip_widths = []

    def prepare(self, shot, initial):
        self.strip_widths.append(initial.video.shape[-1])
        return torch.zeros_like(initial.video)

    def forward(self, inputs, state):
        momentum = 0.5 * state + inputs.video - inputs.previous
        kernel = self.conv.weight - self.conv.weight.mean((2, 3, 4), keepdim=True)
        channels = torch.nn.functional.pad(torch.stack([inputs.video, momentum], 1), (1,) * 6, "replicate")
        return unfold.StageOutput(inputs.video + torch.nn.functional.conv3d(channels, kernel)[:, 0], momentum)


@pytest.fixture(autouse=True)
def _register_stage(monkeypatch):
    monkeypatch.setattr(registry, "_STAGE_TYPES", dict(registry._STAGE_TYPES))
    unfold.register_stage("momentum", MomentumStage)
    Path("momentum.yaml").write_text(CONFIG)


def test_custom_stage_trains_saves_reloads_and_reconstructs(cli):
    cli("train", "momentum.yaml")
    truth, mask = make_moving_spot(4, 24, 96), make_mask((24, 96))
    streak = simulate_streak(truth, mask)
    untrained = unfold.build_model(unfold.load_config("momentum.yaml"))
    videos = [unfold.reconstruct(streak, mask, model).video for model in (untrained, "runs/momentum/model.safetensors")]
    assert psnr(videos[1], truth) > psnr(videos[0], truth) + 1


def test_strips_follow_the_declared_alignment():
    model = unfold.build_model(unfold.load_config("momentum.yaml"))
    operator = unfold.CUPOperator(torch.rand(8, 125), 4)
    solve(model, unfold.Shot.of(operator, operator(torch.rand(1, 4, 8, 125))), voxels=2000)
    *widths, _ = model.stages[0].strip_widths
    assert len(widths) > 1
    assert not np.mod(widths, 6).any()


def test_cuda_graph_support_follows_the_declaration(monkeypatch):
    config = unfold.load_config("momentum.yaml")
    assert not unfold.build_model(config).supports_cuda_graph
    monkeypatch.setattr(MomentumStage, "supports_cuda_graph", True)
    assert unfold.build_model(config).supports_cuda_graph
