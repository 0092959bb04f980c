"""`fit_scene`: the parameters of a physical model, with errors, from the streak image itself."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from unfold.analysis.fit_result import SceneFit, convert_units
from unfold.analysis.least_squares import SceneProblem
from unfold.analysis.residuals import MAX_REDUCED_CHI_SQUARED, compute_reduced_chi_squared
from unfold.analysis.scenes.base import Preview, Quantity, Scene
from unfold.analysis.scenes.custom import CustomScene
from unfold.analysis.scenes.decay import Decay
from unfold.analysis.scenes.fringes import find_fringes
from unfold.analysis.scenes.front_search import find_fronts
from unfold.analysis.scenes.pulse import Pulse
from unfold.analysis.streak_model import StreakModel
from unfold.analysis.time_axis import TimeAxis
from unfold.errors import InputError
from unfold.inference.result import Result
from unfold.numerics.levenberg_marquardt import StoppingRule
from unfold.numerics.tensors import to_tensor

_SCENE_OPTIONS = {"pulse": (), "front": ("exponent",), "fringes": (), "decay": ("regions", "components")}
_MIN_SHAPE = 4  # frames, rows and columns
_MAX_CANDIDATES = 3  # starting points
_CONCLUSIVE_CHI_SQUARED = 1.2  # a fit that is this good ends the search among them
_ROUGH_FIT = StoppingRule(max_iterations=12, min_gain=20.0, min_relative_gain=0.05)
_ROUGHNESS_FACTOR = 5.0  # relaxes the smoothness in time during the rough fit, so that jumps can form
_FINAL_FIT = StoppingRule(max_iterations=25, min_gain=2.0, min_relative_gain=0.003)
# The operator's pixels and frames only approximate continuous optics and a continuous sweep. On a simulator of those,
# the actual errors exceed the statistical ones by this factor.
_MODEL_ERROR_FACTOR = 1.25
_PROPAGATION_STEP = 1e-4  # σ


@torch.no_grad()
def fit_scene(
    result: Result,
    scene: str | Callable[..., Tensor],
    *,
    initial: Mapping[str, Any] | None = None,
    exponent: float | None = None,
    regions: Sequence[Sequence[int]] | None = None,
    components: int | None = None,
) -> SceneFit:
    """Fit a physical model to the streak image of a shot, starting from its reconstruction.

    Args:
        result: A result of `reconstruct`.
        scene: "pulse", "front", "fringes", "decay", or a torch function `scene(t, y, x, **parameters)` that returns
            counts. It gets t (T, 1, 1) in frames, and y and x (h, w) in pixels of `result.video`.
        initial: For a function: the starting value of each parameter, where it has no default or another one.
        exponent: For "front": fixes n in radius ∝ time^n, which is fitted by default. 1 is a constant speed.
        regions: For "decay": rectangles (top, left, height, width) in pixels. By default, the separate bright areas.
        components: For "decay": 1 (the default) or 2 exponentials in each region.

    Returns:
        The parameters and their standard errors, in SI units as far as the shot has a pixel size and a time axis,
        and the goodness of fit.

    Raises:
        InputError: The scene is unknown or does not take an option, or the result is dark or was loaded from a file.
    """
    options = {"initial": initial, "exponent": exponent, "regions": regions, "components": components}
    check_scene_options(scene, options)
    measurement, axis = result.get_measurement(), TimeAxis.from_times(result.times, len(result.video))
    if min(result.video.shape) < _MIN_SHAPE or not result.video.max() > 0:
        raise InputError(f"a fit needs a shot with signal, and at least {_MIN_SHAPE} frames, rows and columns")
    model = StreakModel(measurement, to_tensor(axis.positions))
    name = scene if isinstance(scene, str) else getattr(scene, "__name__", "function")

    problem, has_converged = _fit_candidates(model, _find_candidates(result, model, axis, scene, options))
    chi_squared = compute_reduced_chi_squared(model.data, problem.prediction)
    warnings = []
    if not chi_squared < MAX_REDUCED_CHI_SQUARED:
        warnings.append(
            f"the model {name} does not describe this shot (reduced chi-squared {chi_squared:.3g}), "
            "so its parameters and errors are not valid"
        )
    elif not has_converged:
        warnings.append("the fit did not converge, so its parameters and errors are not valid")
    quantities, errors = _propagate_errors(problem, _MODEL_ERROR_FACTOR**2 * max(chi_squared, 1.0))
    return SceneFit(
        name,
        *convert_units(quantities, errors, axis, measurement.rig.pixel_size),
        reduced_chi_squared=chi_squared,
        warnings=warnings,
        times=axis.times,
        time_unit=axis.unit,
        measured=measurement.rig.to_sensor_orientation(np.where(model.data.valid, model.data.image, np.nan)),
        predicted=measurement.rig.to_sensor_orientation(problem.prediction.numpy()),
    )


def check_scene_options(scene: object, options: Mapping[str, Any]) -> None:
    """Reject an unknown scene, and options that are not None but cannot act on it."""
    if not callable(scene) and scene not in _SCENE_OPTIONS:
        raise InputError(f"unknown scene {scene!r}; choose from {', '.join(_SCENE_OPTIONS)}")
    accepted = ("initial",) if callable(scene) else _SCENE_OPTIONS[str(scene)]
    for key, value in options.items():
        if value is not None and key not in accepted:
            raise InputError(f"{key} does not apply to {'a function' if callable(scene) else f'the scene {scene}'}")
    if options.get("exponent") is not None and not options["exponent"] > 0:
        raise InputError(f"exponent must be positive, not {options['exponent']}")
    if options.get("components") not in (None, 1, 2):
        raise InputError(f"components must be 1 or 2, not {options['components']}")


def _find_candidates(
    result: Result, model: StreakModel, axis: TimeAxis, scene: str | Callable[..., Tensor], options: Mapping[str, Any]
) -> Sequence[Scene]:
    if callable(scene):
        return [CustomScene(scene, options["initial"] or {})]
    if scene == "decay":
        measurement = result.get_measurement()
        return [Decay(measurement, result.video, axis.positions, options["regions"], options["components"] or 1)]
    preview = Preview.from_video(result.video, model.times.flatten(), model.margins)
    if scene == "front":
        return find_fronts(preview, options["exponent"])
    return find_fringes(preview) if scene == "fringes" else [Pulse(preview)]


def _fit_candidates(model: StreakModel, candidates: Sequence[Scene]) -> tuple[SceneProblem, bool]:
    """Return the best fit, and whether it converged. The rig is fixed at first, so it cannot hide a poor start."""
    fixed_rig = {name: parameter._replace(prior=0) for name, parameter in model.parameters.items()}
    fits, best_rough_cost = [], math.inf
    for scene in candidates[:_MAX_CANDIDATES]:
        rough = SceneProblem(model, scene, fixed_rig, _ROUGHNESS_FACTOR)
        if rough.cost == math.inf:
            continue
        rough.minimize(_ROUGH_FIT)
        if rough.cost >= best_rough_cost:
            continue
        best_rough_cost, refined = rough.cost, scene.refine(rough.unpack(rough.vector)[0])
        problem = SceneProblem(model, refined or scene, model.parameters)
        if refined is None:
            problem.continue_from(rough)
        fits.append((problem, problem.minimize(_FINAL_FIT)))
        if compute_reduced_chi_squared(model.data, problem.prediction) < _CONCLUSIVE_CHI_SQUARED:
            break
    if not fits:
        raise InputError("the scene is NaN or infinite at its starting point")
    return min(fits, key=lambda fit: fit[0].cost)


def _propagate_errors(problem: SceneProblem, inflation: float) -> tuple[dict[str, Quantity], dict[str, Tensor]]:
    """Return the reported quantities, and their standard errors from the covariance times `inflation`."""
    before, after = problem.model.margins
    frames = slice(before, len(problem.model.times) - after)

    def report(vector: Tensor) -> dict[str, Quantity]:
        quantities = problem.scene.report(problem.unpack(vector, torch.float64)[0])
        return {name: q._replace(value=q.value[frames]) if q.is_per_frame else q for name, q in quantities.items()}

    eigenvalues, directions = torch.linalg.eigh(problem.precision)
    sigmas = (inflation / eigenvalues.clamp_min(float(problem.layout.prior_precision.min()))).sqrt()
    quantities = report(problem.vector)
    shifted = [report(problem.vector + _PROPAGATION_STEP * step) for step in (directions * sigmas).T]
    errors = {
        name: (torch.stack([other[name].value for other in shifted]) - quantity.value).norm(dim=0) / _PROPAGATION_STEP
        for name, quantity in quantities.items()
    }
    return quantities, errors
