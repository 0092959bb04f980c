"""Choosing the dtype in which a model's networks compute."""

import torch
import torch.nn.functional as F
from torch import nn

from unfold.denoisers.network import FrameNetwork, Network, set_precision
from unfold.errors import InputError
from unfold.numerics.backend import get_fastest_precision

PROBE_SIGMA = 8 / 255  # the least noise of the shipped schedules, at which rounding errors matter most
_MAX_ROUNDING_LOSS_DB = 0.05
_DTYPES = {"float32": torch.float32, "bfloat16": torch.bfloat16}


def configure_precision(module: nn.Module, device: torch.device, precision: str) -> None:
    """Move `module` to `device`, and set the dtype of its networks; `auto` is the fastest one that is accurate."""
    networks = _list_networks(module)
    check_precision(precision, has_network=bool(networks))
    module.to(device)
    set_precision(module, _DTYPES.get(precision) or get_fastest_precision(device))
    if precision != "auto":
        return
    for network in networks:
        if isinstance(network, FrameNetwork) and network.precision != torch.float32:
            set_precision(network, torch.float32 if _requires_float32(network, device) else torch.bfloat16)


def check_precision(precision: str, has_network: bool) -> None:
    """Raise `InputError` if `precision` is unknown or can have no effect."""
    if precision not in ("auto", *_DTYPES):
        raise InputError(f"unknown precision {precision!r}; there are auto, float32 and bfloat16")
    if precision == "bfloat16" and not has_network:
        raise InputError("precision bfloat16 has no effect: only the built-in networks support it, and none is in use")


def get_precision(module: nn.Module) -> str:
    """Return the name of the lowest precision in which a network of `module` computes."""
    uses_bfloat16 = any(network.precision == torch.bfloat16 for network in _list_networks(module))
    return "bfloat16" if uses_bfloat16 else "float32"


def _list_networks(module: nn.Module) -> list[Network]:
    return [submodule for submodule in module.modules() if isinstance(submodule, Network)]


@torch.no_grad()
def _requires_float32(network: FrameNetwork, device: torch.device) -> bool:
    """Return whether bfloat16 lowers the PSNR of `network` on a smooth test image.

    IPOL's FFDNet loses 2 dB, since it relies on large terms that cancel. Its layout is no criterion: weights that are
    fine-tuned from it are stored in ours.
    """
    generator = torch.Generator().manual_seed(0)
    field = F.interpolate(torch.randn(1, 1, 11, 11, generator=generator), 64, mode="bicubic")
    clean = (0.5 + 0.3 * (3 * field).tanh()).to(device)
    noisy = clean + PROBE_SIGMA * torch.randn(clean.shape, generator=generator).to(device)

    def compute_error_db(dtype: torch.dtype) -> float:
        set_precision(network, dtype)
        return float(10 * F.mse_loss(network(noisy, clean.new_tensor(PROBE_SIGMA)), clean).log10())

    return compute_error_db(torch.bfloat16) - compute_error_db(torch.float32) > _MAX_ROUNDING_LOSS_DB
