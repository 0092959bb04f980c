"""Times on a GPU: of a whole call, and of the solver within it, which leaves out calibration on the CPU.

python benchmarks/gpu.py
"""

import time

import numpy as np
import torch
from shots import make_shot

import unfold
from unfold.inference.strips import solve

SHORT, LONG, FULL = (8, 256, 256), (100, 256, 256), (1500, 512, 512)
CASES = [(model, SHORT, 15) for model in ("cup-fast", "cup-best", "unrolled-ffdnet", "pnp-ffdnet")]
CASES += [("cup-lab", LONG, 7), ("cup-lab", FULL, 2)]


def measure_milliseconds(work, repeats: int) -> float:
    """The median. Results end on the CPU, so the GPU has finished."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return 1000 * float(np.median(times))


def measure_model(model: str, shape: tuple[int, int, int], repeats: int) -> None:
    simulated = make_shot(shape)
    result = unfold.reconstruct(simulated.streak, rig=simulated.rig, model=model)
    shot = result.get_measurement().shot(result.solver.device)
    whole = measure_milliseconds(lambda: unfold.reconstruct(simulated.streak, rig=simulated.rig, model=model), repeats)
    solver = measure_milliseconds(lambda: solve(result.solver, shot, progress=False), repeats)
    print(f"{model:16} {shape!s:18} whole call {whole:8.1f} ms, solver {solver:8.1f} ms", flush=True)


if __name__ == "__main__":
    print(torch.cuda.get_device_name())
    for case in CASES:
        measure_model(*case)
