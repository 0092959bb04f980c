"""What each job learns, and where a run starts from."""

import csv
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from simulator import make_mask, make_moving_spot, psnr, simulate_streak
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from training_helpers import IGNORE_LIGHTNING_ADVICE, load_tiny_config, read_weights, run_training

import unfold
from unfold import InputError
from unfold.config.loading import load_config, to_yaml
from unfold.data.scenes import sample_scene
from unfold.training.initial_model import build_model, load_training_config
from unfold.training.run import train
from unfold.weights.checkpoint import read_header, read_tensors
from unfold.weights.lookup import find_weights

pytestmark = IGNORE_LIGHTNING_ADVICE


def test_unrolled_network_learns_logs_and_reconstructs():
    settings = {"steps": 120, "validate_every": 60, "validation_batches": 4, "loss": {"stages": 0.3}}
    result = run_training(train=settings)
    assert result.scores["val/psnr"] > result.initial_scores["val/psnr"] + 0.7
    log = EventAccumulator("run").Reload()
    assert {"train/loss", "val/psnr", "val/ssim"} <= set(log.Tags()["scalars"])
    assert log.Tags()["images"]
    assert all(log.Scalars(tag)[0].value != log.Scalars(tag)[-1].value for tag in ("rho/01", "sigma/02"))
    with Path("run/metrics.csv").open() as file:
        logged = [float(row["value"]) for row in csv.DictReader(file) if row["name"] == "val/psnr"]
    assert [logged[0], logged[-1]] == pytest.approx(
        [result.initial_scores["val/psnr"], result.scores["val/psnr"]], 1e-5
    )
    assert load_config("run/config.yaml") == read_header(result.checkpoint).config

    truth, mask = sample_scene("layers", (4, 40, 48), 7).numpy(), make_mask((40, 48))
    models = result.checkpoint, "run/config.yaml", "run/state.ckpt", build_model(load_tiny_config())
    trained, *copies, untrained = (unfold.reconstruct(simulate_streak(truth, mask), mask, m).video for m in models)
    assert psnr(trained, truth) > psnr(untrained, truth) + 0.5
    for video in copies:
        np.testing.assert_array_equal(video, trained)


@pytest.mark.parametrize(("name", "sigma"), [("ffdnet", [20, 30]), ("dncnn", 25), ("ircnn", 25)])
def test_denoiser_job_learns_to_remove_white_noise(name, sigma, rng):
    settings = {"init": None, "steps": 30, "learning_rate": 0.01, "sigma": sigma, "validation_batches": 1}
    result = run_training(name, train=settings)
    clean = make_moving_spot()[0]
    noisy = clean + 0.1 * rng.standard_normal(clean.shape)
    denoised = unfold.denoise(noisy, name, 0.1, weights=result.checkpoint)
    assert psnr(denoised, clean) > psnr(noisy, clean) + 2  # an untrained network returns its input


def test_matched_job_improves_the_reconstruction():
    model = {"iterations": 4, "warm_up": 0, "options": {"width": 8, "depth": 3}}
    settings = {"init": None, "steps": 40, "learning_rate": 0.01, "window": 3, "validation_batches": 1}
    config = load_tiny_config("pnp-matched", model=model, train=settings)
    checkpoint = train(config, Path("run"), progress=False).checkpoint
    truth, mask = make_moving_spot(), make_mask((40, 48))
    trained, untrained = (
        unfold.reconstruct(simulate_streak(truth, mask), mask, model).video
        for model in (checkpoint, build_model(config))
    )
    assert psnr(trained, truth) > psnr(untrained, truth) + 0.5


def test_fine_tuning_starts_from_published_weights():
    kair = {}
    for index, (inputs, outputs) in enumerate([(5, 6), (6, 4)]):
        kair[f"model.{index}.weight"] = torch.randn(outputs, inputs, 3, 3) / 9
        kair[f"model.{index}.bias"] = torch.randn(outputs) / 9
    torch.save(kair, "kair.pth")
    settings = {"init": "kair.pth", "freeze_denoiser": True, "steps": 1, "validation_batches": 1}
    result = run_training("unrolled-ffdnet", train=settings, model__options__width=6)
    assert torch.equal(read_tensors(result.checkpoint)["stages.0.denoiser.layers.0.weight"], kair["model.0.weight"])


def test_frozen_denoiser_without_init_is_that_of_model_weights():
    Path("configs").mkdir()
    Path("configs/beside.safetensors").write_bytes(find_weights("ffdnet").read_bytes())
    Path("configs/mine.yaml").write_text(
        "model: {weights: beside.safetensors, iterations: 2, learn: [rho]}\n"
        "data: {frames: 2, height: 8, width: 8}\n"
        "train: {freeze_denoiser: true, steps: 1, validation_batches: 1}"
    )
    saved = read_tensors(train(load_training_config("configs/mine.yaml", {}), Path("run"), False).checkpoint)
    for key, tensor in read_tensors(find_weights("ffdnet")).items():
        assert not key.startswith("stages.") or torch.equal(saved[key], tensor.float())
    with pytest.raises(InputError, match="not random weights"):
        run_training(directory="random", train__freeze_denoiser=True)


@pytest.mark.parametrize(
    ("name", "overrides"),
    [
        ("quick", {"train.sigma": 10}),
        ("quick", {"train.window": 2}),
        ("quick", {"model.weights": "cup-fast"}),
        ("quick", {"train.loss.floor": 1e-3}),
        ("quick", {"train.optimizer": "adam", "train.weight_decay": 0.1}),
        ("quick", {"train.scheduler": "cosine", "train.decay": 0.5}),
        ("quick", {"train.scheduler.factor": 0.1}),
        ("quick", {"data.mask.tile": 8}),
        ("quick", {"data.split.test": 0.3}),
        ("quick", {"data.videos": "videos", "data.scenes": {"pulse": 1}}),
        ("quick", {"data.rig": "rig.yaml", "data.shear": 2}),
        ("ffdnet", {"train.strip": 8}),
        ("ffdnet", {"data.noise.peak": 100}),
    ],
    ids=str,
)
def test_override_without_effect_is_rejected(name, overrides):
    section = ".".join(list(overrides)[-1].split(".")[:2])
    with pytest.raises(InputError, match=f"^{section}.* has no effect"):
        load_training_config(name, overrides)


def test_stated_sizes_replace_inherited_shapes():
    Path("base.yaml").write_text("data: {shapes: [[4, 8, 8]], batch_voxels: 4096}\ntrain: {}")
    config = load_config("base.yaml", {"data": {"frames": 6, "height": 12, "width": 16, "batch": 3}})
    assert next(iter(unfold.ShotDataModule(config).train_dataloader())).truth.shape == (3, 6, 12, 16)


def test_learned_mask_changes_and_is_exported_in_black_and_white():
    masks = []
    for steps in (1, 12):
        settings = {"learn_mask": True, "steps": steps, "learning_rate": 0.02, "validation_batches": 1}
        run_training(directory=f"run{steps}", train=settings, data__mask__tile=8)
        with Image.open(f"run{steps}/mask.png") as image:
            masks.append(np.asarray(image))
    assert set(np.unique(masks[1])) == {0, 255}
    assert 0 < np.mean(masks[0] != masks[1]) < 0.5


def test_two_ranks_give_the_weights_of_one_rank_on_the_same_shots():
    overrides = {"train__steps": 2, "train__loss__kind": "mse", "train__precision": "float32", "train__keep": "best"}
    config = load_tiny_config(**overrides, train__devices=2, data__batch=1)
    Path("two.yaml").write_text(to_yaml(config))
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    subprocess.run([*launcher, "-m", "unfold", "train", "two.yaml"], check=True, timeout=240, env=environment)
    run_training(directory="one", **overrides)
    unfold.save_model(build_model(config), "initial.safetensors")
    initial, one, two = (read_weights(path) for path in ("initial.safetensors", "one", "runs/two"))
    finite = initial.isfinite()  # a schedule of zeros has infinite logarithms
    assert (one - two)[finite].norm() < 0.1 * (one - initial)[finite].norm()
