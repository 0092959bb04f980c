"""Many robust straight-line fits at once."""

from torch import Tensor

_REWEIGHTING_COUNT = 2


def fit_lines(x: Tensor, y: Tensor, weights: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Fit y = intercept + slope · x along the last axis, with Cauchy weights against outliers.

    Returns:
        The intercepts, the slopes, and the weighted mean absolute residuals.
    """
    current = weights = weights / weights.sum()
    for _ in range(_REWEIGHTING_COUNT + 1):
        x_mean, y_mean = ((current * values).sum(-1, keepdim=True) for values in (x, y))
        weighted = current * (x - x_mean)
        slope = (weighted * y).sum(-1, keepdim=True) / ((weighted * (x - x_mean)).sum(-1, keepdim=True) + 1e-12)
        intercept = y_mean - slope * x_mean
        residual = (y - intercept - slope * x).abs()
        spread = (weights * residual).sum(-1, keepdim=True)
        current = weights / (1 + (residual / (spread + 1e-6)).square())
        current = current / current.sum(-1, keepdim=True)
    return intercept[..., 0], slope[..., 0], spread[..., 0]
