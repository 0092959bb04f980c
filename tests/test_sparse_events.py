from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.ndimage import gaussian_filter
from simulator import add_noise, make_mask, psnr, simulate_streak

import unfold
from unfold import CUPOperator, Detector, Shot
from unfold.inference.static_columns import fit_static_columns
from unfold.initializers import spline_sparse
from unfold.initializers.spline_sparse import refine_sparse_event
from unfold.initializers.spline_steady import fit_steady_spline

MASK = make_mask((72, 64), element=2, blur=0.6)
TIME, ROW, COLUMN = np.ogrid[:32, :72, :64]
FRONT_DISTANCE = (np.hypot(ROW - 34, COLUMN - 30) - 6 - 4 * TIME**0.5) / 2
FRONT = np.exp(-(FRONT_DISTANCE**2) / 2)
BACKLIGHT = 2000 * (1 + gaussian_filter(np.random.default_rng(0).standard_normal(MASK.shape), 5))
SHADOW = BACKLIGHT * (1 - 0.7 * FRONT)


def simulate_shot(video, rng):
    streak = add_noise(simulate_streak(video, MASK), rng) - 100.0
    operator = CUPOperator(torch.tensor(MASK).float(), len(video))
    return Shot.of(operator, torch.tensor(streak).float()[None], Detector(16, 5))


@pytest.mark.parametrize("video", [4000 * FRONT, BACKLIGHT / 4 + 4000 * FRONT, SHADOW], ids=["dark", "glow", "shadow"])
def test_second_fit_sharpens_a_front_of_either_sign(rng, video):
    shot = simulate_shot(video, rng)
    first = fit_steady_spline(shot)
    before, after = ((fit.render() * shot.scale)[0].numpy() for fit in (first, refine_sparse_event(shot, first)))
    assert psnr(after, video) > psnr(before, video) + 1


@pytest.mark.parametrize(
    "video",
    [
        1000 * (1 + np.cos(0.3 * TIME - 0.2 * ROW + 0.25 * COLUMN)),
        3000 * FRONT[5] * np.exp(-TIME / 8),
        BACKLIGHT + 0 * TIME,
    ],
    ids=["fringes", "decay", "still"],
)
def test_other_scenes_keep_the_first_fit(rng, video):
    shot = simulate_shot(video, rng)
    first = fit_steady_spline(shot)
    assert refine_sparse_event(shot, first) is first


def test_background_stays_non_negative_if_the_dark_level_is_too_high(rng):
    shot = simulate_shot(4000 * FRONT, rng)
    shot = shot._replace(streak=shot.streak - 0.02 * shot.streak.max())
    assert refine_sparse_event(shot, fit_steady_spline(shot)).knots[:, 3:-3, 6:-6, 6:-6].min() > -0.03


def test_second_fit_is_discarded_if_it_explains_less(rng, monkeypatch):
    shot = simulate_shot(SHADOW, rng)
    first = fit_steady_spline(shot)
    failed = replace(first, uncertainty=first.uncertainty + 0.1)
    monkeypatch.setattr(spline_sparse, "fit_components", lambda *_: failed)
    assert refine_sparse_event(shot, first) is first


def test_empty_shot_keeps_the_first_fit():
    shot = Shot.of(CUPOperator(torch.ones(8, 8), 8), torch.zeros(1, 15, 8))
    first = fit_steady_spline(shot)
    assert refine_sparse_event(shot, first) is first


def test_reconstruct_refits_a_shadow(rng):
    shot = simulate_shot(SHADOW, rng)
    with torch.no_grad():
        unrefined = (unfold.load_model("cup-lab")(shot) * shot.scale)[0].numpy()
    video = unfold.reconstruct((shot.streak * shot.scale)[0], MASK, "cup-lab", dark=0).video
    assert psnr(video, SHADOW) > psnr(unrefined, SHADOW) + 0.5


def test_columns_that_a_thin_front_crosses_do_not_become_static(rng):
    video = BACKLIGHT * (1 + 0.6 * FRONT_DISTANCE * FRONT)
    shot = simulate_shot(video, rng)
    estimate = fit_steady_spline(shot).render()
    image, weights = fit_static_columns(shot, estimate)
    before, after = ((each * shot.scale)[0].numpy() for each in (estimate, estimate.lerp(image, weights)))
    assert psnr(after, video) > psnr(before, video) - 0.05
