"""The likelihood of a streak image when only some of its frames are lit."""

from collections.abc import Callable
from functools import cache
from typing import Literal

import torch
from torch import Tensor

from unfold.calibration.geometry import SweepGeometry
from unfold.calibration.scene_prior import ScenePrior
from unfold.calibration.swept_image import SweptImage
from unfold.calibration.tiles import TileLayout

_TILE_SHAPE, _TILE_COUNT = (18, 15), 64
FAINT_SIGNAL_FRACTION = 0.005  # of the image's peak; also the floor of the envelope, so that dark frames stay dark

Direction = Literal[-1, 1]  # outward: -1 at the start of the event, 1 at its end


class WindowScorer:
    """Tiles over all the signal of a streak image, and a `prior` that the caller fits."""

    def __init__(self, swept: SweptImage, geometry: SweepGeometry) -> None:
        self.layout = TileLayout(swept, geometry, _TILE_SHAPE, _TILE_COUNT, FAINT_SIGNAL_FRACTION, refines_small=True)
        self.prior = ScenePrior(self.layout, geometry, FAINT_SIGNAL_FRACTION)
        self._masks = self.layout.sample_mask(geometry, 0)
        self._full_basis = self.layout.project(self._masks)
        self._full_landing = swept.get_landing_weights(len(self.layout.knot_deflections))

    def project(self, frame_weights: Tensor) -> Tensor:
        """Return the basis for frames that are scaled by `frame_weights` (T,)."""
        layout = self.layout
        landing = layout.swept.get_landing_weights(len(layout.knot_deflections), frame_weights)
        is_lit = landing.any(0)
        basis = self._full_basis * is_lit
        is_partial = is_lit & (landing != self._full_landing).any(0)  # only the knots at an edge need a projection
        if is_partial.any():
            basis[..., is_partial] = layout.project(self._masks, layout.get_sweep_matrix(landing[:, is_partial]))
        return basis

    def create_edge_scorer(self, direction: Direction, first: int, stop: int) -> Callable[..., float]:
        """Return the log-likelihood as a function of one edge of the window from `first` to `stop`.

        Its arguments are the edge's position, which lies before that frame, and the frames over which it rises.
        """
        frames = torch.arange(self.layout.swept.frames)
        is_inside_other_edge = frames >= first if direction > 0 else frames < stop

        @cache
        def score_edge(position: float, width: float = 1) -> float:
            weights = is_inside_other_edge * (direction * (position - 0.5 - frames) / width + 0.5).clamp(0, 1)
            return float(self.prior.condition(self.project(weights)).get_log_likelihood().sum())

        return score_edge
