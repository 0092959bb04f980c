import importlib.util
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from simulator import make_mask, make_moving_spot, psnr, simulate_streak
from skimage.restoration import denoise_tv_chambolle

import unfold
from unfold import InputError
from unfold.data.scenes import sample_scene
from unfold.denoisers.classical import Tikhonov, compute_sure_threshold
from unfold.denoisers.ksvd import matching_pursuit
from unfold.denoisers.network import ConvStack
from unfold.denoisers.patches import PatchGrid, find_similar_patches, view_patches
from unfold.denoisers.registry import register_denoiser
from unfold.denoisers.tv import TotalVariation

CLEAN, REFERENCE = (255 * sample_scene("still", (1, 63, 81), seed)[0].numpy() for seed in (5, 2))
NOISY = CLEAN + np.random.default_rng(0).normal(0, 25, CLEAN.shape)
BM3D = pytest.param("bm3d", marks=pytest.mark.skipif(not importlib.util.find_spec("bm3d"), reason="an extra"))
NAMES = ["ffdnet", "dncnn", "ircnn", "tv", "tikhonov", "sure", "ksvd", "msbtd", BM3D]


@pytest.mark.parametrize("name", NAMES)
def test_denoiser_improves_psnr_in_any_units_with_estimated_sigma(name):
    assert psnr((unfold.denoise(40 * NOISY + 900, name) - 900) / 40, CLEAN) > psnr(NOISY, CLEAN) + 3


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("shape", [(1, 1), (2, 5), (2, 9, 7)])
def test_tiny_constant_image_is_preserved(name, shape):
    np.testing.assert_allclose(unfold.denoise(np.full(shape, 50), name, sigma=3), np.full(shape, 50), atol=3)


@pytest.mark.parametrize("name", ["tikhonov", "ksvd", "msbtd"])
def test_denoiser_improves_psnr_of_texture(name, rng):
    clean = 255 * sample_scene("still", (1, 63, 81), 3)[0].numpy()
    noisy = clean + rng.normal(0, 25, clean.shape)
    assert psnr(unfold.denoise(noisy, name), clean) > psnr(noisy, clean) + 1.5


def test_tv_agrees_with_scikit_image():
    actual = TotalVariation(strength=1, steps=300)(torch.tensor(NOISY)[None, None], torch.tensor(20.0))[0, 0]
    np.testing.assert_allclose(actual, denoise_tv_chambolle(NOISY, 20, eps=1e-9, max_num_iter=3000), atol=0.5)


def test_tikhonov_solves_its_normal_equations():
    image = NOISY[:4, :5]
    gradient = np.vstack(
        [np.kron(np.diff(np.eye(4), axis=0), np.eye(5)), np.kron(np.eye(4), np.diff(np.eye(5), axis=0))]
    )
    exact = np.linalg.solve(np.eye(20) + 3 * 0.5**2 * gradient.T @ gradient, image.ravel())
    np.testing.assert_allclose(Tikhonov(3).denoise_frame(image, 0.5).ravel(), exact)


def test_sure_threshold_approximates_optimal_threshold(rng):
    signal = rng.laplace(size=20000) * (rng.random(20000) < 0.2) * 3
    noisy = signal + rng.standard_normal(20000)
    errors = {t: np.mean((np.sign(noisy) * (np.abs(noisy) - t).clip(0) - signal) ** 2) for t in np.arange(0, 3, 0.02)}
    assert compute_sure_threshold(noisy) == pytest.approx(min(errors, key=errors.get), abs=0.15)


def test_matching_pursuit_recovers_sparse_codes():
    atoms, codes = torch.nn.functional.normalize(torch.randn(80, 64)), torch.zeros(30, 80)
    codes.scatter_(1, torch.rand(30, 80).topk(3).indices, 1 + torch.rand(30, 3))
    torch.testing.assert_close(matching_pursuit(codes @ atoms, atoms, 1e-6, 8)[0], codes, atol=1e-3, rtol=0)


def test_patches_round_trip_and_search_matches_brute_force():
    image = torch.rand(31, 45)
    grid = PatchGrid(image.shape, (3, 5), (2, 4))
    torch.testing.assert_close(grid.merge_patches(grid.extract_patches(image)), image)
    positions, _ = find_similar_patches(image, grid, (8, 10), 6)
    all_patches = view_patches(grid.pad_image(image), (3, 5)).flatten(2)
    rows, columns = torch.meshgrid(*map(torch.arange, all_patches.shape[:2]), indexing="ij")
    for index in range(0, len(positions), 7):
        row, column = index // grid.counts[1] * 2, index % grid.counts[1] * 4
        distances = (all_patches - all_patches[row, column]).square().sum(2) + 1e6 * (
            ((rows - row).abs() > 4) | ((columns - column).abs() > 5)
        )
        assert set(positions[index].tolist()) == set(distances.flatten().topk(6, largest=False).indices.tolist())


@pytest.mark.parametrize("name", ["msbtd", "ksvd"])
def test_saved_dictionary_reproduces_result(name):
    learned = unfold.denoise(NOISY, name, 25, reference=REFERENCE, save_dictionary="d.safetensors")
    np.testing.assert_allclose(unfold.denoise(NOISY, name, 25, dictionary="d.safetensors"), learned, atol=0.01)
    with pytest.raises(InputError, match="is the input"):
        unfold.denoise(NOISY, name, dictionary="d.safetensors", save_dictionary="./d.safetensors", overwrite=True)
    with pytest.raises(InputError, match="`dictionary` has no effect"):
        unfold.denoise(NOISY, name, dictionary="d.safetensors", reference=REFERENCE)
    with pytest.raises(InputError, match="not a dictionary"):
        unfold.denoise(NOISY, {"msbtd": "ksvd", "ksvd": "msbtd"}[name], dictionary="d.safetensors")


@pytest.mark.parametrize("model", ["pnp-msbtd", "pnp-ksvd"])
def test_dictionary_is_learned_per_shot(model):
    truth, mask = make_moving_spot(3, 24, 32), make_mask((24, 32))
    first = unfold.reconstruct(simulate_streak(truth, mask), mask, model).video
    unfold.reconstruct(simulate_streak(truth[:, ::-1], mask), mask, model, unsheared=truth[:, ::-1].sum(0))
    np.testing.assert_array_equal(unfold.reconstruct(simulate_streak(truth, mask), mask, model).video, first)
    assert psnr(first, truth) > 25


def test_denoiser_is_found_through_entry_point(monkeypatch):
    Path("halver.py").write_text("def make(gain: float = 1):\n    return lambda video, sigma: gain * video\n")
    Path("halver-1.dist-info").mkdir()
    Path("halver-1.dist-info/METADATA").write_text("Name: halver\nVersion: 1\n")
    Path("halver-1.dist-info/entry_points.txt").write_text("[cup_unfold.denoisers]\nhalver = halver:make\n")
    monkeypatch.setattr(sys, "path", [str(Path.cwd()), *sys.path])
    assert unfold.denoise(NOISY, "halver", gain=0.5).std() == pytest.approx(NOISY.std() / 2)


def test_registered_denoiser_is_saved_and_loaded_by_name():
    @register_denoiser("scaling")
    class Scaling(torch.nn.Module):
        def __init__(self, gain: float = 1):
            super().__init__()
            self.gain = torch.nn.Parameter(torch.tensor(gain))

        def forward(self, video, sigma):
            return self.gain * video

    model = unfold.build_model(unfold.ModelConfig(denoiser="scaling", options={"gain": "5e-1"}))
    model.stages[0].denoiser.gain.data /= 2
    unfold.save_model(model, "scaling.safetensors")
    assert unfold.denoise(NOISY, "scaling", weights="scaling.safetensors").std() == pytest.approx(NOISY.std() / 4)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"image": np.zeros((9, 9, 3))}, "grey"),
        ({"sigma": -1}, "sigma"),
        ({"reference": CLEAN}, "no dictionary"),
        ({"denoiser": "x"}, "unknown"),
        ({"width": 8}, "width has no effect"),
        ({"denoiser": "tv", "precision": "half"}, "unknown precision"),
        ({"denoiser": "tv", "precision": "bfloat16"}, "no effect"),
        ({"denoiser": "tv", "weights": "ffdnet"}, "holds weights for ffdnet"),
        ({"denoiser": lambda video, sigma: video, "strength": 2}, "`strength` has no effect"),
    ],
)
def test_invalid_argument_is_rejected(arguments, cause):
    with pytest.raises(InputError, match=cause):
        unfold.denoise(**{"image": NOISY} | arguments)


@pytest.mark.parametrize("width", [64, 9])
def test_untrained_stack_is_linear_and_removes_mean(width):
    stack = ConvStack(1, width, 1, [1] * 15).requires_grad_(False)
    stack[-1].weight[0, 0, 1, 1], stack[-1].weight[0, width // 2, 1, 1] = 1, -1
    first, second = torch.randn(2, 1, 1, 48, 48)
    a, b, both = (stack(image)[..., 16:-16, 16:-16] for image in (first, second, first + second + 3))
    assert 0.5 < a.std() < 4
    assert (both - a - b).std() < (0.4 if width % 2 else 1e-4)  # an odd channel is unpaired
