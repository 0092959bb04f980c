import numpy as np
import pytest
import torch
from scipy.ndimage import gaussian_filter
from simulator import add_noise, make_decaying_discs, make_mask, psnr, simulate_streak

from unfold import CUPOperator, Detector, Shot, View
from unfold.initializers import spline_components, spline_steady
from unfold.initializers.back_projection import BackProjection
from unfold.initializers.spectrum_filter import RidgeFilter
from unfold.initializers.spline import SplineInitializer
from unfold.initializers.spline_problem import SplineProblem
from unfold.initializers.spline_video import SplineBasis, SplineEstimate, compute_cubic_weights

DETECTOR = Detector(16, 5)
GREY_MASK = make_mask((64, 64), element=2, blur=0.6)


def simulate_shot(videos, mask, rng, shear=1.0, detector=DETECTOR):
    streaks = np.stack([add_noise(simulate_streak(video, mask, shear), rng) - 100.0 for video in videos])
    operator = CUPOperator([View(torch.tensor(mask).float(), shear)], len(videos[0]))
    return Shot.of(operator, torch.tensor(streaks).float(), detector)


def fit_video(shot, steady):
    return (SplineInitializer(steady)(shot).render() * shot.scale)[0].numpy()


def make_backlit_box():
    video = np.full((64, 64, 64), 300.0)
    video[20:36, 24:44, 4:20] += 700
    return video


def test_spline_reproduces_a_parabola_and_crops_to_a_slice():
    shape = 9, 14, 11
    basis = SplineBasis(*(compute_cubic_weights(length, 4) for length in shape))
    t, y, x = torch.meshgrid([4 * (torch.arange(matrix.shape[1]) - 3) + 1.5 for matrix in basis[:3]], indexing="ij")
    texture = torch.rand(1, 1, 14, 11)
    estimate = SplineEstimate((20 + t - 0.1 * y**2 + x * y)[None], basis, texture=texture)
    t, y, x = torch.meshgrid([torch.arange(length) for length in shape], indexing="ij")
    torch.testing.assert_close(estimate.render(), texture * (20 + t - 0.1 * y**2 + x * y), atol=1e-3, rtol=0)
    torch.testing.assert_close(estimate.crop(slice(3, 8)).render(), estimate.render()[..., 3:8])


@pytest.mark.parametrize("width", [39, 42])  # an odd and an even number of knots
def test_skewed_basis_shifts_each_row_and_has_an_adjoint(width):
    basis = SplineBasis(*(compute_cubic_weights(length, 3) for length in (6, 30, width))).with_skew(0.1)
    knot_shape = [matrix.shape[1] for matrix in basis[:3]]
    frequency = 2 * np.pi / (3 * knot_shape[2])
    knots = (frequency * (3 * (torch.arange(knot_shape[2]) - 3) + 1)).cos().expand(1, *knot_shape)
    expected = (frequency * (torch.arange(width) - 0.1 * (torch.arange(30)[:, None] - 14.5))).cos()
    torch.testing.assert_close(basis.expand_video(knots)[0], expected.expand(6, -1, -1), atol=2e-3, rtol=0)
    knots, key_frames = torch.randn(1, *knot_shape), torch.randn(1, knot_shape[0], 30, width)
    adjoint_product = float((knots * basis.reduce_key_frames(key_frames)).sum())
    assert float((basis.expand_key_frames(knots) * key_frames).sum()) == pytest.approx(adjoint_product, abs=1e-3)


def test_knots_along_skewed_fringes_improve_the_fit(rng):
    t, y, x = np.ogrid[:40, :64, :64]
    fringes = 400 * (1.2 + np.cos(0.33 * (x - 0.07 * (y - 31.5)) - 12 / (1 + np.exp((20 - t) / 4))))
    shot = simulate_shot([fringes], GREY_MASK, rng)
    skewed, upright = (psnr(fit_video(shot._replace(skew=skew), True), fringes) for skew in (0.07, 0))
    assert skewed > upright + 0.5


def test_resampled_knots_give_the_same_video():
    coarse, fine = (SplineBasis(*(compute_cubic_weights(n, spacing) for n in (21, 30, 17))) for spacing in (3, 2))
    knots = gaussian_filter(np.random.default_rng(0).random([matrix.shape[1] for matrix in coarse[:3]]), 1)
    estimate = SplineEstimate(torch.tensor(knots[None]).float(), coarse)
    resampled = SplineEstimate(estimate.resample_knots(fine), fine)
    assert (resampled.render() - estimate.render()).std() < 0.05 * estimate.render().std()


@pytest.mark.parametrize("steady", [False, True])
def test_fit_finds_a_running_wave_that_the_sweep_averages_out(rng, steady):
    t, y, x = np.ogrid[:48, :64, :64]
    wave = 400 * (1 + np.cos(0.3 * t - 0.2 * y + 0.25 * x))
    shot = simulate_shot([wave], GREY_MASK, rng)
    assert psnr((BackProjection(8).compute_video(shot) * shot.scale)[0].numpy(), wave) < 10
    assert psnr(fit_video(shot, steady), wave) > 25


@pytest.mark.parametrize("steady", [False, True])
def test_shots_of_a_batch_are_independent_and_an_empty_shot_gives_zeros(rng, steady):
    videos = [make_backlit_box()[8:40, 16:48, :32], 3000 * make_decaying_discs(32, 32)[0]]
    shot, initializer = simulate_shot(videos, GREY_MASK[:32, :32], rng), SplineInitializer(steady)
    for index, video in enumerate(initializer(shot).render()):
        single = Shot.of(shot.operator, (shot.streak * shot.scale)[index, None], DETECTOR)
        assert psnr(initializer(single).render()[0].numpy(), video.numpy()) > 45
    empty = initializer(Shot.of(shot.operator, 0 * shot.streak))
    assert not empty.render().any()
    assert empty.uncertainty.max() < 1e-4


@pytest.mark.parametrize(("shear", "detector"), [(1, DETECTOR), (1.7, Detector()), (0.6, Detector(160, 50))])
def test_steady_fit_keeps_artifacts_out_of_constant_columns(rng, shear, detector):
    video = make_backlit_box()
    shot = simulate_shot([video], GREY_MASK, rng, shear, detector)
    dynamic, steady = (psnr(fit_video(shot, steady)[..., 40:], video[..., 40:]) for steady in (False, True))
    assert steady > max(30, dynamic + 6)


def test_steady_fit_recovers_the_texture_of_a_sample_with_two_lifetimes(rng):
    texture = gaussian_filter(rng.standard_normal((64, 64)), 1)
    age, lifetime = np.arange(32)[:, None, None] - 4, np.where(np.arange(64) < 32, 6, 14)
    video = 3000 * (1 + 1.5 * texture).clip(0) * np.exp(-age.clip(0) / lifetime) / (1 + np.exp(-age))
    shot = simulate_shot([video], GREY_MASK, rng)
    assert psnr(fit_video(shot, steady=True), video) > psnr(fit_video(shot, steady=False), video) + 2


def test_steady_fit_loses_nothing_on_a_dark_scene(rng):
    t, y, x = np.ogrid[:48, :64, :64]
    pulse = 2000 * np.exp(-((x - 8 - t) ** 2 + (y - 20 - t / 2) ** 2) / 60)
    shot = simulate_shot([pulse], GREY_MASK, rng)
    assert psnr(fit_video(shot, steady=True), pulse) > psnr(fit_video(shot, steady=False), pulse) - 0.5


def test_texture_stays_bounded_when_the_fit_converges(rng, monkeypatch):
    monkeypatch.setattr(spline_steady, "_SCHEDULE", spline_steady._SCHEDULE._replace(cg_step_factor=6))
    texture = SplineInitializer(steady=True)(simulate_shot([make_backlit_box()], GREY_MASK, rng)).texture
    assert (texture - 1).std() < 0.1


def test_steady_fit_uses_a_second_view_and_ignores_invalid_pixels(rng):
    video = torch.tensor(make_backlit_box()[8:40, 16:48, :32]).float()
    views = [View(torch.tensor(GREY_MASK[:32, :32]).float(), -2), View(torch.ones(32, 32), 0)]
    streak = CUPOperator(views, 32)(video[None])
    valid = torch.tensor(rng.random(streak.shape[1:]) > 0.05).float()
    shots = [
        Shot.of(CUPOperator(views[:1], 32), streak[:, :-32]),
        Shot.of(CUPOperator(views, 32, valid=valid), streak.where(valid > 0, 1e6)),
    ]
    one_view, two_views = (psnr(fit_video(shot, steady=True), video.numpy()) for shot in shots)
    assert two_views > one_view + 0.5


def test_steady_fit_reads_no_tensor_value_on_the_host(rng, monkeypatch):
    shot = simulate_shot([make_backlit_box()[:16, :16, :16]], GREY_MASK[:16, :16], rng)
    problem = SplineProblem(shot, spline_steady._KNOT_SPACING)  # whose constants a GPU caches
    monkeypatch.setattr(spline_components, "SplineProblem", lambda *_: problem)
    for method in ("item", "tolist", "__bool__", "__float__", "__int__"):
        monkeypatch.setattr(torch.Tensor, method, lambda _, name=method: pytest.fail(f"Tensor.{name} synchronizes"))
    assert spline_steady.fit_steady_spline(shot).render().shape == (1, 16, 16, 16)


@pytest.mark.parametrize(("element", "blur"), [(1, 0), (2, 0.8)])
def test_steady_fit_locates_a_box_with_sharp_edges_in_a_long_sequence(rng, element, blur):
    box, interior = np.zeros((120, 96, 32)), np.s_[30:90, 24:72, 8:24]
    box[interior] = 600
    video = fit_video(simulate_shot([box], make_mask((96, 32), element=element, blur=blur), rng), steady=True)
    assert video[interior].sum() > 0.5 * video.sum()  # the interior is an eighth of the volume
    assert psnr(video, box) > 14


def test_steady_fit_resolves_a_thin_front_better_than_a_fit_that_may_be_negative(rng):
    t, y, x = np.ogrid[:44, :64, :64]
    video = 600 * np.exp(-((np.hypot(y - 30, x - 34) - 0.7 * t) ** 2) / (2 * 3**2))
    shot = simulate_shot([video], GREY_MASK, rng)
    assert psnr(fit_video(shot, steady=True), video) > psnr(fit_video(shot, steady=False), video) + 3


def test_ridge_filter_keeps_a_thin_ridge_and_smooths_a_broad_peak(rng):
    times, rows, columns = np.ogrid[-8:8, -12:12, -12:12]
    ridge = 1 + 300.0 * (rows == columns) + 0 * times
    peak = 1 + 300 * np.exp(-(times**2 + rows**2 + columns**2) / 20)
    spectra = torch.tensor(np.stack([ridge, peak])).float()
    periodograms = spectra * torch.tensor(rng.exponential(size=spectra.shape)).float()
    ridge_filter = RidgeFilter(periodograms)
    smoothed = ridge_filter(periodograms)
    assert smoothed[0][ridge > 1].mean() > 0.8 * 300
    assert (smoothed / spectra)[1].std() < 0.35  # that of a periodogram is 1
    torch.testing.assert_close(ridge_filter(torch.ones_like(spectra)), torch.ones_like(spectra))
    torch.testing.assert_close(RidgeFilter(periodograms[1:])(periodograms[1:]), smoothed[1:])
