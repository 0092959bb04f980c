"""Preconditioned conjugate gradients."""

from collections.abc import Callable

import torch
from torch import Tensor


def conjugate_gradients(
    matrix: Callable[[Tensor], Tensor], target: Tensor, diagonal: Tensor, steps: int, dims: tuple[int, ...]
) -> Tensor:
    """Solve matrix(a) = target. Each system spans `dims`; the other axes hold independent ones.

    The number of steps is fixed, since a test for convergence would synchronize a GPU.
    """

    def compute_dot(a: Tensor, b: Tensor) -> Tensor:
        return (a * b).sum(dims, keepdim=True)

    solution, residual = torch.zeros_like(target), target
    direction = residual / diagonal
    energy = compute_dot(residual, direction)
    # A system that is already solved must stay unchanged, with finite gradients.
    floor = energy.detach() * torch.finfo(target.dtype).eps ** 2 + 1e-18
    for _ in range(steps):
        image = matrix(direction)
        step = energy / (compute_dot(direction, image) + floor)
        solution, residual = solution + step * direction, residual - step * image
        preconditioned = residual / diagonal
        previous, energy = energy, compute_dot(residual, preconditioned)
        direction = preconditioned + energy / (previous + floor) * direction
    return solution
