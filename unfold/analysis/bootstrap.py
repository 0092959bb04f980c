"""The parametric bootstrap: a known scene like the shot's own, through the same mask, noise, solver and estimators.

What the estimators get wrong on that scene, bias included, is taken as their error on the shot.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from unfold.analysis.decay_fit import fit_decay_model, predict_image, score_decay_model
from unfold.analysis.decay_model import DecayModel
from unfold.analysis.resolution import estimate_edge_widths, sample_lines
from unfold.analysis.traces import measure_traces
from unfold.calibration.measurement import Measurement, ViewData
from unfold.inference.solving import reconstruct_video
from unfold.inference.strips import reproject
from unfold.numerics.filters import compute_gaussian_mean
from unfold.numerics.tensors import compute_ramp, to_tensor
from unfold.solvers.base import Solver

# An RMS like the spread of lifetimes within a sample, and a correlation length in pixels.
_LOG_LIFETIME_VARIATION, _VARIATION_SIGMA = 0.35, 8
_DIM_NOISE_RANGE = (0.15, 0.4)  # noise over signal, in a bright pixel; below it, the data outweighs the prior


class Deviations(NamedTuple):
    """Estimate minus truth in the simulation, as maps (h, w) on the solver grid. NaN where either is undefined."""

    arrival: Tensor  # in mean frame intervals
    log_lifetime: Tensor
    edge_widths: list[float]  # 10 to 90 %, along time, rows and columns


def run_bootstrap(
    measurement: Measurement, solver: Solver, video: Tensor, positions: np.ndarray, decay: DecayModel | None
) -> Deviations:
    """Return the deviations for the scene `decay`, or without one for a scene derived from the reconstruction."""
    if decay is None and measurement.support is not None:
        measurement = replace(measurement, support=measurement.support[:, ::-1])
    fitted, decay = decay, None if decay is None else _vary_lifetimes(decay, measurement.views[0])
    scene = _derive_scene(video) if decay is None else decay.render()
    truth, true_lines = measure_traces(scene.numpy(), positions), sample_lines(scene)
    if decay is None:
        operator = measurement.operator(torch.device("cpu"))
        signals = list(operator.split(reproject(operator, scene.numpy())))
    else:
        signals = [predict_image(decay, data) for data in measurement.views]
    simulation = _add_noise(measurement, signals)
    del scene  # the solver needs the memory

    recovered = torch.from_numpy(reconstruct_video(solver, simulation, progress=False))
    estimate = measure_traces(recovered.numpy(), positions)
    arrival = to_tensor(estimate.arrival - truth.arrival)
    edge_widths = estimate_edge_widths(true_lines, sample_lines(recovered))
    if decay is None or fitted is None:
        return Deviations(arrival.flip(1), to_tensor(np.log(estimate.lifetime / truth.lifetime)).flip(1), edge_widths)
    refitted = fit_decay_model(simulation, DecayModel.from_video(recovered, decay.axis))
    log_ratio = torch.where(arrival.isfinite(), refitted.log_lifetime - decay.log_lifetime, torch.nan)
    # The simulation has no model error. A shot that fits worse than it does has errors that are larger in proportion.
    excess = score_decay_model(measurement, fitted) / score_decay_model(simulation, refitted)
    return Deviations(arrival, log_ratio * max(excess, 1) ** 0.5, edge_widths)


def _add_noise(measurement: Measurement, signals: list[Tensor]) -> Measurement:
    """Return `measurement` with new images: the noise-free `signals` of its views, plus each view's noise."""
    generator = torch.Generator().manual_seed(0)
    pairs = zip(measurement.views, signals, strict=True)
    images = [data.detector.add_noise(signal, generator, data.noise_correlation) for data, signal in pairs]
    return measurement.with_images([image.numpy() for image in images])


def _vary_lifetimes(decay: DecayModel, data: ViewData) -> DecayModel:
    """Return `decay` with a smooth variation of its lifetimes, if `data` is dim.

    There the prior flattens the fitted map, and a flat map is easy to recover. The variation reveals that loss.
    """
    signal = predict_image(decay, data).clamp_min(0).double()
    relative_noise = ((signal * data.detector.variance(signal)).sum() / signal.pow(3).sum()).sqrt()
    amplitude = _LOG_LIFETIME_VARIATION * float(compute_ramp(relative_noise, *_DIM_NOISE_RANGE))
    noise = torch.randn(decay.log_lifetime.shape, generator=torch.Generator().manual_seed(0))
    field = compute_gaussian_mean(noise, _VARIATION_SIGMA)
    return decay._replace(log_lifetime=decay.log_lifetime + amplitude * (field - field.mean()) / field.std())


def _derive_scene(video: Tensor) -> Tensor:
    """Return a scene that is as hard to recover as the true one.

    The reconstruction itself is too easy: it is already smoothed, and its artifacts already fit the mask. Squaring
    each trace restores sharpness, and mirroring the field across the sweep puts it behind another part of the mask.
    """
    scene = video.flip(2).clamp_(min=0)  # resampling overshoots
    peak, total = scene.amax(0).clamp_min(torch.finfo(scene.dtype).tiny), scene.sum()
    scene.div_(peak).square_().mul_(peak)
    return scene.mul_(total / scene.sum())
