"""Mean PSNR and time of denoisers on 8-bit images.

    python benchmarks/denoisers.py oct DIRECTORY --denoisers tikhonov sure ksvd bm3d msbtd
    python benchmarks/denoisers.py stills DIRECTORY --denoisers ffdnet [--weights ffdnet_gray.pth]

oct: each subdirectory has a noisy scan, test.tif, and its averaged frames, average.tif. σ is estimated, and MSBTD
learns from the average of the previous subdirectory.
stills: clean PNG images, such as Set12, get white noise of a known σ = 25.
"""

import argparse
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np

import unfold
from unfold.evaluation.metrics import compute_psnr
from unfold.evaluation.tables import Table

STILL_SIGMA, PEAK = 25, 255


class Case(NamedTuple):
    noisy: np.ndarray
    clean: np.ndarray
    sigma: float | None = None
    reference: np.ndarray | None = None


def load_scans(directory: Path) -> list[Case]:
    paths = sorted(directory.glob("*/test.tif"))
    averages = [unfold.read_image(path.with_name("average.tif")).pixels for path in paths]
    return [
        Case(unfold.read_image(path).pixels, averages[index], reference=averages[index - 1])
        for index, path in enumerate(paths)
    ]


def load_stills(directory: Path) -> list[Case]:
    rng = np.random.default_rng(0)
    images = [unfold.read_image(path).pixels for path in sorted(directory.glob("*.png"))]
    return [Case(rng.normal(image, STILL_SIGMA), image, STILL_SIGMA) for image in images]


def score_case(case: Case, denoiser: str, weights: Path | None) -> tuple[float, float]:
    """Return the PSNR in dB, and the seconds."""
    reference = case.reference if denoiser == "msbtd" else None
    start_time = time.perf_counter()
    denoised = unfold.denoise(case.noisy, denoiser, case.sigma, reference=reference, weights=weights)
    seconds = time.perf_counter() - start_time
    return compute_psnr(denoised.clip(0, PEAK), case.clean.astype(np.float32), PEAK), seconds


def main() -> None:
    loaders = {"oct": load_scans, "stills": load_stills}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("layout", choices=loaders)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--denoisers", nargs="+", default=["ffdnet"])
    parser.add_argument("--weights", type=Path)
    arguments = parser.parse_args()
    cases = loaders[arguments.layout](arguments.directory)
    if not cases:
        parser.error(f"{arguments.directory} has no images in the layout {arguments.layout}")
    rows = []
    for denoiser in arguments.denoisers:
        crop = cases[0].noisy[:64, :64]
        unfold.denoise(crop, denoiser, weights=arguments.weights)  # keeps imports and loading out of the times
        psnr, seconds = np.mean([score_case(case, denoiser, arguments.weights) for case in cases], 0)
        rows.append([denoiser, f"{psnr:.2f}", f"{seconds:.2g}"])
    print(Table(f"Means of {len(cases)} images", ["denoiser", "dB", "seconds"], rows).to_markdown())


if __name__ == "__main__":
    main()
