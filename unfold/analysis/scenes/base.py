"""The interface of a physical model. Lengths are in pixels of the static image, times in mean frame intervals."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

Values = Mapping[str, Tensor]
Dimension = Literal["length", "time", "duration", "speed", "counts", "degrees", "fringes", ""]

_MAX_PREVIEW_LENGTH = 100  # per axis; a starting point needs no finer grid
_MAX_EXPONENT = 30  # exp(-30) is negligible, and denormal numbers beyond it are slow
_INTENSITY_ROUGHNESS = 0.03  # of the peak, per frame²


class Parameter(NamedTuple):
    """A free parameter: a number, an array, or with `roughness` a function of time."""

    value: Tensor | float  # the starting point; for a function of time, at any number of evenly spaced times
    scale: float = 1.0  # a change that alters the scene visibly; finite differences use a small fraction of it
    prior: float = math.inf  # σ of a Gaussian prior around `value`; 0 fixes the parameter
    roughness: float | None = None  # the typical second difference in time


class Quantity(NamedTuple):
    """A reported value and its physical dimension."""

    value: Tensor
    dimension: Dimension = ""
    is_per_frame: bool = False


class Grid(NamedTuple):
    """Coordinates that broadcast to a video (T, h, w)."""

    t: Tensor  # (T, 1, 1)
    y: Tensor  # (h, w), rows of the static image's field
    x: Tensor  # (h, w), columns


class Preview(NamedTuple):
    """The reconstruction at a reduced size, from which a scene takes its starting point."""

    video: Tensor
    grid: Grid
    field_shape: tuple[int, ...]

    @classmethod
    def from_video(cls, video: np.ndarray, times: Tensor, margins: tuple[int, int]) -> "Preview":
        """Average `video` (T, H, W) over blocks, with dark `margins` before and after it. `times` includes them."""
        sizes = [math.ceil(length / _MAX_PREVIEW_LENGTH) for length in video.shape]
        frames = F.avg_pool2d(torch.from_numpy(np.ascontiguousarray(video)), sizes[1:])
        blocks = F.avg_pool3d(F.pad(frames, (0, 0, 0, 0, *margins))[None], (sizes[0], 1, 1))[0]
        axes = times, torch.arange(video.shape[1]), torch.arange(video.shape[2])
        t, y, x = (F.avg_pool1d(axis.float()[None], size)[0] for axis, size in zip(axes, sizes, strict=True))
        return cls(blocks, Grid(t[:, None, None], *torch.meshgrid(y, x, indexing="ij")), video.shape[1:])


class Scene(ABC):
    """A video as a function of a few parameters."""

    parameters: dict[str, Parameter]

    @abstractmethod
    def render(self, grid: Grid, values: Values) -> Tensor:
        """Return the video (T, h, w) in counts. In `values`, a function of time is (T,)."""

    @abstractmethod
    def report(self, values: Values) -> dict[str, Quantity]:
        """Return the quantities that the user gets. Their errors follow from those of `values`."""

    def refine(self, values: Values) -> "Scene | None":
        """Return the scene that continues from the first, rough fit `values`, or None to continue with this one."""
        return None


def compute_gaussian(squared_distance: Tensor) -> Tensor:
    """Return exp(-squared_distance / 2)."""
    return squared_distance.mul(-0.5).clamp_(min=-_MAX_EXPONENT).exp_()


def compute_monomials(grid: Grid, field_shape: Sequence[int]) -> Tensor:
    """Return (5, h, w): y, x, y², yx and x², in coordinates that run from -1 to 1 over the field."""
    y, x = ((2 * axis + 1) / length - 1 for axis, length in zip((grid.y, grid.x), field_shape, strict=True))
    return torch.stack([y, x, y * y, y * x, x * x])


def make_illumination() -> Parameter:
    """Return the parameter of `compute_illumination`, for even light."""
    return Parameter(torch.zeros(5), prior=0.5)


def compute_illumination(grid: Grid, field_shape: Sequence[int], coefficients: Tensor) -> Tensor:
    """Return a smooth profile (h, w) that is 1 at the field's center: the exponential of a quadratic."""
    return torch.tensordot(coefficients, compute_monomials(grid, field_shape), 1).exp()


def make_intensity(trace: Tensor) -> Parameter:
    """Return a brightness in counts that is free to vary in time, starting from `trace`."""
    peak = float(trace.abs().max()) or 1.0
    return Parameter(trace, scale=peak, roughness=_INTENSITY_ROUGHNESS * peak)


def fit_intensity(preview: Preview, pattern: Tensor) -> Tensor:
    """Return each frame's least-squares factor from `pattern` to the preview. Frames without the pattern get 0."""
    energy = pattern.square().sum((1, 2))
    return (pattern * preview.video).sum((1, 2)) / (energy + 0.01 * energy.max() + 1e-12)
