from functools import partial

import numpy as np
import pytest
import torch
from imperfect_rig import ImperfectRig
from physical_scenes import compute_decay, get_known_settings, make_lifetime_map, reconstruct_scene
from scipy import ndimage
from simulator import add_noise, make_decaying_discs, make_mask, simulate_streak
from skimage import data

import unfold
from unfold.analysis.decay_projection import CurveProjector, DecayBasis
from unfold.analysis.resolution import estimate_edge_widths, sample_lines

MASK = make_mask((64, 64), element=2, blur=0.6)


def reconstruct_video(video, rng, mask=MASK, sweep="down", **options):
    streak = add_noise(simulate_streak(video, mask, sweep=sweep), rng)
    return unfold.reconstruct(streak, mask, dark=100, sweep=sweep, **get_known_settings(), **options)


def test_maps_of_exact_decays_on_an_uneven_time_axis():
    times = 1e-9 * np.cumsum(np.linspace(1, 1.1, 200))
    lifetime, start = np.array([[8e-9, 40e-9, 400e-9, 20e-9]]), times[[[10, 30, 20, 50]]]
    amplitude, age = np.array([[5, 2, 3, 0.01]]), times[:, None, None] - start
    maps = unfold.time_maps(amplitude * (age >= 0) * np.exp(-age / lifetime), times)
    np.testing.assert_allclose(maps.lifetime, [[8e-9, 40e-9, 400e-9, np.nan]], rtol=1e-4)
    np.testing.assert_allclose(maps.arrival, start - [[0.5e-9, 0.5e-9, 0.5e-9, np.nan]], atol=2e-11)
    np.testing.assert_allclose(maps.peak, amplitude)
    assert maps.estimator == "video"
    assert np.isnan([maps.lifetime_error, maps.arrival_error]).all()


def test_explicit_times_override_those_of_a_result():
    result = unfold.Result(np.exp(-np.arange(30.0) / 4).reshape(30, 1, 1), np.arange(30.0), {})
    maps = unfold.time_maps(result, times=2e-12 * np.arange(30))
    assert (maps.unit, maps.lifetime[0, 0]) == ("s", pytest.approx(8e-12, rel=1e-3, abs=0))
    with pytest.raises(unfold.InputError, match="30 increasing values"):
        unfold.time_maps(result, times=np.arange(29))


def test_a_static_scene_has_almost_no_lifetimes(rng):
    assert np.isnan(unfold.time_maps(np.ones((5, 2, 2))).lifetime).all()
    result = reconstruct_video(np.repeat(2.0 * data.camera()[None, ::8, ::8], 32, 0), rng)
    assert np.isfinite(unfold.time_maps(result).lifetime).mean() < 0.02


def test_lifetimes_that_span_a_factor_of_five_survive_a_noisy_shot(rng):
    video, lifetime = make_decaying_discs(56, 64, lifetimes=(4, 7, 12, 20))
    maps = unfold.time_maps(reconstruct_video(3000 * video, rng, sweep="left", frame_interval="5 ps"))
    errors = np.abs(maps.lifetime / (5e-12 * lifetime) - 1)[video.max(0) > 0.2]
    assert maps.estimator == "streak"
    assert np.median(np.nan_to_num(errors, nan=1)) < 0.06


def test_a_short_lifetime_is_not_biased_by_long_ones_in_the_same_shot():
    video, lifetime = make_decaying_discs(56, 64, lifetimes=(14, 12, 16, 3))
    settings = get_known_settings()
    maps = unfold.time_maps(unfold.reconstruct(simulate_streak(500 * video, MASK), MASK, **settings))
    assert np.nanmedian(maps.lifetime[lifetime == 3]) == pytest.approx(3, rel=0.06)


def test_small_inclusions_are_kept_and_the_intervals_hold_the_truth():
    rig = ImperfectRig(field_shape=(60, 60), cropped=True, noise_correlation=0.8)
    settings = get_known_settings(rig.gain, rig.read_noise, rig.noise_correlation)
    result, truth, video = reconstruct_scene(rig, partial(make_lifetime_map, layout="inclusions"), **settings)
    maps, lifetime = unfold.time_maps(result), truth["lifetime"]
    labels, _ = ndimage.label(lifetime < np.nanmax(lifetime))
    small, large = sorted((ndimage.binary_erosion(labels == label) for label in (1, 2)), key=np.sum)
    assert np.median(maps.lifetime[large]) == pytest.approx(np.nanmin(lifetime), rel=0.2)
    assert np.median(maps.lifetime[small]) < 0.75 * np.nanmax(lifetime)
    is_sample = np.isfinite(lifetime)
    assert 0.8 < np.mean((np.abs(maps.lifetime - lifetime) < maps.lifetime_error)[is_sample]) < 0.99
    assert np.nanmedian(maps.lifetime_error / lifetime) < 0.12
    assert 0.7 < np.mean((np.abs(maps.arrival - unfold.time_maps(video).arrival) < maps.arrival_error)[is_sample]) < 1


@pytest.mark.parametrize("signal_frame_count", [26, 70])
def test_a_tail_that_is_gated_or_outlasts_the_video_does_not_bias_the_lifetimes(rng, signal_frame_count):
    video, lifetime = make_decaying_discs(70, 40, lifetimes=(6, 8, 10, 12))
    video[signal_frame_count:] = 0
    mask = MASK[:40, :40]
    streak = add_noise(simulate_streak(3000 * video, mask)[: 40 + 31], rng)
    maps = unfold.time_maps(unfold.reconstruct(streak, mask, dark=100, **get_known_settings()))
    assert np.nanmedian(np.abs(maps.lifetime / lifetime - 1)[video.max(0) > 0.2]) < 0.06


def test_decays_that_start_at_different_times_are_fitted_in_the_video(rng):
    video, lifetime = make_decaying_discs(48, 64)
    video[..., 32:] = np.roll(video[..., 32:], 10, 0) * (np.arange(48) >= 10)[:, None, None]
    maps = unfold.time_maps(reconstruct_video(3000 * video, rng))
    assert maps.estimator == "video"
    assert np.mean((np.abs(maps.lifetime - lifetime) < maps.lifetime_error)[video.max(0) > 0.2]) > 0.7


def test_a_dimmer_shot_through_a_coarser_mask_has_larger_errors(rng):
    video = make_decaying_discs(32, 48)[0]
    good = unfold.assess(reconstruct_video(5000 * video, rng, MASK[:48, :48]))
    poor = unfold.assess(reconstruct_video(30 * video, rng, make_mask((48, 48), element=4, blur=1.2)))
    assert 0.8 <= good.along_sweep < poor.along_sweep
    assert 1.5 * good.lifetimes[1].median < poor.lifetimes[1].median


def test_the_edge_widths_recover_a_known_blur(rng):
    video = ndimage.gaussian_filter(rng.normal(size=(30, 30, 30)), 1)
    for axis, sigma in enumerate((1.5, 2.5, 1.0)):
        blurred = ndimage.gaussian_filter1d(video, sigma, axis)
        widths = estimate_edge_widths(*(sample_lines(torch.from_numpy(values)) for values in (video, blurred)))
        assert widths == pytest.approx(np.hypot(0.8, 2.563 * sigma * np.eye(3)[axis]), abs=0.3)


@pytest.mark.parametrize(("shear", "blur"), [(1.0, 0.0), (-0.7, 0.0), (2.0, 0.8), (0.0, 0.0)])
def test_the_curve_projector_equals_the_operator(shear, blur):
    view = unfold.View(torch.rand(9, 7), shear, blur)
    curves, coefficients = torch.randn(3, 11), torch.randn(3, 9, 7)
    operator, projector = unfold.CUPOperator([view], 11), CurveProjector(view, curves, 11)
    image = operator(torch.tensordot(curves.T, coefficients, 1)[None])
    torch.testing.assert_close(projector.forward(coefficients), image[0], atol=1e-4, rtol=1e-4)
    expected = torch.tensordot(curves, operator.adjoint(image)[0], 1)
    torch.testing.assert_close(projector.adjoint(image[0]), expected, atol=1e-3, rtol=1e-4)


def test_the_decay_basis_interpolates_its_range_of_lifetimes():
    basis, age, lifetimes = DecayBasis(np.log(8), np.log(8)), np.arange(-5.0, 90), np.geomspace(1, 64, 40)
    powers = basis.compute_powers(torch.tensor(lifetimes).float().log()[None])[:, 0]
    decays = powers.T @ basis.compute_curves(torch.tensor(age).float(), 1.2)
    np.testing.assert_allclose(decays, compute_decay(age, lifetimes[:, None], 1.2), atol=5e-4)
