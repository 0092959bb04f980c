"""Lifetime maps from the streak image itself. A decay has two unknowns per pixel, where a video has one per frame.

The fit minimizes χ² / 2 plus the total variation of the amplitude and of the log lifetime. Edges that have formed are
then released from the penalty, by iterative reweighting, so that small features keep their contrast.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from unfold.analysis.decay_model import DecayModel
from unfold.analysis.decay_projection import CurveProjector
from unfold.analysis.residuals import MAX_REDUCED_CHI_SQUARED, compute_reduced_chi_squared, compute_weights
from unfold.calibration.measurement import Measurement, ViewData
from unfold.numerics.deconvolution import blur_images, deblur_images, get_deblur_noise_gain, sharpen_mask
from unfold.numerics.filters import gaussian_blur
from unfold.numerics.tensors import to_tensor
from unfold.physics.operator import View

_MIN_FRAMES = 12
_MAX_FINAL_LEVEL = 0.7  # of the field's peak intensity; a shot that ends brighter does not decay
_MAX_INITIAL_DISTANCE, _MAX_FINAL_DISTANCE = 0.6, 0.55  # from the reconstruction, relative to its norm

# The prior, for (amplitude / its bright level, log lifetime). Chosen on the tests' simulator.
_SMOOTHNESS = torch.tensor([10.0, 2.5]).view(2, 1, 1)  # the weight of the total variation
_EDGE_SCALE = torch.tensor([0.05, 0.1]).view(2, 1, 1)  # the gradient per pixel at which that weight is halved
_TV_SMOOTHING = 0.01  # makes the total variation differentiable
_DARK_AMPLITUDE, _MIN_COUPLING = 0.25, 0.02  # darker pixels barely tie the lifetimes of their neighbors together
_CONVEX_FRACTION, _RELEASE_FRACTION = 0.1, 0.2  # of the steps: before edges are released, and while they are

_STEP_COUNT = 200
_STEPS_PER_ROUND = 8  # between updates of the shared parameters and of the edge weights
# Until the end of the signal is found, the faint tails must not set the lifetimes. So the noise starts out higher.
_INITIAL_TOLERANCE, _TOLERANCE_FRACTION = 0.02, 0.7  # of the image's peak; of the steps
_LEARNING_RATE = 0.025
_MOMENTUM, _VARIANCE_DECAY = 0.9, 0.95
_COARSE_BLOCK = 4  # a second update on blocks of this size speeds up the convergence of large regions
_ENERGY_EXPONENT = 0.8  # steps are taken in amplitude · lifetime^this, which the data determine best
_END_STEP_DIVISOR = 12
_DIFFERENCE_STEP, _MAX_SHARED_UPDATE = 0.01, 0.4  # for `DecayModel.shift_parameters`


class _DataTerm(NamedTuple):
    """One view, with the amplifier's blur removed from image and mask. That makes its noise nearly white."""

    view: View
    image: Tensor
    weights: Tensor

    @classmethod
    def from_view_data(cls, data: ViewData) -> "_DataTerm":
        variance = data.amplifier_variance
        weights = compute_weights(data, get_deblur_noise_gain(variance))
        view = data.view._replace(mask=sharpen_mask(data.view.mask, variance))
        return cls(view, deblur_images(to_tensor(data.image), variance), weights)

    def add_tolerance(self, fraction: float) -> "_DataTerm":
        """Return the term with `fraction` of the image's peak added to the noise of every pixel."""
        return self._replace(weights=self.weights / (1 + (fraction * self.image.max() * self.weights).square()).sqrt())


class _Adam:
    """Adam's update direction. `torch.optim` takes longer to import than this fit takes to run."""

    def __init__(self) -> None:
        self.mean, self.mean_square, self.step_count = torch.zeros(()), torch.zeros(()), 0

    def compute_direction(self, gradient: Tensor) -> Tensor:
        self.step_count += 1
        self.mean = gradient.lerp(self.mean, _MOMENTUM)
        self.mean_square = gradient.square().lerp_(self.mean_square, _VARIANCE_DECAY)
        bias_correction = (1 - _VARIANCE_DECAY**self.step_count) ** 0.5 / (1 - _MOMENTUM**self.step_count)
        return bias_correction * self.mean / self.mean_square.sqrt().add_(1e-6)


def find_decay_model(measurement: Measurement, video: Tensor, axis: Tensor) -> DecayModel | None:
    """Fit a `DecayModel`, starting from the reconstruction `video`. Return None if it does not describe the shot."""
    trace = video.mean((1, 2))
    if len(trace) < _MIN_FRAMES or not trace[-1] < _MAX_FINAL_LEVEL * trace.max():
        return None
    model = DecayModel.from_video(video, axis)
    if not model.compute_distance(video) < _MAX_INITIAL_DISTANCE:
        return None
    model = fit_decay_model(measurement, model)
    chi_squared = score_decay_model(measurement, model)
    is_consistent = chi_squared < MAX_REDUCED_CHI_SQUARED and model.compute_distance(video) < _MAX_FINAL_DISTANCE
    return model if is_consistent else None


def score_decay_model(measurement: Measurement, model: DecayModel) -> float:
    """Return the reduced χ² of `model` on the first view."""
    return compute_reduced_chi_squared(
        measurement.views[0], predict_image(model, measurement.views[0]) + model.background
    )


def predict_image(model: DecayModel, data: ViewData) -> Tensor:
    """Return the noise-free image (L, W) of one view, as the fit models it: the amplifier blurs after the mask."""
    variance = data.amplifier_variance
    return blur_images(model.project(data.view._replace(mask=sharpen_mask(data.view.mask, variance))), variance)


def fit_decay_model(measurement: Measurement, model: DecayModel) -> DecayModel:
    """Return `model` with its maps and shared parameters fitted to all views of `measurement`."""
    exact_terms = [_DataTerm.from_view_data(data) for data in measurement.views]
    basis, bright_level = model.basis, float(F.avg_pool2d(model.amplitude[None], _COARSE_BLOCK, ceil_mode=True).max())
    maps = torch.stack([model.amplitude / bright_level, model.log_lifetime])
    fine_optimizer, coarse_optimizer = _Adam(), _Adam()
    initial_tolerance = 0 if model.slow_fraction else _INITIAL_TOLERANCE  # a slow part shows only in the tails
    for step in range(_STEP_COUNT):
        progress = step / _STEP_COUNT
        if step % _STEPS_PER_ROUND == 0:
            tolerance = initial_tolerance * max(1 - progress / _TOLERANCE_FRACTION, 0)
            terms = [term.add_tolerance(tolerance) for term in exact_terms]
            if step:
                model = _update_shared_parameters(model, terms[0])
                maps = torch.stack([model.amplitude / bright_level, model.log_lifetime])
                model = _update_end_frame(model, exact_terms[0])
            curves = bright_level * model.compute_curves()
            projectors = [CurveProjector(term.view, curves, measurement.frames) for term in terms]
            prior_weights = _compute_prior_weights(maps, progress)

        powers = basis.compute_powers(maps[1])
        coefficients, power_gradient = powers * maps[0], torch.zeros(())
        for index, (term, projector) in enumerate(zip(terms, projectors, strict=True)):
            residual = projector.forward(coefficients) - term.image + (0 if index else model.background)
            power_gradient = power_gradient + projector.adjoint(residual * term.weights.square())
        gradient = _compute_tv_gradient(maps, prior_weights)
        gradient[0] += (power_gradient * powers).sum(0)
        gradient[1] += maps[0] * (basis.differentiate(powers, power_gradient) - _ENERGY_EXPONENT * gradient[0])

        coarse = coarse_optimizer.compute_direction(F.avg_pool2d(gradient, _COARSE_BLOCK, ceil_mode=True))
        coarse = F.interpolate(coarse[None], scale_factor=_COARSE_BLOCK, mode="bilinear")[0]
        direction = fine_optimizer.compute_direction(gradient) + coarse[:, : maps.shape[1], : maps.shape[2]] / 2
        update = direction * (_LEARNING_RATE * min(1, 1.5 * (1 - progress)))
        log_lifetime = (maps[1] - update[1] - basis.log_center).clamp_(-basis.log_half_range, basis.log_half_range)
        log_lifetime += basis.log_center
        amplitude = (maps[0] - update[0]).clamp_(min=0) * (_ENERGY_EXPONENT * (maps[1] - log_lifetime)).exp()
        maps = torch.stack([amplitude, log_lifetime])
        model = model._replace(amplitude=bright_level * amplitude, log_lifetime=log_lifetime)
    return model


def _update_shared_parameters(model: DecayModel, term: _DataTerm) -> DecayModel:
    """Take one Gauss-Newton step in the parameters that all pixels share, and in the background level."""
    prediction, steps = model.project(term.view), _DIFFERENCE_STEP * torch.eye(6)
    steps = steps if model.slow_fraction else steps[:4]
    changes = [model.shift_parameters(step.tolist()).project(term.view) - prediction for step in steps]
    jacobian = torch.stack([*changes, torch.ones_like(prediction)]).mul_(term.weights).flatten(1).double()
    residual = ((term.image - prediction - model.background) * term.weights).flatten().double()
    # The damping bounds what the data leave undetermined, such as a flash before the first frame.
    damping = _DIFFERENCE_STEP**2 * torch.tensor([1.0] * len(steps) + [0.0]).diag()
    solution = torch.linalg.solve(jacobian @ jacobian.T + damping, jacobian @ residual).float()
    update = solution[:-1] @ steps
    shortening = min(1.0, _MAX_SHARED_UPDATE / float(update.abs().max().clamp_min(1e-12)))
    background = model.background + shortening * float(solution[-1])
    return model.shift_parameters((shortening * update).tolist())._replace(background=background)


def _update_end_frame(model: DecayModel, term: _DataTerm) -> DecayModel:
    """Return the best of `model` and its variants that end a little earlier or later."""

    def compute_cost(candidate: DecayModel) -> float:
        return float(((candidate.project(term.view) + model.background - term.image) * term.weights).norm())

    frame_count = len(model.axis)
    large_step = max(frame_count // _END_STEP_DIVISOR, 2)
    ends = [model.end_frame + step for step in (0, -1, 1, -large_step, large_step)]
    return min(
        (model._replace(end_frame=end) for end in ends if frame_count / 2 <= end <= 2 * frame_count), key=compute_cost
    )


def _compute_differences(maps: Tensor) -> tuple[Tensor, Tensor]:
    return maps.diff(dim=1, append=maps[:, -1:]), maps.diff(dim=2, append=maps[:, :, -1:])


def _compute_prior_weights(maps: Tensor, progress: float) -> Tensor:
    """Return the local weight (2, H, W) of the total variation. Edges are found after smoothing: noise is none."""
    smoothed = gaussian_blur(maps, 1) / gaussian_blur(torch.ones_like(maps[0]), 1)
    release = min(max((progress - _CONVEX_FRACTION) / _RELEASE_FRACTION, 0), 1)
    weights = _SMOOTHNESS / (1 + (release * torch.hypot(*_compute_differences(smoothed)) / _EDGE_SCALE).square())
    weights[1] *= (maps[0] / _DARK_AMPLITUDE).clamp(_MIN_COUPLING, 1)
    return weights


def _compute_tv_gradient(maps: Tensor, weights: Tensor) -> Tensor:
    down, right = _compute_differences(maps)
    scale = (down.square() + right.square()).add_(_TV_SMOOTHING**2).rsqrt_().mul_(weights)
    down, right = down.mul_(scale), right.mul_(scale)
    gradient = -down - right
    gradient[:, 1:] += down[:, :-1]
    gradient[:, :, 1:] += right[:, :, :-1]
    return gradient
