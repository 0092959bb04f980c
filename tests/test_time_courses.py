"""The refit of the time courses of a video of low rank."""

import numpy as np
import pytest
import torch
from imperfect_rig import DARK_LEVEL, ImperfectRig, simulate_shot
from scipy import ndimage
from simulator import make_mask, psnr, simulate_streak

import unfold
from unfold.inference import strips
from unfold.inference.time_courses import refit_time_courses

SHAPE = 40, 48, 48


def create_shot(video):
    """Return the noise-free shot of `video`, and the function that puts a video on its scale."""
    mask = make_mask(video.shape[1:], element=2)
    operator = unfold.CUPOperator(torch.tensor(mask).float(), len(video))
    shot = unfold.Shot.of(operator, torch.tensor(simulate_streak(video, mask)).float()[None])
    return shot, lambda values: torch.tensor(values).float()[None] / shot.scale


def make_separable_video(rng, rank):
    images = ndimage.gaussian_filter(rng.random((rank, *SHAPE[1:])), (0, 3, 3)) > 0.5
    courses = ndimage.gaussian_filter1d(rng.random((SHAPE[0], rank)) ** 3, 1, axis=0)
    return np.einsum("tk,khw->thw", courses, images)


@pytest.mark.parametrize("rank", [1, 2, 3])
def test_refit_restores_courses_that_were_blurred_in_time(rank, rng):
    video = make_separable_video(rng, rank)
    shot, normalize = create_shot(video)
    truth, blurred = normalize(video), normalize(ndimage.gaussian_filter1d(video, 1.5, axis=0))
    refitted = refit_time_courses(shot, blurred.clone(), uncertainty=0.005)
    assert (refitted - truth).norm() < 0.4 * (blurred - truth).norm()


def test_gap_in_the_singular_values_allows_a_larger_remainder(rng):
    frames, _, columns = np.indices(SHAPE)
    video = 1 + np.cos(columns / 3 - frames**2 / 150)
    shot, normalize = create_shot(video)
    truth, noisy = normalize(video), normalize(video + rng.normal(0, 0.05, SHAPE))
    refitted = refit_time_courses(shot, noisy.clone(), uncertainty=float((noisy - truth).std()) / 1.2)
    assert (refitted - truth).norm() < 0.6 * (noisy - truth).norm()


def test_moving_spot_is_left_unchanged():
    frames, rows, columns = np.indices(SHAPE)
    video = np.exp(-((rows - 24) ** 2 + (columns - frames - 4) ** 2) / 18)
    shot, normalize = create_shot(video)
    estimate = normalize(0.9 * video)
    assert torch.equal(refit_time_courses(shot, estimate.clone(), uncertainty=0.02), estimate)


def test_small_event_on_a_background_of_low_rank_is_kept():
    frames, rows, columns = np.indices(SHAPE)
    spot = 0.5 * np.exp(-((rows - 24) ** 2 + (columns - frames - 4) ** 2) / 8)
    video = np.exp(-frames / 30) + spot
    shot, normalize = create_shot(video)
    truth, is_spot = normalize(video), torch.tensor(spot > 0.25)[None]
    refitted = refit_time_courses(shot, normalize(video + 0.05 * (frames == 20)), uncertainty=0.04)
    assert (refitted - truth)[0, 20].abs().mean() < 0.025 / shot.scale  # the refit has run
    assert (refitted - truth)[is_spot].abs().mean() < 0.1 * normalize(spot)[is_spot].mean()


@pytest.mark.parametrize("value", [0.0, np.nan, np.inf])
def test_empty_or_diverged_video_is_left_unchanged(value, rng):
    shot, _ = create_shot(make_separable_video(rng, 1))
    video = torch.full((1, *SHAPE), value)
    np.testing.assert_array_equal(refit_time_courses(shot, video.clone(), uncertainty=0.02), video)


def test_refit_improves_reconstruction_of_fringes(monkeypatch):
    images, truth = simulate_shot(ImperfectRig((56, 64), 40, 3, cropped=True), "fringes", seed=3)

    def measure_psnr():
        return psnr(unfold.reconstruct(images["streak"], images["static"], dark=DARK_LEVEL).video, truth)

    refitted = measure_psnr()
    monkeypatch.setattr(strips, "refit_time_courses", lambda shot, video, uncertainty: video)
    assert refitted > measure_psnr() + 0.5
