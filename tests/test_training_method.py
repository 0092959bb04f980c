"""Losses, optimizers, schedules, and the selection of the saved weights."""

import csv
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from simulator import make_mask, make_moving_spot, simulate_streak
from skimage.metrics import structural_similarity
from torch.optim import lr_scheduler
from training_helpers import IGNORE_LIGHTNING_ADVICE, TINY, load_tiny_config, read_weights, run_training
from yaml import safe_dump

import unfold
from unfold import InputError
from unfold.config.loading import to_yaml
from unfold.config.train import LossConfig, TrainConfig
from unfold.training.losses import adapt_loss, build_loss
from unfold.training.optimizer import MuonAdamW
from unfold.training.scheduler import compute_rate_factor
from unfold.weights.checkpoint import read_header

pytestmark = IGNORE_LIGHTNING_ADVICE


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"kind": "mse"}, (0.01 + 0.09) / 2),
        ({"kind": "l1"}, 0.2),
        ({"kind": "rmse"}, 0.2),
        ({"kind": "psnr", "floor": 0.01}, (np.log10(0.02) - 1) / 2),
        ({"kind": {"l1": 2, "mse": 10, "ssim": 0}}, 0.9),
    ],
    ids=str,
)
def test_loss_values(settings, expected):
    target = torch.rand(2, 3, 8, 8)
    estimate = target + torch.tensor([0.1, -0.3]).view(2, 1, 1, 1)
    assert build_loss(LossConfig(**settings))(estimate, target, None) == pytest.approx(expected, 1e-4)


def test_ssim_loss_matches_scikit_image(rng):
    target = make_moving_spot(2, 96, 96)
    estimate = target + 0.03 * rng.standard_normal(target.shape)
    options = {"data_range": 1, "channel_axis": 0, "gaussian_weights": True, "use_sample_covariance": False}
    loss = build_loss(LossConfig(kind="ssim"))(torch.tensor(estimate)[None], torch.tensor(target)[None], None)
    # scikit-image leaves out a margin of 5 pixels, which torchmetrics pads.
    assert loss == pytest.approx(1 - structural_similarity(estimate, target, **options), abs=0.02)


def test_consistency_loss_sees_only_measured_errors():
    truth, mask = torch.tensor(make_moving_spot(), dtype=torch.float32)[None], torch.tensor(make_mask((40, 48))).float()
    operator = unfold.CUPOperator(mask, 8)
    shot = unfold.Shot.of(operator, operator(truth))
    truth, loss = truth / shot.scale, build_loss(LossConfig(kind="consistency"))
    error = 0.1 * torch.randn_like(truth)
    assert loss(truth + error * (1 - mask), truth, shot) < 2e-3
    assert 0.06 < loss(truth + error, truth, shot) < 0.1


def test_custom_loss_receives_the_shot_only_if_it_asks():
    estimate, target = torch.ones(2), torch.zeros(2)
    assert adapt_loss(torch.nn.functional.l1_loss)(estimate, target, 5) == 1
    assert adapt_loss(torch.nn.L1Loss())(estimate, target, 5) == 1
    assert adapt_loss(lambda a, b, c: c)(estimate, target, 5) == 5


def test_muon_matches_the_optimizers_of_torch():
    kernel, bias = torch.randn(6, 4, 3, 3, requires_grad=True), torch.zeros(6, requires_grad=True)
    initial = kernel.detach().flatten(1).clone()
    matrix, vector = initial.clone().requires_grad_(), torch.zeros(6, requires_grad=True)
    optimizers = (
        MuonAdamW([kernel, bias], 0.01, 0.1),
        torch.optim.Muon([matrix], 0.01, 0.1, adjust_lr_fn="match_rms_adamw"),
        torch.optim.Adam([vector], 0.01),
    )
    for _ in range(3):
        kernel.grad, bias.grad = torch.randn_like(kernel), torch.randn(6)
        matrix.grad, vector.grad = kernel.grad.flatten(1).clone(), bias.grad.clone()
        for optimizer in optimizers:
            optimizer.step()
    assert (kernel.flatten(1) - matrix).norm() < 0.05 * (matrix - initial).norm()
    torch.testing.assert_close(bias, vector)


@pytest.mark.parametrize(
    ("settings", "build_reference"),
    [
        ({"scheduler": "cosine"}, lambda optimizer: lr_scheduler.CosineAnnealingLR(optimizer, 20)),
        ({"scheduler": {"kind": "step", "interval": 6}}, lambda optimizer: lr_scheduler.StepLR(optimizer, 6, 0.5)),
        (
            {"scheduler": {"kind": "exponential", "interval": 1, "factor": 0.9}},
            lambda optimizer: lr_scheduler.ExponentialLR(optimizer, 0.9),
        ),
        ({"scheduler": {"warmup": 0}, "decay": 1}, lambda optimizer: lr_scheduler.LinearLR(optimizer, 1, 0, 20)),
        (
            {"scheduler": {"kind": "constant", "warmup": 4}},
            lambda optimizer: lr_scheduler.LinearLR(optimizer, 0.25, 1, 3),
        ),
    ],
)
def test_schedules_match_those_of_torch(settings, build_reference):
    optimizer = torch.optim.SGD([torch.zeros(1, requires_grad=True)], 1)
    reference = build_reference(optimizer)
    for step in range(20):
        assert compute_rate_factor(TrainConfig(**settings), step, 20) == pytest.approx(reference.get_last_lr()[0])
        optimizer.step()
        reference.step()


def test_moving_average_is_the_saved_model():
    settings = {"train__scheduler": "constant", "train__optimizer": "adamw"}
    history = [read_weights(run_training(**settings, train__steps=steps).checkpoint) for steps in (1, 2, 3)]
    run_training(directory="average", **settings, train__steps=3, train__ema=0.5)
    torch.testing.assert_close(read_weights("average"), (history[0] + history[1]) / 4 + history[2] / 2)
    unfold.save_model(unfold.load_model("average/state.ckpt"), "state.safetensors")
    assert torch.equal(read_weights("state.safetensors"), read_weights("average"))


def test_early_stopping_keeps_the_best_weights():
    initial = run_training(directory="initial", train__steps=20, train__validate_every=20).checkpoint
    settings = {"init": str(initial), "steps": 50, "validate_every": 2, "validation_batches": 1, "early_stopping": 2}
    settings |= {"learning_rate": 0.3, "scheduler": "constant"}  # large enough to do only harm
    for _ in range(2):  # a second invocation does not continue
        result = run_training(train=settings)
        assert (result.checkpoint_step, result.steps_left) == (0, 0)
        assert read_header(Path("run/state.ckpt")).steps == 4
        assert torch.equal(read_weights("run"), read_weights(initial))


def test_best_weights_may_be_those_of_the_last_step():
    result = run_training(train__keep="best", train__steps=20, train__validate_every=15)
    assert result.checkpoint_step == 20
    assert result.scores["val/psnr"] > result.initial_scores["val/psnr"]


PLUGIN = """
import torch
import unfold

@unfold.register_denoiser("one-kernel")
class OneKernel(torch.nn.Module):
    def __init__(self, width):
        super().__init__()
        self.kernel = torch.nn.Parameter(torch.zeros(1, 1, 3, 3, 3))

    def forward(self, video, sigma):
        return video + torch.conv3d(video[:, None], self.kernel, padding=1)[:, 0]

@unfold.register_loss("quartic")
def compute_quartic_loss(estimate, target):
    return (estimate - target).pow(4).mean()
"""


def test_denoiser_and_loss_from_a_python_file_train_only_if_it_is_named(cli, monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path.copy())
    monkeypatch.setattr("unfold.denoisers.registry._registered", {})
    monkeypatch.setattr("unfold.training.losses._registered", {})
    Path("mine.py").write_text(PLUGIN)
    config = load_tiny_config(train__loss__kind="quartic")
    model = config.model.model_copy(update={"denoiser": "one-kernel", "options": {"width": 1}})
    Path("mine.yaml").write_text(to_yaml(config.model_copy(update={"model": model})))
    assert "one-kernel" in cli("train", "mine.yaml", fails=True)
    with pytest.raises(InputError, match="unknown loss 'quartic'"):
        run_training(train__loss__kind="quartic")
    cli("train", "mine.yaml", "--import", "mine.py")
    assert unfold.load_model("runs/mine/model.safetensors").stages[0].denoiser.kernel.abs().sum() > 0
    mask = make_mask((40, 48))
    video = unfold.reconstruct(simulate_streak(make_moving_spot(), mask), mask, "runs/mine/model.safetensors").video
    assert video.shape == (8, 40, 48)


def test_ablation_lists_test_scores_and_run_directories_and_marks_the_best(cli):
    study = {"base": "quick", "settings": TINY, "grid": {"train.learning_rate": [1e-9, 0.01]}, "seeds": [0]}
    Path("study.yaml").write_text(safe_dump(study))
    cli("ablate", "study.yaml", "-o", "out")
    with Path("out/scores.csv").open() as file:
        rows = list(csv.DictReader(file))
    for row in rows:
        header = read_header(Path("out", row["run"], "model.safetensors"))
        assert header.config.train.learning_rate == float(row["train.learning_rate"])
        assert header.validation_psnr == pytest.approx(float(row["psnr"]), abs=0.006)
        assert row["test_psnr"] != row["psnr"]
    worst, best = sorted(float(row["test_psnr"]) for row in rows)
    latex = Path("out/scores.tex").read_text()
    assert rf"\textbf{{{best:.2f}}}" in latex
    assert rf"\textbf{{{worst:.2f}}}" not in latex
