"""The displacement of the swept code that the spline fit estimates."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from imperfect_rig import DARK_LEVEL, ImperfectRig, align_to_truth, compute_ripple, simulate_shot
from simulator import psnr
from test_geometry import NOMINAL, measure

import unfold
from unfold.calibration import measurement
from unfold.initializers.spline_steady import fit_steady_spline

RIG = ImperfectRig((56, 64), 36, 3, tilt=1, distortion=0.3, peak_counts=20000, noise_correlation=0.9)
SETTINGS = NOMINAL | {"tilt": RIG.tilt, "dark": DARK_LEVEL}
CPU = torch.device("cpu")


@pytest.mark.parametrize("amplitude", [-0.3, 0.3])
def test_fitted_displacement_follows_the_ripple(amplitude):
    rig = replace(RIG, distortion=amplitude)
    images, _ = simulate_shot(rig, "flat")
    shot = measure(images["streak"], images["static"], **SETTINGS).shot(CPU)
    fitted = fit_steady_spline(shot).distortion.displacement[0, 0].numpy()
    rows, columns = np.indices(fitted.shape) - (np.reshape(fitted.shape, (2, 1, 1)) - 1) / 2
    expected = compute_ripple(rig, rows, columns - shot.skew * rows)
    interior = np.s_[6:-6, 6:-6]
    assert (fitted - expected)[interior].var() < 0.5 * expected[interior].var()


def test_video_of_distorted_rig_gains_from_the_fit(monkeypatch):
    images, truth = simulate_shot(RIG, "fringes", seed=3)

    def compute_psnr():
        return psnr(align_to_truth(unfold.reconstruct(images["streak"], images["static"], **SETTINGS), truth), truth)

    with_fit = compute_psnr()
    monkeypatch.setattr(measurement, "_DISTORTION", 0.0)
    assert with_fit > compute_psnr() + 0.7


def test_mask_of_ideal_rig_is_not_changed():
    images, _ = simulate_shot(ImperfectRig((40, 40), 16, cropped=True), "flat")
    shot = measure(images["streak"], images["static"], dark=DARK_LEVEL).shot(CPU)
    assert fit_steady_spline(shot).distortion is None
