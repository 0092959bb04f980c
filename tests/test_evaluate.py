import csv
import json
import shutil
from pathlib import Path

import numpy as np
import PIL.Image
import pytest
import torch
from shot_files import MASK, STREAK, TRUTH, list_names, write_shot_files
from simulator import psnr
from torchmetrics.functional.image import peak_signal_noise_ratio

import unfold
from unfold.evaluation.metrics import compute_frame_psnr, compute_ssim

RELEASE = Path(__file__).parent / "fixtures" / "0.1.0"


@pytest.fixture(autouse=True)
def _inputs():
    write_shot_files()
    np.save("truth.npy", TRUTH)


def evaluate(cli, *arguments):
    cli("evaluate", *arguments, "--mask", "mask.npy", "-o", "out")
    return list(csv.DictReader(Path("out/scores.csv").read_text().splitlines()))


def test_scores_match_reconstruct_and_names_stay_text(cli):
    name = "=1+1 $a_b$|"
    np.save(f"{name}.npy", TRUTH)
    settings = ("--set", "psnr=film", "--set", "convergence=true")
    row, _ = evaluate(cli, f"{name}.npy", "--model", "pnp-tv", "--model", "short=model.yaml", *settings)
    expected = psnr(unfold.reconstruct(STREAK, MASK, "pnp-tv").video, TRUTH)
    assert float(row["psnr"]) == pytest.approx(expected, abs=0.02)
    assert row["scene"] == f"'{name}"
    latex = Path("out/scores.tex").read_text()
    assert r"=1+1 \$a\_b\$$|$" in latex
    assert rf"pnp-tv & \textbf{{{float(row['psnr']):.2f}}}" in latex
    assert r"short & \textbf" not in latex
    assert r"$a_b$\| |" in Path("out/scores.md").read_text()
    assert len(list(Path("out").glob("*.png"))) == 2

    evaluate(cli, "truth.npy", "--model", "model.yaml", "--overwrite")
    assert list_names("out") == ["about-scores.json", "frames-truth.png", "scores.csv", "scores.md", "scores.tex"]
    assert json.loads(Path("out/about-scores.json").read_text())["version"] == unfold.__version__


def test_weights_replace_generic_denoisers_only(cli):
    shutil.copy(RELEASE / "ffdnet.safetensors", "small.safetensors")
    Path("pnp.yaml").write_text("model: {denoiser: ffdnet, weights: ffdnet, iterations: 2}")
    trained = str(RELEASE / "spacetime.safetensors")
    models = ("--model", trained, "--model", "pnp.yaml", "--set", "psnr=film")
    rows = evaluate(cli, "truth.npy", *models, "--weights", "small.safetensors")
    for row, weights in zip(rows, (None, "small.safetensors"), strict=True):
        expected = psnr(unfold.reconstruct(STREAK, MASK, row["model"], weights=weights).video, TRUTH)
        assert float(row["psnr"]) == pytest.approx(expected, abs=0.02)
        assert row["weights"] == (weights or "")
    assert "| pnp.yaml + small.safetensors |" in Path("out/scores.md").read_text()


def test_weights_that_apply_to_no_model_are_rejected(cli):
    models = ("--model", RELEASE / "ffdnet.safetensors", "--model", "unrolled-ffdnet")
    assert "apply to none" in cli("evaluate", "truth.npy", *models, "--weights", "ffdnet", fails=True)


def test_directory_is_one_scene_of_frames_or_several_videos(cli):
    for name in ("frames", "clips"):
        Path(name).mkdir()
    for index, frame in enumerate(TRUTH):
        PIL.Image.fromarray(np.uint8(255 * frame)).save(f"frames/{index}.tif")
    for index in (1, 2):
        np.save(f"clips/clip{index}.npy", np.uint8(255 * TRUTH))
    rows = evaluate(cli, "frames", "clips", "--model", "model.yaml")
    assert [row["scene"] for row in rows] == ["frames", "clip1", "clip2"]
    assert len({row["psnr"] for row in rows}) == 1


def compute_reference_ssim(first, second, data_range):
    """Equation 13 of Wang et al. (2004), over every 7 × 7 window, with sample statistics."""
    x, y = (np.lib.stride_tricks.sliding_window_view(image, (7, 7)).reshape(-1, 49) for image in (first, second))
    mean_x, mean_y = x.mean(1), y.mean(1)
    covariance = ((x - mean_x[:, None]) * (y - mean_y[:, None])).sum(1) / 48
    c1, c2 = (0.01 * data_range) ** 2, (0.03 * data_range) ** 2
    luminance = (2 * mean_x * mean_y + c1) / (mean_x**2 + mean_y**2 + c1)
    return np.mean(luminance * (2 * covariance + c2) / (x.var(1, ddof=1) + y.var(1, ddof=1) + c2))


@pytest.mark.parametrize("peak", [1.0, 4000.0])
def test_frame_metrics_match_references(rng, peak):
    truth = peak * TRUTH
    estimate = truth + peak * rng.normal(0, np.linspace(0.01, 0.3, 8)[:, None, None], truth.shape)
    clipped = estimate.clip(0, peak)
    expected_psnr = peak_signal_noise_ratio(torch.from_numpy(clipped), torch.from_numpy(truth), peak, dim=(1, 2))
    expected_ssim = np.mean([compute_reference_ssim(*frames, peak) for frames in zip(clipped, truth, strict=True)])
    assert compute_frame_psnr(estimate, truth, peak) == pytest.approx(float(expected_psnr), abs=1e-4)
    assert compute_ssim(estimate, truth, peak) == pytest.approx(expected_ssim, abs=1e-6)
    assert np.isfinite(compute_frame_psnr(truth, truth, peak))
