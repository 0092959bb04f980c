"""The views of a rig, and the linear map that they define."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from unfold.numerics.filters import gaussian_blur
from unfold.physics.shear import DifferentiableShear, Shear


class View(NamedTuple):
    """The geometry of one camera. An unsheared, uncoded one is `View(ones, shear=0)`.

    Attributes:
        mask: The transmission, (H, W) or one per shot (B, H, W).
        shear: Rows per frame; negative for the opposite sweep. `CUPOperator` also takes a scalar tensor, to learn it.
        blur: σ of a Gaussian after the mask, in pixels.
    """

    mask: Tensor
    shear: float = 1.0
    blur: float = 0.0


class Projection:
    """H and Hᵀ for `views` with masks (B, H, W) and their `shears`, without the pixels where `valid` is 0."""

    def __init__(self, views: list[View], shears: Sequence[Shear | DifferentiableShear], valid: Tensor | None) -> None:
        self.views, self.shears, self.valid = views, shears, valid

    def forward(self, video: Tensor) -> Tensor:
        """Return H x: (B, T, H, W) → (B, L, W)."""
        return self._stack_views(
            gaussian_blur(shear.forward(video * view.mask[:, None]), view.blur) for view, shear in self._zip_views()
        )

    def __call__(self, video: Tensor) -> Tensor:
        """Call `forward`."""
        return self.forward(video)

    def adjoint(self, streak: Tensor) -> Tensor:
        """Return Hᵀ y: (B, L, W) → (B, T, H, W)."""
        first, *others = (
            shear.adjoint(gaussian_blur(image, view.blur)) * view.mask[:, None]
            for image, (view, shear) in zip(self.split(self.apply_valid(streak)), self._zip_views(), strict=True)
        )
        return sum(others, first)

    def compute_flat_field(self) -> Tensor:
        """Return H 1, (B, L, W)."""
        return self._stack_views(
            gaussian_blur(shear.forward_static(view.mask), view.blur) for view, shear in self._zip_views()
        )

    def compute_diagonal(self, variance: Tensor | None = None) -> Tensor:
        """Return the diagonal (B, L, W) of H V Hᵀ without the blur, for V = diag(`variance`) or the identity.

        With a `variance`, a fractional shear gives an upper bound, which serves as a preconditioner.
        """
        if variance is None:
            return self._stack_views(shear.forward_static(view.mask.square(), 2) for view, shear in self._zip_views())
        return self._stack_views(
            shear.forward(variance * view.mask.square()[:, None]) for view, shear in self._zip_views()
        )

    def split(self, streak: Tensor) -> tuple[Tensor, ...]:
        """Return the image of each view in `streak` (..., L, W)."""
        return streak.split_with_sizes([shear.rows for shear in self.shears], dim=-2)

    def apply_valid(self, streak: Tensor) -> Tensor:
        """Return `streak` with zeros at the excluded pixels."""
        return streak if self.valid is None else streak * self.valid

    def _zip_views(self) -> Iterable[tuple[View, Shear | DifferentiableShear]]:
        return zip(self.views, self.shears, strict=True)

    def _stack_views(self, images: Iterable[Tensor]) -> Tensor:
        parts = list(images)
        if len(parts) == 1:
            return self.apply_valid(parts[0])
        batch_size = max(len(part) for part in parts)
        return self.apply_valid(torch.cat([part.expand(batch_size, -1, -1) for part in parts], 1))
