"""Adapting a model to measured shots without their true videos."""

from pathlib import Path

import numpy as np
import pytest
import scipy.stats
import torch
from simulator import make_mask, psnr, simulate_streak
from training_helpers import IGNORE_LIGHTNING_ADVICE, read_weights

import unfold
from unfold import InputError
from unfold.errors import InputWarning
from unfold.training import self_supervised
from unfold.training.selection import is_significant

pytestmark = IGNORE_LIGHTNING_ADVICE
MASK = make_mask((24, 24))


@pytest.fixture
def videos(rng):
    """Smooth videos, whose shots are saved in `shots`, and the initial model in `initial.safetensors`."""
    time, row, column = np.ogrid[:4, :24, :24]
    videos = []
    Path("shots").mkdir()
    for index in range(8):
        row_rate, column_rate, phase = rng.uniform(-0.3, 0.3, 3)
        videos.append(1000 * (1.5 + np.sin(row_rate * row + column_rate * column + 0.5 * time + 10 * phase)))
        np.save(f"shots/{index}.npy", simulate_streak(videos[-1], MASK))
    np.save("shots/mask.npy", MASK)  # not a shot
    unfold.save_model(unfold.build_model(load_adaptation_config()), "initial.safetensors")
    return videos


def load_adaptation_config(**train):
    """The model is total variation with a σ that is far too small."""
    model = unfold.ModelConfig(denoiser="tv", iterations=4, sigma=[2], learn=["sigma"])
    data = {"shots": "shots", "mask": {"file": "shots/mask.npy"}, "batch": 1, "split": {"validation": 0.4, "test": 0}}
    settings = {"job": "self-supervised", "optimizer": "adam", "validation_batches": 3} | train
    return unfold.Config(model=model, data=data | {"frames": 4}, train=settings)


def test_adaptation_improves_the_videos_that_it_never_saw(videos):
    result = unfold.train(load_adaptation_config(steps=12, learning_rate=0.4), "run", progress=False)
    assert result.scores["val/held_out"] > result.initial_scores["val/held_out"]
    for index in (0, 1):
        before, after = (
            psnr(unfold.reconstruct(f"shots/{index}.npy", MASK, model).video, videos[index])
            for model in ("initial.safetensors", result.checkpoint)
        )
        assert after > before + 0.5


@pytest.mark.usefixtures("videos")
def test_harmful_adaptation_keeps_the_initial_weights(monkeypatch):
    monkeypatch.setattr(self_supervised, "compute_splitting_loss", lambda model, _: model.sigma().sum())
    result = unfold.train(load_adaptation_config(steps=3, learning_rate=1, equivariance=0), "run", progress=False)
    assert unfold.load_model("run/state.ckpt").sigma().max() < 1
    assert result.checkpoint_step == 0
    assert torch.equal(read_weights("run"), read_weights("initial.safetensors"))


@pytest.mark.usefixtures("videos")
def test_held_out_score_hides_each_pixel_once():
    (measured,) = next(iter(unfold.ShotDataModule(load_adaptation_config()).val_dataloader()))
    shots = []

    def reconstruct_nothing(shot):
        shots.append(shot)
        return torch.zeros(1, 4, *measured.view.mask.shape[1:])

    score, whole = self_supervised.compute_held_out_score(reconstruct_nothing, measured), measured.normalize()[0]
    assert torch.equal(sum(1 - shot.operator.valid for shot in shots), torch.ones_like(measured.streak))
    assert not any((shot.streak * (1 - shot.operator.valid)).any() for shot in shots)
    assert score == pytest.approx(-10 * np.log10(float((whole.streak.square() / whole.voxels_per_pixel).mean())), 1e-3)


def test_significance_matches_the_t_test_of_scipy(rng):
    for gains in rng.normal(0.5, 1, (30, 6)):
        expected = scipy.stats.ttest_1samp(gains, 0, alternative="greater").pvalue < 0.1
        assert is_significant(torch.from_numpy(gains), 0.9) == expected


@pytest.mark.usefixtures("videos")
def test_unusable_shot_is_named_and_the_job_must_match_the_data():
    with pytest.raises(InputError, match=r"set train\.job=self-supervised"):
        unfold.train(load_adaptation_config(job="unrolled"), "run")
    np.save("shots/narrow.npy", np.ones((27, 5)))
    with pytest.warns(InputWarning, match=r"narrow\.npy"):
        files = unfold.ShotDataModule(load_adaptation_config()).list_files()
    assert sum(map(len, files.values())) == 8
    np.save("shots/mask.npy", make_mask((24, 30)))
    with pytest.raises(InputError, match=r"data\.shots: .*mask"):
        unfold.train(load_adaptation_config(), "run")
    assert not Path("run").exists()
