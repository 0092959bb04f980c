"""The time window of a whole sensor."""

import numpy as np
import pytest
import torch
from imperfect_rig import DARK_LEVEL, ImperfectRig, make_shadow, make_spot, simulate_shot
from scipy import special
from simulator import add_noise, make_mask, pad_to_sensor, simulate_streak
from test_geometry import measure

import unfold
from unfold.calibration.gate import fit_gate_edges
from unfold.calibration.geometry import SweepGeometry
from unfold.calibration.measurement import ViewData
from unfold.calibration.swept_image import SweptImage
from unfold.calibration.window_scorer import WindowScorer
from unfold.io.read import Image
from unfold.physics.operator import View


@pytest.mark.parametrize("delay", [-6, 9])
def test_gated_shots_share_time_zero(delay):
    images, truth = simulate_shot(ImperfectRig((48, 56), 24, noise_correlation=0.8, delay=delay), "fringes", seed=5)
    measurement = measure(images["streak"], images["static"], dark=DARK_LEVEL, frame_interval="2 ps")
    np.testing.assert_allclose(measurement.times(), 2e-12 * (delay + np.arange(len(truth))))
    skirt = (measurement.video_shape[1] - truth.shape[1]) // 2
    assert measurement.metadata["field_origin"] == [14 - skirt, 20 - skirt]
    assert measurement.metadata["first_row"] == 14 - skirt + delay


def simulate_flashes(rng, time_curve):
    """Return the whole-sensor streak and static image of a disc with the time `time_curve`, from time zero."""
    mask, (rows, columns) = make_mask((48, 48), element=2, blur=0.6), np.ogrid[-24:24, -24:24]
    streak = simulate_streak(3000 * time_curve[:, None, None] * (np.hypot(rows, columns) < 14), mask)
    return [add_noise(pad_to_sensor(image, 30, 10, (170, 70)), rng) for image in (streak, 20000 * mask)]


@pytest.mark.parametrize("echo", [0, 0.12])
def test_window_keeps_tail_and_faint_second_event(rng, echo):
    age = np.arange(60) - 4.0
    time_curve = np.exp(-age.clip(0) / 5) * (age >= 0) + echo * np.exp(-((age - 45) ** 2) / 12)
    measurement = measure(*simulate_flashes(rng, time_curve), dark=100)
    first = round(measurement.first_frame)
    assert -8 < first <= 4
    assert time_curve[: first + measurement.frames].sum() > 0.99 * time_curve.sum()


@pytest.mark.parametrize(
    "time_curve",
    [np.exp(-((np.arange(40) - 20) ** 2) / 8), np.arange(40) / 40, np.hanning(40)],
    ids=["short flash", "slow rise", "soft gate"],
)
def test_window_keeps_soft_edges(rng, time_curve):
    measurement = measure(*simulate_flashes(rng, time_curve), dark=100)
    first = round(measurement.first_frame)
    assert time_curve[max(first, 0) : first + measurement.frames].sum() > 0.99 * time_curve.sum()
    assert measurement.frames < 90  # the sensor holds over 120


@pytest.mark.parametrize("width", [1, 2])
def test_window_keeps_flanks_of_soft_gate_over_whole_field(width):
    def make_gated_shadow(rng, shape):
        render = make_shadow(rng, shape)
        return lambda t, y, x: render(t, y, x) * special.expit((14 - abs(t - 23.5)) / width)

    images, truth = simulate_shot(ImperfectRig((64, 64), 48, 3, noise_correlation=1), make_gated_shadow, seed=2)
    measurement = measure(images["streak"], images["static"], dark=DARK_LEVEL)
    first = round(measurement.first_frame)
    assert truth[max(first, 0) : first + measurement.frames].sum() > 0.995 * truth.sum()
    assert measurement.frames < 28 + 12 * width


@pytest.mark.parametrize(("shear", "first", "stop"), [(1, 14, 44), (0.5, 30, 80), (2, 6, 24)])
def test_edges_of_field_locate_a_gate(rng, shear, first, stop):
    mask, video = make_mask((48, 48), element=3, blur=0.8), np.zeros((round(60 / shear), 48, 48))
    video[first:stop] = 200
    image = add_noise(simulate_streak(video, mask, shear=shear), rng).astype(np.float32) - 100
    rise, fall = fit_gate_edges(ViewData(View(torch.tensor(mask).float(), shear), image, image > -np.inf))
    assert (rise.is_step, fall.is_step) == (True, True)
    assert (rise.get_limit(shear), fall.get_limit(shear)) == pytest.approx((first, stop), abs=0.4 / shear)


def test_frames_selects_event_from_whole_sensor(rng):
    measurement = measure(*simulate_flashes(rng, np.ones(20)), dark=100, frames=20)
    assert (measurement.first_frame, measurement.frames) == (0, 20)


def test_sensor_barely_taller_than_field_gives_all_frames():
    mask = make_mask((200, 32))
    streak = simulate_streak(np.ones((8, 200, 32)) * np.linspace(500, 100, 8)[:, None, None], mask)
    assert measure(streak, np.pad(mask, ((0, 7), (0, 0)))).video_shape == (8, 200, 32)


@pytest.mark.parametrize("rows", [np.s_[30:], np.s_[:170]], ids=["start", "end"])
def test_event_that_runs_off_sensor_is_reconstructed_with_warning(rng, rows):
    mask = make_mask((48, 48), element=2, blur=0.6)
    levels = 200 + 50 * np.sin(np.arange(150) / 9)
    streak = pad_to_sensor(simulate_streak(levels[:, None, None] * np.ones((48, 48)), mask), 5, 10, (220, 70))
    images = [add_noise(image[rows], rng) for image in (streak, pad_to_sensor(20000 * mask, 65, 10, (220, 70)))]
    result = unfold.reconstruct(Image(images[0], 1e-9 * np.arange(220)[rows]), images[1], dark=100)
    assert "runs off" in result.warnings[0]
    np.testing.assert_allclose(np.diff(result.times), 1e-9)
    frames = round(result.record["first_frame"]) + 60 + np.arange(len(result.video))
    is_recorded = (frames >= 28) & (frames < 115)
    np.testing.assert_allclose(result.video.mean((1, 2))[is_recorded], levels[frames[is_recorded]], rtol=0.15)


@pytest.mark.parametrize("seed", range(3))
def test_window_of_gated_spot_has_one_dark_frame_at_most(seed):
    images, _ = simulate_shot(ImperfectRig((64, 64), 40, 3, mask_seed=seed, noise_correlation=1), "spot", seed)
    measurement = measure(images["streak"], images["static"], dark=DARK_LEVEL)
    assert (measurement.first_frame, measurement.frames) in [(0, 40), (0, 41), (-1, 41)]


def test_small_spot_that_fades_in_and_out_is_not_cut():
    def make_fading_spot(rng, shape):
        render = make_spot(rng, shape)
        return lambda t, y, x: render(t, y, x) * np.exp(-((t - 20) ** 2) / 80)

    images, truth = simulate_shot(ImperfectRig((64, 64), 40, 3, noise_correlation=1), make_fading_spot, seed=1)
    measurement = measure(images["streak"], images["static"], dark=DARK_LEVEL)
    first = round(measurement.first_frame)
    assert truth[max(first, 0) : first + measurement.frames].sum() > 0.99 * truth.sum()


def test_dark_frames_before_a_sharp_decay_are_cut():
    rig = ImperfectRig((64, 72), 44, 3, mask_seed=23, noise_correlation=1, sensor_margins=(40, 16, 20, 18))
    for seed in range(3):
        images, truth = simulate_shot(rig, "decay", seed)
        first = round(measure(images["streak"], images["static"], dark=DARK_LEVEL).first_frame)
        assert first > -10
        assert truth[: max(first, 0)].sum() < 0.002 * truth.sum()


@pytest.mark.parametrize(("first", "stop"), [(0, 30), (7, 22), (13, 14), (9, 9)])
def test_basis_of_a_window_sums_to_the_streak_image_of_its_frames(first, stop):
    mask, video = make_mask((24, 24), element=2), np.zeros((30, 24, 24))
    video[first:stop] = 0.5
    image = torch.tensor(simulate_streak(video, mask)).float()
    swept = SweptImage(image + 1, image >= 0, torch.tensor(mask).float(), (0, 0), 30, 1.0, 0.0)
    scorer = WindowScorer(swept, SweepGeometry())
    layout = scorer.layout
    expected, _ = swept._replace(image=image).sample_tiles(
        SweepGeometry(), layout.tops, layout.lefts, (layout.height, layout.width), (layout.row_bin, layout.column_bin)
    )
    torch.testing.assert_close(scorer.project(torch.tensor(video[:, 0, 0]).float()).sum(-1), expected)
