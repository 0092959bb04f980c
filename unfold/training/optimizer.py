"""The optimizers of `train.optimizer`."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor
from torch.optim.adamw import adamw

from unfold.config.train import TrainConfig
from unfold.numerics.backend import get_fastest_precision

_MOMENTUM = 0.95
_ADAMW_OPTIONS: dict[str, Any] = {"beta1": 0.9, "beta2": 0.999, "eps": 1e-8, "amsgrad": False, "maximize": False}
_NEWTON_SCHULZ_STEPS = 5
_NEWTON_SCHULZ_COEFFICIENTS = (3.4445, -4.775, 2.0315)
# The typical RMS of an AdamW update. Muon's update is scaled to it, so that one learning rate suits both.
_ADAMW_UPDATE_RMS = 0.2


def build_optimizer(parameters: Iterable[Tensor], config: TrainConfig) -> torch.optim.Optimizer:
    """Return the optimizer that `config` names. Biases and schedules have no weight decay."""
    if config.optimizer == "muon":
        return MuonAdamW(parameters, config.learning_rate, config.weight_decay)
    if config.optimizer == "adam":
        return torch.optim.Adam(parameters, config.learning_rate)
    return torch.optim.AdamW(_group_parameters(parameters, 2, config.weight_decay), config.learning_rate)


def _group_parameters(parameters: Iterable[Tensor], min_ndim: int, weight_decay: float) -> list[dict[str, Any]]:
    """Return two parameter groups: tensors with fewer than `min_ndim` axes, without weight decay, and the others."""
    parameters = list(parameters)
    return [
        {"params": [tensor for tensor in parameters if tensor.ndim < min_ndim], "weight_decay": 0},
        {"params": [tensor for tensor in parameters if tensor.ndim >= min_ndim], "weight_decay": weight_decay},
    ]


class MuonAdamW(torch.optim.Optimizer):
    """Muon for convolution kernels, and AdamW without weight decay for all other parameters.

    `torch.optim.Muon` always computes in bfloat16, which is fifteen times slower where that type is emulated.
    """

    def __init__(self, parameters: Iterable[Tensor], lr: float, weight_decay: float) -> None:
        # With `fused`, `load_state_dict` moves the step counters to the device, where the fused kernel expects them.
        super().__init__(_group_parameters(parameters, 4, weight_decay), {"lr": lr, "fused": True})

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Update every parameter that has a gradient, and return the value of `closure`."""
        with torch.enable_grad():
            loss = closure() if closure else None
        adamw_group, muon_group = self.param_groups
        kernels_by_shape = defaultdict(list)  # one batched update per shape saves most kernel launches on a GPU
        for kernel in muon_group["params"]:
            if kernel.grad is not None:
                kernels_by_shape[kernel.shape].append(kernel)
        for kernels in kernels_by_shape.values():
            self._apply_muon(kernels, muon_group["lr"], muon_group["weight_decay"])
        self._apply_adamw([tensor for tensor in adamw_group["params"] if tensor.grad is not None], adamw_group["lr"])
        return loss

    @torch.no_grad()
    def _apply_muon(self, kernels: list[Any], lr: float, weight_decay: float) -> None:
        for kernel in kernels:
            if not self.state[kernel]:
                self.state[kernel]["momentum"] = torch.zeros_like(kernel)
        gradients = [kernel.grad for kernel in kernels]
        momenta = [self.state[kernel]["momentum"] for kernel in kernels]
        torch._foreach_lerp_(momenta, gradients, 1 - _MOMENTUM)
        nesterov = torch._foreach_lerp(gradients, momenta, _MOMENTUM)
        # The order of a matrix's columns does not matter; channels-last is the kernels' order in memory.
        directions = torch.stack([direction.movedim(1, -1) for direction in nesterov])
        matrices = directions.flatten(2)
        updates = orthogonalize_matrices(matrices).to(directions.dtype).view(directions.shape).movedim(-1, 2)
        step_size = lr * _ADAMW_UPDATE_RMS * max(matrices.shape[1:]) ** 0.5
        torch._foreach_mul_(kernels, 1 - lr * weight_decay)
        torch._foreach_sub_(kernels, updates.unbind(), alpha=step_size)

    @torch.no_grad()
    def _apply_adamw(self, parameters: list[Any], lr: float) -> None:
        states = [self.state[tensor] for tensor in parameters]
        for tensor, state in zip(parameters, states, strict=True):
            if not state:
                state["step"] = tensor.new_zeros((), dtype=torch.float32)
                state["exp_avg"], state["exp_avg_sq"] = torch.zeros_like(tensor), torch.zeros_like(tensor)
        means, mean_squares, steps = ([state[key] for state in states] for key in ("exp_avg", "exp_avg_sq", "step"))
        gradients = [tensor.grad for tensor in parameters]
        adamw(
            parameters, gradients, means, mean_squares, [], steps, fused=True, lr=lr, weight_decay=0, **_ADAMW_OPTIONS
        )


def orthogonalize_matrices(matrices: Tensor) -> Tensor:
    """Return (N, rows, columns) with singular values near 1, by the Newton-Schulz steps of Jordan et al. (2024)."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalize_matrices(matrices.mT).mT.contiguous()
    norms = torch.linalg.matrix_norm(matrices.float(), keepdim=True).clamp_min(1e-12)
    matrices = (matrices / norms).to(get_fastest_precision(matrices.device))
    linear, cubic, quintic = _NEWTON_SCHULZ_COEFFICIENTS
    for _ in range(_NEWTON_SCHULZ_STEPS):
        grams = matrices @ matrices.mT
        matrices = matrices.baddbmm(grams.baddbmm(grams, grams, beta=cubic, alpha=quintic), matrices, beta=linear)
    return matrices
