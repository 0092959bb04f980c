"""The robust fit of a scene to a streak image."""

import math
from collections.abc import Mapping

import torch
from torch import Tensor

from unfold.analysis.parameter_vector import ParameterVector
from unfold.analysis.scenes.base import Parameter, Scene, Values
from unfold.analysis.streak_model import StreakModel
from unfold.numerics.levenberg_marquardt import StoppingRule, minimize_cost

_RIG_PREFIX = "rig."  # keeps the rig's parameters apart from the scene's
_STEP = 2e-3  # for finite differences, in units of a parameter's scale: well above float32 rounding
_RIG_STEP = 0.1  # resampling and filtering add rounding noise to every pixel, which would pass for information
_HUBER_THRESHOLD = 3.0  # σ; larger residuals of the image count linearly
_CAUCHY_THRESHOLD = 2.0  # typical second differences; larger ones are jumps, and are barely penalized


class SceneProblem:
    """The posterior of a scene's and the rig's parameters. `vector` holds the current estimate."""

    def __init__(
        self, model: StreakModel, scene: Scene, rig: Mapping[str, Parameter], roughness_factor: float = 1.0
    ) -> None:
        self.model, self.scene, self._rig_names = model, scene, list(rig)
        parameters = scene.parameters | {_RIG_PREFIX + name: parameter for name, parameter in rig.items()}
        self.layout = ParameterVector(parameters, len(model.times))
        self.layout.roughness /= roughness_factor
        self.vector = self.layout.initial.clone()
        (self.cost, self.prediction), self.precision = self._evaluate(self.vector), torch.empty(0)

    def unpack(self, vector: Tensor, dtype: torch.dtype = torch.float32) -> tuple[Values, Values]:
        """Return the values of the scene and of the rig."""
        values = self.layout.unpack(vector, dtype)
        rig = {name: values[_RIG_PREFIX + name] for name in self._rig_names}
        return {name: values[name] for name in self.scene.parameters}, rig

    def continue_from(self, other: "SceneProblem") -> None:
        """Take over the estimate of a problem with the same scene and a fixed rig."""
        self.vector[: len(other.vector)] = other.vector

    def minimize(self, rule: StoppingRule) -> bool:
        """Improve `vector`, and return whether it converged."""
        self.vector, self.cost, self.prediction, self.precision, has_converged = minimize_cost(
            self.vector, self._evaluate, self._linearize, rule
        )
        return has_converged

    def _evaluate(self, vector: Tensor) -> tuple[float, Tensor]:
        prediction = self._predict(vector)
        return self._compute_cost(vector, prediction), prediction

    def _predict(self, vector: Tensor) -> Tensor:
        values, rig = self.unpack(vector)
        optics = self.model.compute_optics(rig)
        return (
            self.model.detect(self.model.project(self.scene.render(optics.grid, values), optics), rig)
            + rig["background"]
        )

    def _compute_cost(self, vector: Tensor, prediction: Tensor) -> float:
        """Return -2 log posterior, or infinity where that is undefined."""
        residual = ((prediction - self.model.image) * self.model.weights).abs().double()
        clipped = residual.clamp(max=_HUBER_THRESHOLD)
        roughness = _CAUCHY_THRESHOLD**2 * (self.layout.roughness @ vector / _CAUCHY_THRESHOLD).square().log1p()
        prior = self.layout.prior_precision @ (vector - self.layout.initial).square()
        return float(
            ((clipped * (2 * residual - clipped)).sum() + roughness.sum() + prior).nan_to_num(math.inf, math.inf)
        )

    def _linearize(self, vector: Tensor, prediction: Tensor) -> tuple[Tensor, Tensor]:
        """Return half of the cost's Gauss-Newton Hessian and gradient, by iteratively reweighted least squares."""
        residual = (prediction - self.model.image) * self.model.weights
        robust_weights = (_HUBER_THRESHOLD / residual.abs()).clamp(max=1).sqrt()
        jacobian = (
            self._compute_jacobian(vector, prediction).mul_(self.model.weights * robust_weights).flatten(1).double()
        )
        differences = self.layout.roughness @ vector
        roughness = self.layout.roughness.T / (1 + (differences / _CAUCHY_THRESHOLD).square())
        precision = jacobian @ jacobian.T + roughness @ self.layout.roughness + self.layout.prior_precision.diag()
        gradient = jacobian @ (residual * robust_weights).flatten().double() + roughness @ differences
        return precision, gradient + self.layout.prior_precision * (vector - self.layout.initial)

    def _compute_jacobian(self, vector: Tensor, prediction: Tensor) -> Tensor:
        """Return the derivatives (P, L, w) of the prediction, by forward differences."""
        values, rig = self.unpack(vector)
        optics = self.model.compute_optics(rig)
        video = self.scene.render(optics.grid, values)
        swept = self.model.project(video, optics)

        def move(indices: slice | int, step: float = _STEP) -> Tensor:
            moved = vector.clone()
            moved[indices] += step
            return moved

        def render(indices: slice | int) -> Tensor:
            return self.scene.render(optics.grid, self.unpack(move(indices))[0])

        scene_changes, rig_changes = [], []
        for name, indices in self.layout.slices.items():
            each_index = range(indices.start, indices.stop)
            if name not in self.scene.parameters:
                rig_changes += [
                    (self._predict(move(index, _RIG_STEP)) - prediction)[None] / _RIG_STEP for index in each_index
                ]
            elif self.scene.parameters[name].roughness is None:
                scene_changes += [(self.model.project(render(index), optics) - swept)[None] for index in each_index]
            else:  # each frame depends on its own value alone, so one render serves all knots
                scene_changes.append(self.model.project_weighted(render(indices) - video, optics, self.layout.basis))
        return torch.cat([self.model.detect(torch.cat(scene_changes), rig).div_(_STEP), *rig_changes])
