import numpy as np
import pytest
import torch
from scipy.ndimage import gaussian_filter
from simulator import add_noise, make_mask, psnr, simulate_streak

from unfold import CUPOperator, Detector, Shot, View
from unfold.config.model import ModelConfig
from unfold.inference.binning import Binning
from unfold.inference.multiresolution import plan_binning, upsample_video
from unfold.inference.static_columns import fit_static_columns
from unfold.inference.strips import solve
from unfold.solvers.build import build_model

SHAPE = FRAME_COUNT, HEIGHT, WIDTH = 150, 101, 48
MASK = torch.tensor(make_mask((HEIGHT, WIDTH), element=2, blur=0.6)).float()
DETECTOR = Detector(16, 5)


def evaluate_scene(frame_factor=1, row_factor=1):
    """A smooth scene, at the centers of bins of frames and rows."""
    t = (torch.arange(round(FRAME_COUNT / frame_factor)) + 0.5) * frame_factor
    y = (torch.arange(np.ceil(HEIGHT / row_factor)) + 0.5) * row_factor
    t, y, x = t[:, None, None], y[:, None], torch.arange(WIDTH)
    return 100 + 400 * torch.exp(-(((t - 70) / 30) ** 2) - ((y - 35 - t / 5) / 22) ** 2 - ((x - 24) / 30) ** 2)


def simulate_shot(video, rng, detector=DETECTOR):
    streak = add_noise(simulate_streak(np.asarray(video), MASK.numpy()), rng) - 100.0
    return Shot.of(CUPOperator(MASK, len(video)), torch.tensor(streak).float()[None], detector)


def create_solver(max_solved_frames):
    settings = {"iterations": 1, "sigma": 1, "rho": 1000, "sketch": True, "steady_component": True}
    return build_model(ModelConfig(denoiser="tv", max_solved_frames=max_solved_frames, **settings)).eval()


@pytest.mark.parametrize(
    ("frame_count", "height", "shear", "limit", "expected"),
    [
        (150, 64, 1, None, None),
        (16, 64, 1, 16, None),
        (500, 16, 1, 16, None),
        (120, 48, 1, 16, Binning(4, 4)),
        (24, 100, 0.5, 16, Binning(2, 2)),
        (120, 48, -2, 16, Binning(2, 4)),
        (120, 48, 8, 16, None),
    ],
)
def test_binning_depends_on_the_voxels_per_pixel(frame_count, height, shear, limit, expected):
    assert plan_binning(CUPOperator([View(torch.ones(height, 2), shear)], frame_count), limit) == expected


@pytest.mark.parametrize("factor", [2, 150 / 41])
@pytest.mark.parametrize(("shear", "blur"), [(1, 0), (0.6, 0), (2, 0), (-1.3, 0), (1, 1.2)])
def test_binned_streak_is_the_streak_of_the_coarsely_sampled_scene(rng, shear, blur, factor):
    views = [View(MASK, shear, blur), View(MASK.flip(1), -shear), View(torch.ones_like(MASK), 0)]
    factors = factor, factor * max(1, abs(shear))
    valid = torch.tensor(rng.random(CUPOperator(views, FRAME_COUNT).psi.shape[1:]) > 0.01).float()
    valid[40:60, :10] = 0
    support = torch.ones_like(MASK)
    support[:, -4:] = 0
    operator = CUPOperator(views, FRAME_COUNT, valid=valid, support=support)
    streak = operator(evaluate_scene()[None]).where(valid > 0, 1e6)
    coarse = Binning(*factors).bin_shot(Shot.of(operator, streak))
    expected = coarse.operator(evaluate_scene(*factors)[None])
    assert (coarse.streak * coarse.scale - expected).norm() < 0.006 * expected.norm()


def test_binned_variance_is_that_of_the_binned_noise(rng):
    first, second = (Binning(150 / 41, 150 / 41).bin_shot(simulate_shot(evaluate_scene(), rng)) for _ in range(2))
    difference = first.streak - second.streak * second.scale / first.scale
    assert (difference.square() / (2 * first.variance + 1e-12)).mean() == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize("detector", [DETECTOR, Detector(), Detector(1600, 50)])
def test_static_columns_exclude_a_brief_faint_event_for_any_noise_parameters(rng, detector):
    video = np.full(SHAPE, 300.0)
    video[70:82, 40:60, 6:12] += 200
    shot = simulate_shot(video, rng, detector)
    image, weights = fit_static_columns(shot, torch.tensor(video[None]).float() / shot.scale)
    assert weights[6:12].max() == 0
    assert weights[24:].mean() > 0.9
    assert psnr((image * shot.scale)[0, :, 24:].numpy(), video[0, :, 24:]) > 32


def test_static_columns_exclude_an_event_that_one_image_also_explains(rng):
    t, y, x = np.ogrid[:40, :HEIGHT, :WIDTH]
    video = 30 * np.exp(-(((t - 20) / 15) ** 2) - ((y - 50) / 25) ** 2) * np.ones_like(x)
    shot = simulate_shot(video, rng)
    assert not fit_static_columns(shot, torch.tensor(video[None]).float() / shot.scale)[1].any()


def test_solver_with_a_steady_component_returns_constant_columns_without_flicker(rng):
    video = np.full((64, HEIGHT, WIDTH), 300.0)
    video[20:36, 40:60, 2:12] += 3000
    shot, solver = simulate_shot(video, rng), create_solver(None)
    assert (solver(shot) * shot.scale)[0, ..., 32:].std(0).mean() > 1
    assert solve(solver, shot)[..., 32:].std(0).mean() < 0.1


def test_refinement_restores_the_rows_that_an_unsheared_view_resolves(rng):
    video = evaluate_scene() * torch.tensor(1 + gaussian_filter(rng.standard_normal(SHAPE[1:]), 0.8) / 2).float()
    operator, binning = CUPOperator([View(MASK), View(torch.ones_like(MASK), 0)], FRAME_COUNT), Binning(3, 3)
    streak = DETECTOR.add_noise(operator(video[None]), torch.Generator().manual_seed(0))
    refined = upsample_video(Shot.of(operator, streak, DETECTOR), binning, evaluate_scene(3, 3))
    assert psnr(refined.numpy(), video.numpy()) > psnr(evaluate_scene().numpy(), video.numpy()) + 6


def test_refinement_does_not_fit_a_read_noise_that_the_parameters_omit(rng):
    operator = CUPOperator(MASK, FRAME_COUNT)
    streak = 100 * operator.flat_field() + torch.tensor(rng.normal(0, 200, operator.psi.shape)).float()
    video = upsample_video(Shot.of(operator, streak, Detector(1, 0)), Binning(3, 3), torch.full((50, 34, WIDTH), 100))
    assert (video - 100).square().mean().sqrt() < 2


def test_binned_solution_is_as_good_as_the_full_one(rng):
    shot, truth = simulate_shot(evaluate_scene(), rng), evaluate_scene().numpy()
    full, binned = (psnr(solve(create_solver(limit), shot).numpy(), truth) for limit in (None, 64))
    assert binned > max(30, full - 1)


def test_binned_solution_is_zero_outside_the_support_and_for_an_empty_shot():
    support = torch.ones_like(MASK)
    support[:31] = 0
    operator = CUPOperator(MASK, FRAME_COUNT, support=support)
    truth, solver = evaluate_scene() * support, create_solver(48)
    video = solve(solver, Shot.of(operator, operator(truth[None])))
    assert not video[:, :31].any()
    assert psnr(video.numpy(), truth.numpy()) > 28
    assert not solve(solver, Shot.of(operator, operator(0 * truth[None]))).any()
