"""The shipped checkpoints."""

import numpy as np
import pytest
import torch
from simulator import add_noise, make_decaying_discs, make_mask, make_moving_spot, psnr, simulate_streak

import unfold
from unfold.config.loading import read_yaml
from unfold.weights.identity import hash_weights
from unfold.weights.lookup import CHECKPOINTS

SHIPPED = sorted(path.stem for path in CHECKPOINTS.glob("*.safetensors"))


@pytest.mark.parametrize("name", SHIPPED)
def test_shipped_checkpoint_is_small_and_has_model_card(name):
    assert (CHECKPOINTS / f"{name}.safetensors").stat().st_size < 10**7
    assert "train.py" in (CHECKPOINTS / f"{name}.md").read_text(encoding="utf-8")


@pytest.mark.parametrize("name", SHIPPED)
def test_shipped_model_is_identical_by_name_and_by_file(name):
    by_name, by_file = unfold.load_model(name), unfold.load_model(CHECKPOINTS / f"{name}.safetensors")
    assert by_name.config.model_dump(exclude={"weights"}) == by_file.config.model_dump(exclude={"weights"})
    assert hash_weights(by_name) == hash_weights(by_file)


# Regression values in dB. After retraining a checkpoint, copy its new value from the failing assertion.
EXPECTED_PSNR = {
    "cup-best": 24.84,
    "cup-fast": 24.07,
    "cup-lab": 23.3,
    "cup-short": 25.02,
    "dncnn": 21.35,
    "ffdnet": 21.51,
    "ircnn": 20.91,
    "pnp-matched": 23.11,
    "unrolled-ffdnet": 23.81,
}


@pytest.mark.parametrize("name", SHIPPED)
def test_shipped_checkpoint_keeps_its_psnr(name):
    if name == "cup-lab":
        truth, mask = 2000 * make_decaying_discs(32, 48)[0], make_mask((48, 48), element=2, blur=0.6)
        streak, noise = add_noise(simulate_streak(truth, mask), np.random.default_rng(0)) - 100.0, {}
    else:
        truth, mask = make_decaying_discs(14, 32)[0][6:] + make_moving_spot(8, 32, 32) / 2, make_mask((32, 32))
        streak, noise = simulate_streak(truth, mask), {"gain": 0, "read_noise": 0}
    video = unfold.reconstruct(streak, mask, name, precision="float32", **noise).video
    assert psnr(video, truth) == pytest.approx(EXPECTED_PSNR[name], abs=0.25)


@pytest.mark.parametrize("path", sorted(CHECKPOINTS.glob("recipes/*.yaml")), ids=lambda path: path.stem)
def test_recipe_is_valid_and_self_contained(path):
    assert unfold.load_config(path).train is not None
    assert "extends" not in read_yaml(path)


@pytest.mark.parametrize("name", ["cup-short", "cup-lab", "cup-fast", "cup-best"])
def test_gpu_config_continues_from_the_shipped_weights(name):
    model, shipped = unfold.build_model(unfold.load_config(f"gpu/{name}")), unfold.load_model(name)
    assert hash_weights(model) == hash_weights(shipped)
    assert model.config.model_dump(exclude={"weights"}) == shipped.config.model_dump(exclude={"weights"})


@pytest.mark.parametrize("name", ["cup-short", "cup-lab", "cup-fast"])
def test_shot_without_positive_signal_gives_a_finite_video(name):
    operator = unfold.CUPOperator(torch.rand(24, 24).round(), 4)
    shot = unfold.Shot.of(operator, -2e5 * torch.rand(1, 27, 24), unfold.Detector(16, 5))
    with torch.no_grad():
        assert unfold.load_model(name)(shot).abs().max() < 1


def test_flip_ensemble_keeps_the_cuda_graph_of_its_stages():
    assert unfold.load_model("cup-best").supports_cuda_graph
