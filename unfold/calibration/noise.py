"""The gain, the read noise and the amplifier's blur, from the spectra of small blocks of one image.

Frequency along the sweep is frequency in time, so a scene has little power at high frequencies along the rows. There,
variance = gain · signal · |blur|² + read_noise², wherever the scene is quiet.
"""

import math
from functools import cache
from typing import NamedTuple

import numpy as np

from unfold.physics.detector import Detector

_BLOCK = 8
_MIN_ROW_FREQUENCY = 3  # the degree of a polynomial within the block
_BAND_EDGES = (4.9, 6.2, 7.7)  # of the radial frequency index
# The lowest row frequency is a band of its own. It shows blurred noise best, but also holds most of the scene.
_LOWEST_BAND_WEIGHT = 0.6
_MAX_BLOCKS_PER_AXIS = (36, 14)
_MIN_BLOCKS = 6
_CORRELATIONS = np.geomspace(0.45, 2, 45).round(2)  # σ in pixels
# The lowest band over the highest, in the quietest quarter of the blocks: about 0.6 in white noise, 2 at σ = 0.5.
_MAX_WHITE_RATIO = 1.4
# The amplifier blurs the static image too, so its σ is at most this fraction of that image's. The optics add the rest.
_MAX_AMPLIFIER_FRACTION = 0.78
_MIN_STATIC_BLUR = 0.8  # σ in pixels; a sharper mask may be a drawn pattern, which tells nothing about the amplifier
# White photon noise below this multiple of the read noise's variance may be the remainder of blurred noise. It is taken
# to be if that gains this log-likelihood.
_MAX_HIDDEN_VARIANCE, _MIN_EVIDENCE = 20.0, 10.0
_MAX_QUIET_RATIO = 1.7  # a block with more energy than this, over the noise's, holds detail of the scene
_QUIET_QUANTILE = 0.2
# Noise is a floor that no block falls far below. If this fraction does, the estimate is detail of the scene.
_FLOOR_RATIO, _MAX_FRACTION_BELOW_FLOOR = 0.22, 0.04
# Variances of a pixel at the peak, over the peak squared.
_MIN_VARIANCE = 1e-12  # float32 rounding
_MIN_PHOTON_VARIANCE, _MIN_READ_VARIANCE = 3e-6, 2e-9  # no camera is quieter in both: the image is free of noise
_BRIGHT_FRACTION = 0.03  # of the brightest block


class NoiseModel(NamedTuple):
    """A detector whose photon noise is blurred by a Gaussian of σ = `correlation` pixels."""

    detector: Detector = Detector()
    correlation: float = 0.0


def estimate_noise(
    image: np.ndarray,
    valid: np.ndarray,
    imprints: np.ndarray | None = None,
    correlation: float | None = None,
    static_blur: float = 0.0,
) -> NoiseModel:
    """Return the noise of `image` (L, W), which is in counts above the background.

    `imprints` (K, L, W) are streak images of the code, whose detail is no noise. `correlation` is used if it is known.
    `static_blur` is σ in pixels of the mask's edges.
    """
    peak = float(np.abs(image).max())
    if min(image.shape) < _BLOCK or not peak:
        return NoiseModel(correlation=correlation or 0.0)
    is_usable = _cut_blocks(valid).all((1, 2))
    if is_usable.sum() < _MIN_BLOCKS:
        return NoiseModel(correlation=correlation or 0.0)
    blocks = _cut_blocks(image)[is_usable] / peak
    regressors = None if imprints is None else np.stack([_cut_blocks(each)[is_usable] for each in imprints], 1)
    levels = blocks.mean((1, 2)).clip(0).astype(np.float64)
    is_bright = levels >= _BRIGHT_FRACTION * levels.max()
    is_bounded = static_blur >= _MIN_STATIC_BLUR
    energies, counts, projections = _measure_bands(blocks, regressors, is_bounded)

    def fit_variance(correlations: np.ndarray, lowest_band_weight: float) -> tuple[np.ndarray, ...]:
        weighted_counts = counts * np.where(np.arange(counts.shape[1]), 1, lowest_band_weight)
        photons = levels[:, None] * _compute_band_responses(projections, correlations)
        return _fit_variance(energies, weighted_counts, photons, is_bright)

    is_white = np.quantile(energies[is_bright, 0] / (energies[is_bright, -1] + _MIN_VARIANCE), 0.25) < _MAX_WHITE_RATIO
    max_correlation = _MAX_AMPLIFIER_FRACTION * static_blur if is_bounded else math.inf
    candidates = _CORRELATIONS[max_correlation >= _CORRELATIONS]
    if is_white and is_bounded and correlation is None:
        # In a dim shot, the read noise covers blurred photon noise in all bands but the lowest.
        gains, floors, costs, _ = fit_variance(np.append(0, candidates), _LOWEST_BAND_WEIGHT)
        is_white = gains[0] * levels.max() > _MAX_HIDDEN_VARIANCE * floors[0] or costs[0] - costs.min() < _MIN_EVIDENCE
    correlations = np.array([correlation or 0.0]) if correlation is not None or is_white else candidates
    gains, floors, costs, ratios = fit_variance(correlations, _LOWEST_BAND_WEIGHT * correlations.any())
    best = int(costs.argmin())
    has_photon_noise, has_read_noise = (
        np.count_nonzero(ratios[best, chosen] < _FLOOR_RATIO) <= _MAX_FRACTION_BELOW_FLOOR * chosen.sum()
        for chosen in (is_bright, levels <= np.quantile(levels, 0.2))
    )
    gain, floor, sigma = gains[best] * has_photon_noise, floors[best] * has_read_noise, float(correlations[best])
    if gain * get_variance_factor(sigma) < _MIN_PHOTON_VARIANCE and floor < _MIN_READ_VARIANCE:
        return NoiseModel(correlation=correlation or 0.0)
    return NoiseModel(Detector(float(gain) * peak, math.sqrt(floor) * peak), sigma if gain else correlation or 0.0)


def get_variance_factor(correlation: float) -> float:
    """Return the factor by which a blur of σ = `correlation` pixels lowers the variance of white noise."""
    return float(_get_blur_covariance(correlation)[0, 0] ** 2)


def _cut_blocks(image: np.ndarray) -> np.ndarray:
    """Return (N, 8, 8): blocks spread evenly over `image`, which overlap in a small one."""
    tops, lefts = (
        np.linspace(0, length - _BLOCK, min(limit, max(1, round(length / (0.75 * _BLOCK)) - 1))).round().astype(int)
        for length, limit in zip(image.shape, _MAX_BLOCKS_PER_AXIS, strict=True)
    )
    windows = np.lib.stride_tricks.sliding_window_view(image, (_BLOCK, _BLOCK))
    return windows[tops[:, None], lefts].reshape(-1, _BLOCK, _BLOCK)


@cache
def _get_polynomials() -> np.ndarray:
    """Return orthonormal polynomials by degree. Unlike cosines, the higher ones are blind to slopes and curvature."""
    return np.linalg.qr(np.vander(np.linspace(-1, 1, _BLOCK), increasing=True))[0].T


@cache
def _get_bands() -> np.ndarray:
    """Return (coefficients, bands), 1 where a coefficient belongs to a band."""
    radii = np.hypot(*np.ogrid[_MIN_ROW_FREQUENCY:_BLOCK, :_BLOCK]).ravel()
    return np.eye(len(_BAND_EDGES) + 2)[(1 + np.digitize(radii, _BAND_EDGES)) * (np.arange(len(radii)) >= _BLOCK)]


def _get_blur_covariance(sigma: float) -> np.ndarray:
    """Return (8, 8): the covariance along one axis of unit white noise after a sampled Gaussian."""
    taps = np.exp(-0.5 * (np.arange(-_BLOCK, _BLOCK + 1) / max(sigma, 0.1)) ** 2)
    autocorrelation = np.correlate(taps, taps, "full")[2 * _BLOCK :] / taps.sum() ** 2
    return autocorrelation[np.abs(np.arange(_BLOCK)[:, None] - np.arange(_BLOCK))]


@cache
def _get_coefficient_covariance(sigma: float) -> np.ndarray:
    """Return the flattened covariance of a block's coefficients in unit white noise that is blurred by `sigma`."""
    covariance = _get_polynomials() @ _get_blur_covariance(sigma) @ _get_polynomials().T
    return np.kron(covariance[_MIN_ROW_FREQUENCY:, _MIN_ROW_FREQUENCY:], covariance).ravel()


def _compute_band_responses(projections: np.ndarray, correlations: np.ndarray) -> np.ndarray:
    """Return (M, N, bands): the energy per degree of freedom of unit white noise after M blurs and N `projections`."""
    covariances = np.stack([_get_coefficient_covariance(sigma) for sigma in correlations])
    responses = []
    for is_in_band in _get_bands().T > 0:
        rows = projections[:, is_in_band]
        forms = (rows.transpose(0, 2, 1) @ rows).reshape(len(rows), -1)
        responses.append(covariances @ forms.T / np.square(rows).sum((1, 2)))
    return np.stack(responses, -1)


def _measure_bands(blocks: np.ndarray, imprints: np.ndarray | None, is_exact: bool) -> tuple[np.ndarray, ...]:
    """Return the mean energy per degree of freedom and the degrees of freedom, both (N, bands), and projections.

    What `imprints` (N, K, 8, 8) explain is removed first, with a brightness that is linear within the block. That also
    removes blurred noise from the lowest band, which the projections (N, n, n) describe if `is_exact`. Otherwise they
    are the identity: unless its σ is bounded, the exact fit takes detail of the scene for ten times the gain.
    """
    polynomials, bands = _get_polynomials(), _get_bands()
    transform = np.kron(polynomials[_MIN_ROW_FREQUENCY:], polynomials).T
    coefficients = blocks.reshape(len(blocks), -1) @ transform
    freedom, projections = np.ones_like(coefficients), np.eye(transform.shape[1])[None]
    if imprints is not None:
        flat_field, ramp = imprints.sum(1, keepdims=True), np.linspace(-1, 1, _BLOCK)
        shifts = np.gradient(flat_field, axis=(2, 3)) if is_exact else ()  # absorb small errors of the geometry
        regressors = np.concatenate([imprints, flat_field * ramp, flat_field * ramp[:, None], *shifts], 1)
        design = (regressors.reshape(-1, _BLOCK**2) @ transform).reshape(len(blocks), -1, transform.shape[1])
        gram = design @ design.transpose(0, 2, 1)
        ridge = 1e-6 * np.trace(gram, axis1=1, axis2=2) + 1e-12 * np.square(flat_field).max() + 1e-30
        inverse = np.linalg.inv(gram + ridge[:, None, None] * np.eye(gram.shape[1])) @ design
        coefficients -= ((design @ coefficients[..., None]) * inverse).sum(1)
        freedom -= (design * inverse).sum(1)
        if is_exact:
            projections = projections - design.transpose(0, 2, 1) @ inverse
    counts = (freedom @ bands).clip(0.5)
    return coefficients**2 @ bands / counts, counts, projections


def _fit_variance(
    energies: np.ndarray, counts: np.ndarray, photons: np.ndarray, is_bright: np.ndarray
) -> tuple[np.ndarray, ...]:
    """Fit `energies` (N, bands) = gain · `photons` (M, N, bands) + floor to the quiet blocks, for each of M blurs.

    Returns:
        The gains (M,), the floors (M,), the negative log-likelihoods (M,), and each block's energy over the fit (M, N).
    """
    levels = photons[0, :, 0]
    is_dark = levels <= np.quantile(levels, 0.1)
    floors = np.full(len(photons), np.quantile(energies[is_dark, -1], _QUIET_QUANTILE))
    gains = np.quantile(
        ((energies - floors[0]) * counts).sum(1)[is_bright] / ((photons * counts).sum(2)[:, is_bright] + 1e-30),
        _QUIET_QUANTILE,
        1,
    ).clip(1e-3 * floors[0])
    total_counts, photon_weights = counts.sum(1), counts * photons
    for _ in range(6):
        variances = gains[:, None, None] * photons + (floors[:, None, None] + 0.1 * _MIN_VARIANCE)
        precisions = 1 / variances
        excess = energies * precisions
        ratios = np.einsum("mnb,nb->mn", excess, counts) / total_counts
        precisions *= ((ratios < _MAX_QUIET_RATIO) + 1e-30)[..., None]
        # Each step scales a parameter by the energy that is observed over that expected, where it matters.
        gains, floors = (
            value * np.einsum("mnb,mnb->m", weights, excess) / (weights.sum((1, 2)) + 1e-300)
            for value, weights in ((gains, photon_weights * precisions), (floors, counts * precisions))
        )
    variances *= np.maximum(ratios / _MAX_QUIET_RATIO, 1)[..., None]
    costs = (0.5 * counts * (np.log(variances) + energies / variances)).sum((1, 2))
    return gains, floors, costs, ratios
