"""How many times as long deepinv's PnP-ADMM takes as a whole call of `unfold.reconstruct`, in one process.

pip install deepinv && cup-unfold fetch benchmark weights
python benchmarks/against_deepinv.py
"""

import argparse
import statistics
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from deepinv_solver import DeepinvSolver
from machine import describe_machine

import unfold
from unfold.evaluation.metrics import compute_frame_psnr
from unfold.evaluation.scenes import load_scene
from unfold.evaluation.simulation import create_rig, simulate_shot
from unfold.evaluation.tables import Table

PEERS = {"deepinv, as installed": False, "deepinv, tuned": True}  # the value is `tuned`


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--scene", default="data/benchmark/runner.mat", help="its first 8 frames are used")
    parser.add_argument("--weights", type=Path, default="data/weights/ffdnet_gray.pth", help="KAIR's FFDNet")
    parser.add_argument("--models", nargs="+", default=["cup-fast", "cup-best", "pnp-ffdnet"])
    parser.add_argument("--iterations", type=int, default=40, help="of deepinv")
    parser.add_argument("--runs", type=int, default=3, help="the table has the medians")
    return parser.parse_args()


def measure_seconds(function: Callable[[], object]) -> tuple[object, float]:
    start_time = time.perf_counter()
    return function(), time.perf_counter() - start_time


def main(arguments: argparse.Namespace) -> None:
    truth = load_scene(arguments.scene, 8)
    streak, rig, _ = simulate_shot(truth, create_rig(truth))

    def reconstruct(model: str) -> object:
        weights = arguments.weights if model == "pnp-ffdnet" else None  # the same network as the peer's
        return unfold.reconstruct(streak, rig.mask, model, weights=weights, device="cpu", progress=False).video

    methods = {}
    for model in arguments.models:
        methods[model] = partial(reconstruct, model)
        methods[model]()  # loads the weights and the kernels
    for name, tuned in PEERS.items():
        solver = DeepinvSolver(arguments.weights, tuned)
        solver.reconstruct(streak, rig.mask, iteration_count=2)
        methods[name] = partial(solver.reconstruct, streak, rig.mask, arguments.iterations)

    psnr, seconds = {}, {name: [] for name in methods}
    for _ in range(arguments.runs):  # interleaved, so that a change in the machine's load affects all methods
        for name, method in methods.items():
            video, duration = measure_seconds(method)
            psnr[name] = compute_frame_psnr(video, truth)
            seconds[name].append(duration)

    rows = []
    for name, durations in seconds.items():
        ratios = [statistics.median(a / b for a, b in zip(seconds[peer], durations, strict=True)) for peer in PEERS]
        rows.append([name, f"{psnr[name]:.2f}", f"{statistics.median(durations):.3g}", *(f"{r:.1f}" for r in ratios)])
    header = ["method", "dB", "seconds", "speed against deepinv as installed", "tuned"]
    print(Table(describe_machine(), header, rows).to_markdown())


if __name__ == "__main__":
    main(parse_arguments())
