from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
import torch
from simulator import add_noise, make_mask, make_moving_spot, psnr, simulate_streak

import unfold
from unfold import InputError
from unfold.inference.strips import plan_strips, solve

TRUTH, MASK = make_moving_spot(), make_mask((40, 48))
STREAK = simulate_streak(TRUTH, MASK)


def reconstruct_video(streak=STREAK, mask=MASK, model="pnp-tv", **options):
    return unfold.reconstruct(streak, mask, model, **options).video


def test_default_model_recovers_video():
    result = unfold.reconstruct(STREAK, MASK)
    assert (result.video.dtype, result.video.shape) == (np.float32, TRUTH.shape)
    assert psnr(result.video, TRUTH) > 34
    assert f"model: {result.model} (auto: " in result.summary()


@pytest.mark.parametrize("factor", [1e-12, 4095, 4e9])
def test_scaling_streak_scales_video(factor):
    np.testing.assert_allclose(reconstruct_video(STREAK * factor) / factor, reconstruct_video(), atol=2e-3)


def test_dark_shot_gives_zero_video():
    assert not reconstruct_video(np.full_like(STREAK, 100), model="auto", dark=100).any()


def test_masks_in_any_convention_and_a_dark_level_or_frame(rng):
    dark = rng.uniform(90, 110, STREAK.shape)
    for mask in (MASK.astype(bool), (255 * MASK).astype(np.uint8), 2 * MASK - 1, torch.tensor(MASK)):
        np.testing.assert_allclose(reconstruct_video(STREAK + dark, mask, dark=dark), reconstruct_video(), atol=2e-3)
    np.testing.assert_allclose(reconstruct_video(STREAK + 7, dark=7), reconstruct_video(), atol=2e-3)
    np.testing.assert_allclose(reconstruct_video(0.3 * STREAK, 0.3 * MASK), reconstruct_video(), atol=2e-3)


def test_a_static_image_in_counts_gives_video_in_counts(rng):
    mask = make_mask((40, 48), element=4, blur=0.7)
    video = reconstruct_video(
        add_noise(simulate_streak(4000 * TRUTH, mask), rng), add_noise(30000 * mask, rng), dark=100
    )
    assert video.mean() == pytest.approx(4000 * TRUTH.mean(), rel=0.04)


@pytest.mark.parametrize(("sweep", "shear"), [("down", 2), ("up", 0.75), ("left", 1), ("right", 0.75), ("right", 2)])
def test_every_sweep_and_shear(sweep, shear):
    truth = make_moving_spot(9)
    video = reconstruct_video(simulate_streak(truth, MASK, shear, sweep), sweep=sweep, shear=shear)
    assert psnr(video, truth) > 27 > psnr(video, truth[::-1]) + 5


@pytest.mark.parametrize("shape", [(1, 9, 7), (2, 1, 1), (3, 17, 1), (11, 5, 11)])
@pytest.mark.parametrize("model", ["auto", "pnp-ffdnet", "cup-fast", "cup-lab", "twist"])
def test_tiny_and_odd_sizes(shape, model):
    mask = np.maximum(make_mask(shape[1:]), np.eye(*shape[1:]))
    video = reconstruct_video(simulate_streak(np.ones(shape), mask), mask, model)
    assert video.shape == shape
    assert np.median(video) == pytest.approx(1, abs=0.5)


def test_a_brief_flash_keeps_its_height():
    truth = TRUTH[0] * np.exp(-((np.arange(48)[:, None, None] - 20) ** 2) / 12)
    assert reconstruct_video(simulate_streak(truth, MASK), model="auto").max() == pytest.approx(truth.max(), rel=0.3)


def test_saturated_pixels_are_left_out():
    result = unfold.reconstruct(STREAK.clip(max=3.5), MASK, "pnp-tv")
    assert result.record["saturated_pixels"] == (STREAK >= 3.5).sum() > 10
    assert psnr(result.video, TRUTH) > psnr(reconstruct_video(STREAK.clip(max=3.5), saturation=99), TRUTH) + 0.5


def test_a_blur_after_a_sharp_mask():
    from scipy.ndimage import gaussian_filter

    mask = make_mask((40, 48), element=2)
    streak = gaussian_filter(simulate_streak(TRUTH, mask), 1, mode="constant")
    ignored = reconstruct_video(streak, mask, defocus=0, check_mask=False)
    assert psnr(reconstruct_video(streak, mask, blur=1), TRUTH) > psnr(ignored, TRUTH) + 3
    assert unfold.calibrate(streak, mask).defocus == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize("gain", [1, 2.5])
def test_a_second_streak_view_helps_whatever_its_gain(gain):
    second = gain * simulate_streak(TRUTH[::-1], 1 - MASK)  # the opposite sweep
    assert psnr(reconstruct_video(second_streak=second), TRUTH) > psnr(reconstruct_video(), TRUTH) + 1


def test_diverging_solver_raises_input_error():
    with pytest.raises(InputError, match="diverged"):
        reconstruct_video(denoiser=lambda video, sigma: 3 * video + 1)


def test_custom_denoiser_receives_schedule():
    sigmas = []
    reconstruct_video(
        model="pnp-ffdnet-paper", denoiser=lambda video, sigma: sigmas.append(round(float(sigma.max()) * 255)) or video
    )
    assert sigmas[:31:10] == [50, 25, 12, 6]


def test_reprojection_is_operator_applied_to_video():
    result = unfold.reconstruct(simulate_streak(TRUTH, 0.5 * MASK, sweep="left"), 0.5 * MASK, "pnp-tv", sweep="left")
    np.testing.assert_allclose(
        result.reprojection(), simulate_streak(result.video, 0.5 * MASK, sweep="left"), atol=1e-5
    )


def test_bfloat16_differs_from_float32_by_less_than_a_tenth_of_a_decibel():
    from unfold.data.scenes import sample_scene

    truth = sample_scene("layers", (8, 40, 48), 5).numpy()
    streak = simulate_streak(truth, MASK)
    exact, rounded = (reconstruct_video(streak, model="cup-fast", precision=name) for name in ("float32", "bfloat16"))
    assert not np.array_equal(rounded, exact)
    assert psnr(rounded, truth) == pytest.approx(psnr(exact, truth), abs=0.1)


@pytest.mark.parametrize("width", [1, 39, 40, 41, 100, 333, 512])
@pytest.mark.parametrize("widest", [40, 96])
def test_strips_cover_the_width_with_one_overlap(width, widest):
    strips, overlap = plan_strips(100, 100, width, voxels=100 * 100 * widest)
    assert max(strip.stop - strip.start for strip in strips) <= widest + 4
    assert (strips[0].start, strips[-1].stop) == (0, width)
    assert all(a.stop - b.start == overlap < b.stop - b.start for a, b in pairwise(strips))


def test_strips_leave_no_seams(rng):
    truth, mask = 3000 * make_moving_spot(24, 48, 200), make_mask((48, 200), element=2, blur=0.6)
    result = unfold.reconstruct(add_noise(simulate_streak(truth, mask), rng), mask, "cup-lab", dark=100)
    strips = solve(result.solver, result.measurement.shot(result.solver.device), voxels=24 * 48 * 90).numpy()
    assert psnr(strips, truth) > psnr(result.video, truth) - 0.05


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"streak": STREAK[:, :-1]}, "do not fit a sweep down"),
        ({"streak": simulate_streak(TRUTH, MASK, sweep="right")}, "fit a sweep right or left"),
        ({"streak": STREAK * np.nan}, "NaN"),
        ({"streak": TRUTH}, "not one image"),
        ({"streak": "missing.tif"}, "missing.tif"),
        ({"streak": STREAK * 1j}, "real numbers"),
        ({"mask": 0 * MASK}, "empty"),
        ({"mask": None}, "mask is needed"),
        ({"frames": 5}, "5 frames"),
        ({"frames": 0}, "frames"),
        ({"sweep": "sideways"}, "sweep"),
        ({"shear": 0}, "shear"),
        ({"dark": np.zeros((3, 3))}, "dark frame is 3 x 3"),
        ({"dark": float("nan")}, "dark"),
        ({"dark": 1e40}, "dark"),
        ({"tilt": 45}, "tilt"),
        ({"registration": (1, 0, 0, 0, 1, 0)}, "no effect without `unsheared`"),
        ({"second_gain": 2}, "no effect without `second_streak`"),
        ({"second_streak": 0 * STREAK}, "no signal"),
        ({"swep": "up"}, "unknown key swep"),
        ({"model": "nothing"}, "nothing"),
        ({"model": "quick"}, "no weights"),
        ({"model": "pnp-ffdnet", "weights": "cup-fast"}, "holds weights for spacetime"),
        ({"device": "cuda:99"}, "not available"),
        ({"streak": np.zeros((8000, 2000), np.uint8), "mask": np.ones((4000, 2000), bool)}, "past the limit"),
    ],
)
def test_bad_input_names_its_cause(change, cause):
    with pytest.raises(InputError, match=cause):
        reconstruct_video(**change)


@pytest.mark.parametrize("name", ["a.tif", "é b.H5", "a.mat"])
def test_data_formats_keep_counts_times_and_metadata(name):
    result = unfold.reconstruct(1000 * STREAK, MASK, "pnp-tv", frame_interval="2 ps")
    result.save(name)
    loaded = unfold.load_result(name)
    np.testing.assert_array_equal(loaded.video, result.video)
    np.testing.assert_array_equal(unfold.read_video(name), result.video)
    np.testing.assert_allclose(loaded.times, 2e-12 * np.arange(8))
    assert loaded.record == result.record
    with pytest.raises(InputError, match="exists already"):
        result.save(name)


@pytest.mark.parametrize("name", ["a.mp4", "a.gif", "a.npy"])
def test_preview_formats_show_video(name):
    result = unfold.reconstruct(STREAK[:-1, :-1], MASK[:-1, :-1], "pnp-tv")
    result.save(name)
    shown = unfold.read_video(name)[:, :39, :47]
    assert psnr(shown / shown.max(), result.video / result.video.max()) > 32


def test_a_failed_write_leaves_the_earlier_result_whole(monkeypatch):
    result = unfold.reconstruct(STREAK, MASK, "pnp-tv")
    result.save("a.npy")

    def full_disk(file, _):
        file.write(b"half")
        raise OSError("No space left on device")

    monkeypatch.setattr(np, "save", full_disk)
    with pytest.raises(OSError, match="disk is full"):
        result.save("a.npy", overwrite=True)
    assert [path.name for path in Path().iterdir()] == ["a.npy"]
    np.testing.assert_array_equal(np.load("a.npy"), result.video)
