"""Where an event starts and ends: the likelihood of the streak image when the frames beyond an edge are dark.

Moving an edge inward first raises the likelihood a little, since dark frames can only add error, and then lowers it
steeply, as it cuts signal. Frames are counted from 0; an edge at `position` lies before that frame.
"""

import bisect
import math
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F

from unfold.calibration.geometry import SweepGeometry
from unfold.calibration.onset import MIN_ONSET_SIGNIFICANCE, find_onset, locate_steps
from unfold.calibration.swept_image import SweptImage
from unfold.calibration.window_scorer import Direction, WindowScorer

_FIT_STEPS, _REFIT_STEPS = 4, 3
# Log-likelihoods.
_MAX_LOSS = 25.0  # an edge that costs more cuts signal
_FADE_FRAME_PENALTY = 0.3  # decides among the frames of a tail that the image cannot tell from darkness
_REFERENCE_BIN_COUNT = 1200  # beyond it, those two grow with the bins: dark frames absorb a model error in each
_MIN_SHARPNESS = 18.0  # what a sharp edge gains over one that lies two time knots further out
_MAX_SOFTNESS, _RAMP_WIDTH = 2.5, 5  # what a step may gain as a ramp over so many frames
_FADE_DISTANCES = (0, 1, 2, 3, 5, 8, 12, 17, 24)  # time knots outside the innermost edge
_ONSET_MARGIN = 2  # time knots, within which two estimates of the start agree, and which are kept before them
_MIN_RESOLVED_KNOTS = 4  # a shorter flash looks like a gate, and its tail needs twice the margin
# Fractions of the peak, and the multiples of the time between them that a tail and a nearly linear rise last.
_TAIL_LEVELS, _TAIL_FACTOR, _RISE_FACTOR = (0.45, 0.18, 0.1), 3.0, 1.6
_MIN_EDGE_LEVEL, _MIN_STEP_LEVEL = 0.4, 0.3  # of the peak: near a sharp edge, and one time knot inside a step
_MAX_ARTIFACT_LEVEL = 0.1  # of the peak; the search for the start skips the frames that stay below it
_MIN_DECAY_ASYMMETRY = 1.3  # a decay falls this many times slower than it rises
_CERTAIN_STEP_SIGNIFICANCE = 8.0  # most gates of a full field exceed it, also soft ones, which `gate.py` tells apart
_MAX_OUTER_LEVEL = 0.5  # of the level inside a sharp edge
_MIN_STEP_FLATNESS = 0.6  # of that level, right beside a step
# A frame beside a step holds signal if it costs less than this log-likelihood, and this fraction of the next frame.
_MAX_LIT_FRAME_COST, _DARK_FRAME_COST_RATIO = 6.0, 0.65


class _Edge(NamedTuple):
    position: int
    is_step: bool  # the event is dark on one side of it, and at its full level on the other


class EventEdges:
    """The scene that is fitted to all frames of a streak image, and its edges in time."""

    def __init__(self, swept: SweptImage, geometry: SweepGeometry) -> None:
        self.frames, self.geometry, self.scorer = swept.frames, geometry, WindowScorer(swept, geometry)
        self.layout, self.prior = self.scorer.layout, self.scorer.prior
        self.knot_frames = self.layout.knot_deflections.numpy() / swept.shear
        self.knot_spacing = float(self.knot_frames[1])
        self.weights = torch.ones(self.frames)
        self._fit(_FIT_STEPS)
        self._initial_amplitudes = self._amplitudes

    def find_window(self) -> tuple[int, int]:
        """Return the first frame and the stop of the event: exactly if both are steps, and otherwise with a margin."""
        amplitudes = self.get_amplitudes()
        first_lit = np.argmax(amplitudes >= _MAX_ARTIFACT_LEVEL * amplitudes.max())
        first, faded_first = self._find_fade(-1, range(self._clip(first_lit - 2 * self.knot_spacing), self.frames))
        stop, faded_stop = self._find_fade(1, range(self.frames, first, -1))
        rise_start, tail_end = self._extrapolate_event()
        self.weights[: max(first - 1, 0)] = self.weights[stop + 1 :] = 0  # the innermost edges are biased inward
        self._fit(_REFIT_STEPS)
        start, end = self._find_sharp_edge(-1, first, stop), self._find_sharp_edge(1, first, stop)
        first, stop = start.position if start else faded_first, end.position if end else faded_stop
        is_resolved = stop - first >= _MIN_RESOLVED_KNOTS * self.knot_spacing
        if is_resolved and start and end:
            rise, fall = locate_steps(self.layout.swept, self.geometry, first, stop)
            pairs = (start, rise), (end, fall)
            if all(edge.is_step or step.significance > _CERTAIN_STEP_SIGNIFICANCE for edge, step in pairs):
                return round(rise.frame), round(fall.frame)
        # Earlier frames hide a tail in the image, so only a step proves that there is none.
        if is_resolved and end and end.is_step:
            tail_end = stop + self.knot_spacing
        else:
            tail_end = max(tail_end, max(stop, faded_stop) + (1 if is_resolved else 2) * self.knot_spacing)
        return self._clip(self._find_rise(first, rise_start)), self._clip(tail_end)

    def _find_rise(self, first: int, extrapolated: float) -> float:
        """Return a start before both arguments, or a later one if the code shows an onset near `extrapolated`.

        Dark frames before sharp objects absorb the error of a smooth prior, so the likelihood alone may keep them all.
        """
        onset = find_onset(self.layout.swept, self.geometry, 0)
        earliest, margin = min(first - self.knot_spacing, extrapolated), _ONSET_MARGIN * self.knot_spacing
        is_agreed = onset.significance > MIN_ONSET_SIGNIFICANCE and abs(onset.frame - extrapolated) < margin
        return max(earliest, min(onset.frame, extrapolated) - margin) if is_agreed else earliest

    def get_amplitudes(self) -> np.ndarray:
        """Return the root mean square of the scene in each frame, in which a small bright part counts for more."""
        return np.interp(np.arange(self.frames), self.knot_frames, self._amplitudes)

    def _fit(self, step_count: int) -> None:
        basis = self.scorer.project(self.weights)
        posterior = self.prior.fit(basis, step_count, with_envelope=True)
        envelope = self.prior.get_envelope(basis)
        scene = self.prior.get_field(posterior, posterior.get_dual()).view(basis.shape).clamp_min(0) * envelope
        frame_counts = self.layout.swept.get_landing_weights(len(self.knot_frames), self.weights).sum(0)
        self._amplitudes = ((basis * scene.square()).sum((0, 1, 2)) / (frame_counts + 1e-6)).sqrt().numpy()
        # The envelope is smooth, so it falls before a step. Its running maximum does not.
        self.prior.envelope = F.max_pool1d(envelope.flatten(0, 2)[:, None], 3, 1, 1).view(envelope.shape)

    def _extrapolate_event(self) -> tuple[float, float]:
        """Return how far the rise, and the tail of a decay, may continue where the image hides it."""
        amplitudes = self.get_amplitudes()
        (rise, rise_length), (fall, fall_length) = _find_fall(amplitudes[::-1]), _find_fall(amplitudes)
        is_decay = fall_length > _MIN_DECAY_ASYMMETRY * rise_length
        rise_start = self.frames - rise - _RISE_FACTOR * rise_length + self.knot_spacing
        return rise_start, fall + _TAIL_FACTOR * fall_length if is_decay else 0

    def _find_fade(self, direction: Direction, inward: range) -> tuple[int, int]:
        """Return the innermost of the positions `inward` that cuts no signal, and the most likely one."""
        score_edge = self.scorer.create_edge_scorer(direction, 0, self.frames)
        scale = max(1, self.prior.values.numel() / _REFERENCE_BIN_COUNT)
        threshold = score_edge(inward[0]) - scale * _MAX_LOSS
        innermost = inward[bisect.bisect(inward, False, 1, key=lambda edge: score_edge(edge) < threshold) - 1]
        outward = {self._clip(innermost + direction * count * self.knot_spacing) for count in _FADE_DISTANCES}
        outward = {edge for edge in outward if edge in inward}
        return innermost, max(
            outward, key=lambda edge: score_edge(edge) - scale * _FADE_FRAME_PENALTY * direction * edge
        )

    def _find_sharp_edge(self, direction: Direction, first: int, stop: int) -> _Edge | None:
        """Return the edge near that of the window from `first` to `stop`, or None if the event fades there."""
        score_edge = self.scorer.create_edge_scorer(direction, first, stop)
        best, allowed = (stop, range(first + 1, self.frames + 1)) if direction > 0 else (first, range(stop))
        stride = 2 ** math.floor(math.log2(max(1, self.knot_spacing / 2)))
        while stride:  # ascend, with ever shorter strides
            neighbors = (best + change * stride for change in (0, -1, 1, 2 * direction))
            found = max((edge for edge in neighbors if edge in allowed), key=score_edge)
            best, stride = found, stride // 2 if found == best else stride
        if best in (0, self.frames):  # the sensor ends here
            return _Edge(best, is_step=True)

        def compute_gain(distance: float) -> float:
            return score_edge(best + direction * distance) - score_edge(best)

        amplitudes = self.get_amplitudes()
        inside = (amplitudes[best:] if direction < 0 else amplitudes[:best][::-1]) / amplitudes.max()
        level = inside[: math.ceil(2 * self.knot_spacing)].max()
        if level < _MIN_EDGE_LEVEL or -compute_gain(2 * self.knot_spacing) < _MIN_SHARPNESS:
            return None
        # The refit within a window favors that window, so the fit to all frames must show the edge too.
        positions = best + direction * self.knot_spacing * np.array([1.3, -1])
        outer_level, inner_level = np.interp(positions, self.knot_frames, self._initial_amplitudes)
        if outer_level > _MAX_OUTER_LEVEL * inner_level:
            return None
        shift = max((0, -0.5, 0.5), key=compute_gain)  # a step may lie within a frame
        softness = score_edge(best + direction * shift, _RAMP_WIDTH) - score_edge(best + direction * shift)
        is_lit = compute_gain(1) > max(
            _DARK_FRAME_COST_RATIO * (compute_gain(2) - compute_gain(1)), -_MAX_LIT_FRAME_COST
        )
        is_flat = (
            inside[: 1 + (shift < 0)].max() > _MIN_STEP_FLATNESS * level
            and inner_level > _MIN_STEP_LEVEL * self._initial_amplitudes.max()
        )
        return _Edge(best + direction * is_lit, softness < _MAX_SOFTNESS and is_flat)

    def _clip(self, position: float) -> int:
        return min(max(round(position), 0), self.frames)


def _find_fall(amplitudes: np.ndarray) -> tuple[int, float]:
    """Return the last frame above the first of `_TAIL_LEVELS`, and the frames from there to the last level.

    Artifacts can keep the amplitude above that, so the time to the middle level is extrapolated too.
    """
    upper, *levels = _TAIL_LEVELS
    start = int(np.flatnonzero(amplitudes >= upper * amplitudes.max())[-1])
    tail = np.append(amplitudes[start:], -1)
    slopes = (np.argmax(tail < level * amplitudes.max()) / math.log(upper / level) for level in levels)
    return start, float(min(slopes)) * math.log(upper / levels[-1])
