"""The prior of the spline fit: stationary Gaussian fields under envelopes, both estimated from the shot.

A field is (B, t, h, w). One that is constant in time has t = 1.
"""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

EPSILON = 1e-12
_AXES = (1, 2, 3)
MIN_DETERMINED_FRACTION = 0.05  # bounds the factor by which MacKay's rule raises the power in one iteration
_POWER_FLOOR = 0.003  # of the mean noise power: a frequency that was estimated as absent can still recover
_SPECTRUM_NEIGHBOR_WEIGHT = 0.12
_REFERENCE_KNOT_COUNT = 32  # an axis with more knots is assumed to sample the same event more finely
_SQUARED_CORNER_FREQUENCY = 1.25e-4  # (cycles per voxel)²; the initial spectrum is flat below it


def estimate_envelope(knots: Tensor, floor: float, passes: int, exponent: float = 1) -> Tensor:
    """Return the local RMS of `knots` relative to its peak, raised to `exponent`, and at least `floor`."""
    energy = smooth_field(knots.square(), passes)
    relative_energy = energy / (energy.amax(_AXES, keepdim=True) + EPSILON)
    return (relative_energy**exponent + floor**2).sqrt()


def build_knot_spectrum(field: Tensor, knot_spacing: int) -> Tensor:
    """Return the initial power spectrum of a field of knots. It falls with the fourth power of the frequency."""
    scales = [max(1, length / _REFERENCE_KNOT_COUNT) for length in field.shape[1:]]
    return build_power_law(field, scales, _SQUARED_CORNER_FREQUENCY * knot_spacing**2, exponent=2)


def build_power_law(field: Tensor, scales: list[float], squared_corner: float, exponent: float) -> Tensor:
    """Return (|scales ⊙ f|² + `squared_corner`)^-`exponent` at the frequencies f of `field`, with a mean of 1."""
    lengths = zip(field.shape[1:], scales, strict=True)
    axes = [torch.fft.fftfreq(length, dtype=field.dtype, device=field.device) * scale for length, scale in lengths]
    power = (torch.stack(torch.meshgrid(axes, indexing="ij")).square().sum(0) + squared_corner) ** -exponent
    return power / power.mean()


def update_spectrum(
    power: Tensor,
    field: Tensor,
    precision: Tensor,
    smooth: Callable[[Tensor], Tensor] | None = None,
    fill_factor: Tensor | float = 1,
) -> Tensor:
    """Apply MacKay's rule: the fitted power, divided by the fraction of it that the data determines.

    `smooth` lowers the variance of both. The default is weak, and keeps the peaks of running waves. `fill_factor` is
    the fraction of the knots that the event occupies, which bounds what the data can determine.
    """
    smooth = smooth or partial(smooth_field, passes=1, neighbor_weight=_SPECTRUM_NEIGHBOR_WEIGHT)
    ratio = power * precision
    determined, fitted = smooth(ratio / (1 + ratio / fill_factor)), smooth(compute_periodogram(field))
    return fitted / determined.clamp_min(MIN_DETERMINED_FRACTION) + _POWER_FLOOR / average_per_shot(precision)


def compute_posterior_variance(envelope: Tensor, power: Tensor, precision: Tensor) -> Tensor:
    """Return the mean variance of envelope ⊙ field that the data leaves undetermined, (B,)."""
    return (average_per_shot(envelope.square()) * average_per_shot(1 / (precision + 1 / power))).flatten()


def compute_complexity(field: Tensor, power: Tensor, precision: Tensor) -> Tensor:
    """Return (B,): twice the nats that describe `field` to the accuracy of the data, the Occam factor of its prior."""
    return (compute_periodogram(field) / power + (power * precision).log1p()).sum(_AXES)


def apply_hartley_transform(field: Tensor) -> Tensor:
    """Return the orthonormal Hartley transform, which is real and its own inverse."""
    spectrum = torch.fft.fftn(field, dim=_get_varying_axes(field), norm="ortho")
    return spectrum.real - spectrum.imag


def compute_periodogram(field: Tensor) -> Tensor:
    """Return the squared magnitude of the orthonormal Fourier transform."""
    spectrum = torch.fft.fftn(field, dim=_get_varying_axes(field), norm="ortho")
    return torch.view_as_real(spectrum).square().sum(-1)


def smooth_field(field: Tensor, passes: int, neighbor_weight: float = 0.25) -> Tensor:
    """Apply a periodic three-tap filter `passes` times along each axis."""
    for axis in _get_varying_axes(field) * passes:
        neighbors = field.roll(1, axis) + field.roll(-1, axis)
        field = neighbors.mul_(neighbor_weight).add_(field, alpha=1 - 2 * neighbor_weight)
    return field


def average_per_shot(values: Tensor) -> Tensor:
    """Return the mean over all axes but the first, which are kept with length 1."""
    return values.mean(tuple(range(1, values.ndim)), keepdim=True)


def _get_varying_axes(field: Tensor) -> tuple[int, ...]:
    return _AXES[1:] if field.shape[1] == 1 else _AXES
