"""The tilt from the stripes of a decay."""

import numpy as np
import pytest
import torch
from imperfect_rig import DARK_LEVEL, ImperfectRig, simulate_shot
from scipy import special

import unfold
from unfold.calibration import alignment
from unfold.calibration.stripes import estimate_stripe_tilt


def make_samples(rng, shape):
    """Three sharp-edged discs that decay quickly after one flash."""
    centers, lifetimes = np.array([[-15, -14], [-10, 16], [16, 2]]) + rng.uniform(-2, 2, (3, 2)), rng.uniform(4, 10, 3)

    def render(t, y, x):
        discs = np.stack([np.hypot(y - row, x - column) < 11 for row, column in centers], -1)
        return discs @ np.exp(-max(t - 5, 0) / lifetimes) * special.expit(2 * (t - 5))

    return render


def simulate_tilted(scene, tilt, seed):
    return simulate_shot(ImperfectRig((64, 68), 40, 3, mask_seed=seed, tilt=tilt, noise_correlation=1), scene, seed)[0]


def get_counts(images):
    return torch.from_numpy(images["streak"].astype(np.float32) - DARK_LEVEL)


def test_stripes_of_most_decays_give_the_tilt_from_a_wrong_start():
    scores = []
    for seed, tilt in enumerate(np.linspace(-4, 4, 8)):
        found = estimate_stripe_tilt(get_counts(simulate_tilted(make_samples, tilt, seed)), tilt + 1.5 * (-1) ** seed)
        scores += [abs(found.tilt - tilt) / found.error] if found else []
        assert not found or found.error < 0.4
    assert len(scores) >= 5  # discs that share their columns mix their stripes
    assert max(scores) < 3


@pytest.mark.parametrize("scene", ["flat", "fringes", "shadow", "spot"])
def test_light_that_does_not_decay_gives_no_tilt(scene):
    assert estimate_stripe_tilt(get_counts(simulate_tilted(scene, 2, seed=0)), 2) is None


@pytest.mark.parametrize("image", [torch.zeros(40, 40), torch.ones(3, 40), torch.ones(40, 3)])
def test_empty_or_tiny_image_gives_no_tilt(image):
    assert estimate_stripe_tilt(image, 0) is None


def test_stripes_lower_the_tilt_error_of_calibration(monkeypatch):
    shots = [simulate_tilted(make_samples, 1.5, seed) for seed in range(5)]

    def measure_error():
        tilts = [unfold.calibrate(images["streak"], images["static"], dark=images["dark"]).tilt for images in shots]
        return np.mean(np.abs(np.subtract(tilts, 1.5)))

    error = measure_error()
    monkeypatch.setattr(alignment, "estimate_stripe_tilt", lambda image, start: None)
    assert error < 0.5 * measure_error()
