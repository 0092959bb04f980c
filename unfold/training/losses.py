"""The losses of `train.loss`, and the registry for a user's own."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import TypeVar

from torch import Tensor, nn
from torchmetrics.functional.image import structural_similarity_index_measure

from unfold.config.train import LossConfig
from unfold.errors import InputError
from unfold.physics.shot import Shot

Loss = Callable[[Tensor, Tensor, Shot | None], Tensor]
Function = TypeVar("Function", bound=Callable[..., Tensor])

_ROOT_EPSILON = 1e-6  # keeps the gradient of a square root finite at zero


def compute_mse_loss(estimate: Tensor, target: Tensor, shot: Shot | None) -> Tensor:
    """Return the mean squared error."""
    return _compute_squared_errors(estimate, target).mean()


def compute_rmse_loss(estimate: Tensor, target: Tensor, shot: Shot | None) -> Tensor:
    """Return the mean over the shots of the root-mean-square error."""
    return (_compute_squared_errors(estimate, target) + _ROOT_EPSILON).sqrt().mean()


def compute_psnr_loss(estimate: Tensor, target: Tensor, shot: Shot | None, floor: float) -> Tensor:
    """Return the mean of log10(squared error + `floor`). The floor bounds the weight of nearly empty scenes."""
    return (_compute_squared_errors(estimate, target) + floor).log10().mean()


def compute_l1_loss(estimate: Tensor, target: Tensor, shot: Shot | None) -> Tensor:
    """Return the mean absolute error."""
    return ((estimate - target) / _compute_peaks(target)).abs().mean()


def compute_ssim_loss(estimate: Tensor, target: Tensor, shot: Shot | None) -> Tensor:
    """Return 1 - SSIM, averaged over the frames, with the Gaussian window of Wang et al. (2004)."""
    peaks = _compute_peaks(target)
    similarity = structural_similarity_index_measure(estimate / peaks, target / peaks, data_range=1.0)
    assert isinstance(similarity, Tensor)
    return 1 - similarity


def compute_consistency_loss(estimate: Tensor, target: Tensor, shot: Shot | None) -> Tensor:
    """Return the RMS of H x - y, divided by √ψ so that white errors give about the same value as in `rmse`."""
    assert shot is not None
    residual = (shot.operator(estimate) - shot.streak) / _compute_peaks(target)[:, 0]
    return ((residual.square() / shot.voxels_per_pixel).mean((1, 2)) + _ROOT_EPSILON).sqrt().mean()


def _compute_peaks(target: Tensor) -> Tensor:
    """Return the unit (B, 1, 1, 1) of errors: the shot's scale, or the peak of a short flash that exceeds it."""
    return target.amax((1, 2, 3), keepdim=True).clamp_min(1)


def _compute_squared_errors(estimate: Tensor, target: Tensor) -> Tensor:
    return ((estimate - target) / _compute_peaks(target)).square().mean((1, 2, 3))


_BUILT_IN: dict[str, Callable[..., Tensor]] = {
    "mse": compute_mse_loss,
    "l1": compute_l1_loss,
    "rmse": compute_rmse_loss,
    "psnr": compute_psnr_loss,
    "ssim": compute_ssim_loss,
    "consistency": compute_consistency_loss,
}
_registered: dict[str, Loss] = {}


def register_loss(name: str) -> Callable[[Function], Function]:
    """Return a decorator that makes a function available in `train.loss.kind`, in this process.

    Args:
        name: The name for configs. A second registration replaces the first.

    Returns:
        A decorator for a function of `(estimate, target)` or `(estimate, target, shot)` that returns a scalar tensor.
        The videos are (B, T, H, W), on the scale of the `Shot`.

    Raises:
        InputError: `name` is that of a built-in loss.
    """
    if name in _BUILT_IN:
        raise InputError(f"{name} is a built-in loss; register yours under another name")

    def register(function: Function) -> Function:
        _registered[name] = adapt_loss(function)
        return function

    return register


def build_loss(config: LossConfig) -> Loss:
    """Return the weighted sum of the losses that `config` names."""
    losses: dict[str, Loss] = {**_BUILT_IN, "psnr": partial(compute_psnr_loss, floor=config.floor), **_registered}
    weights = config.get_weights()
    if not weights:
        raise InputError("train.loss.kind needs a loss with a weight above 0")
    for name in weights:
        if name not in losses:
            raise InputError(
                f"train.loss.kind: unknown loss {name!r}; use {', '.join(losses)}, or --import the file that has it"
            )

    def compute_sum(estimate: Tensor, target: Tensor, shot: Shot | None) -> Tensor:
        first, *others = (weight * losses[name](estimate, target, shot) for name, weight in weights.items())
        return sum(others, first)

    return compute_sum


def adapt_loss(function: Callable[..., Tensor]) -> Loss:
    """Return `function` as a `Loss`. It receives the shot if its third parameter is required or is called `shot`."""
    signature = inspect.signature(function.forward if isinstance(function, nn.Module) else function)
    parameters = [p for p in signature.parameters.values() if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    if len(parameters) > 2 and (parameters[2].default is signature.empty or parameters[2].name == "shot"):
        return function
    return lambda estimate, target, shot: function(estimate, target)
