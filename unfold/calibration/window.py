"""Which frames of a whole sweep hold the event. Dark frames draw signal from the others, so they are cut."""

import math

import numpy as np

from unfold.calibration.edges import EventEdges
from unfold.calibration.gate import GateEdge, fit_gate_edges
from unfold.calibration.geometry import SweepGeometry
from unfold.calibration.onset import locate_steps
from unfold.calibration.rectification import rectify_view
from unfold.calibration.swept_image import SweptImage
from unfold.calibration.tiles import find_signal_box
from unfold.calibration.window_scorer import FAINT_SIGNAL_FRACTION

_ROW_SIGNAL_FRACTION = 0.01  # of the brightest row
_MIN_GATE_ROWS = 10  # the fit at one end of a shorter event sees the other
_MIN_STEP_SIGNIFICANCE = 6.0  # standard deviations; 99 % of the simulated gates of a full field reach it
_STEP_SCATTER = 0.2  # rows, of a step as the code shows it
_MAX_STEP_DIFFERENCE = 1.2  # rows by which fringes along the field's edge can move the step that it shows
_FINE_KNOT_SPACING = 3.5  # frames; with coarser knots, a short event is located again on its own frames


def crop_to_signal(swept: SweptImage, min_frames: int) -> SweptImage:
    """Keep the frames that overlap a row with signal, and at least `min_frames`."""
    rows, _ = find_signal_box(swept.image, FAINT_SIGNAL_FRACTION)
    first = max(0, math.floor((rows.start - len(swept.mask)) / swept.shear))
    count = max(min_frames, min(swept.frames, math.ceil(rows.stop / swept.shear)) - first)
    first = max(0, min(first, swept.frames - count))
    return swept.crop_frames(first, first + count)


def crop_to_event(
    swept: SweptImage,
    geometry: SweepGeometry,
    frame_count: int | None,
    blur_variance: float,
    window: tuple[int, int] | None = None,
) -> SweptImage:
    """Keep the frames with signal, or the `frame_count` consecutive ones with the most.

    `blur_variance` is the amplifier's. `window` is the first frame and the stop of the event, if they are known.
    """
    if swept.frames <= (frame_count or 2) or not swept.image.max() > 0:
        return swept.crop_frames(0, frame_count or swept.frames)
    if window and (cropped := _crop_to_window(swept, window, frame_count)):
        return cropped
    sharp = swept.deblur(blur_variance)
    rise, fall = fit_gate_edges(rectify_view(swept, geometry)[0])
    gate = None if window else _confirm_gate(sharp, geometry, rise, fall)
    if gate and (cropped := _crop_to_window(swept, gate, frame_count)):
        return cropped
    edges = EventEdges(sharp, geometry)
    first, stop = edges.find_window()
    # Whatever the edges are, some frame must reach each row that holds signal, and a soft gate keeps its flanks.
    first = first if rise.is_step else max(0, min(first, round(rise.get_limit(swept.shear))))
    stop = stop if fall.is_step else min(swept.frames, max(stop, round(fall.get_limit(swept.shear))))
    row_sums = swept.image.sum(1)
    (rows,) = (row_sums > max(_ROW_SIGNAL_FRACTION * row_sums.max(), -2 * row_sums.min())).nonzero(as_tuple=True)
    if len(rows):
        first = min(first, math.floor(int(rows[0]) / swept.shear))
        stop = min(swept.frames, max(stop, math.ceil((int(rows[-1]) + 1 - len(swept.mask)) / swept.shear) + 1))
    margin = 2 * math.ceil(edges.knot_spacing)
    if 2 * max(stop - first + 2 * margin, frame_count or 0) < swept.frames and edges.knot_spacing > _FINE_KNOT_SPACING:
        first, stop = _center_window(first, stop, max(stop - first + 2 * margin, frame_count or 0), swept.frames)
        return crop_to_event(swept.crop_frames(first, stop), geometry, frame_count, blur_variance)
    if frame_count and stop - first > frame_count:
        amplitudes = edges.get_amplitudes()[first:stop]
        first += int(np.convolve(amplitudes, np.ones(frame_count), "valid").argmax())
        stop = first + frame_count
    return swept.crop_frames(*_center_window(first, stop, frame_count or stop - first, swept.frames))


def _crop_to_window(swept: SweptImage, window: tuple[int, int], frame_count: int | None) -> SweptImage | None:
    """Keep `window`, or `frame_count` frames around it. Return None if it is empty, or longer than `frame_count`."""
    first, stop = np.clip(window, 0, swept.frames).tolist()
    if not 0 < stop - first <= (frame_count or swept.frames):
        return None
    return swept.crop_frames(*_center_window(first, stop, frame_count or stop - first, swept.frames))


def _confirm_gate(swept: SweptImage, geometry: SweepGeometry, rise: GateEdge, fall: GateEdge) -> tuple[int, int] | None:
    """Return the window between two steps at the edges of the field, if the code shows them in all of it too."""
    if not (rise.is_step and fall.is_step and rise.position + _MIN_GATE_ROWS < fall.position):
        return None
    frames = np.array([rise.get_limit(swept.shear), fall.get_limit(swept.shear)])
    step_frames, significances = np.transpose(locate_steps(swept, geometry, *frames.round().astype(int).tolist()))
    differences = (frames - step_frames) * swept.shear
    if significances.min() < _MIN_STEP_SIGNIFICANCE or abs(differences).max() > _MAX_STEP_DIFFERENCE:
        return None
    first, stop = step_frames + (differences / 2).clip(-_STEP_SCATTER, _STEP_SCATTER) / swept.shear
    return round(first), round(stop)


def _center_window(first: int, stop: int, count: int, frames: int) -> tuple[int, int]:
    """Return `count` of `frames` frames, around the window from `first` to `stop`."""
    first = min(max(0, (first + stop - count) // 2), frames - count)
    return first, first + count
