"""Pixels that do not measure the scene: cosmic rays, hot and dead pixels, dead lines, NaNs, and saturation."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from unfold.errors import InputError

MAX_MAGNITUDE = 1e30  # sums of larger values overflow float32
_MAX_NONFINITE_FRACTION = 0.05  # more NaNs than this are no isolated defects
_MIN_SIDE = 12  # in a smaller image, nothing stands out from its surroundings
_NEIGHBORHOOD_RADIUS = 5
_SPIKE_RANK = 10  # a spike is compared with the neighbor of this rank, so that a track of fewer pixels is found
_SPIKE_RATIO = 5.0  # about 8.5 standard deviations of Gaussian noise
_MIN_SPIKE_FRACTION = 0.01  # of the image's range; smaller spikes do no harm
_SWEEP_RUN_LENGTH = 9  # a point source leaves a line along the sweep, of at least half this length
_MIN_SHOULDER_FRACTION = 0.06  # of a line's height; a blur of σ = 0.5 pixels gives 0.14
_DEAD_LINE_RATIO = 0.15  # of the signal in the lines on both sides
_MIN_DEAD_LINE_LENGTH = 24  # pixels with signal on both sides; a random code does not close so many in a row
_SATURATION_LEVELS = 4096  # values are compared at this resolution, so that rounding does not depend on their scale


def find_nonfinite(pixels: np.ndarray, description: str) -> np.ndarray:
    """Return where `pixels` is NaN or infinite. Raise `InputError` if that is more than isolated pixels."""
    nonfinite = ~(np.abs(pixels.astype(np.float64)) < MAX_MAGNITUDE)
    if nonfinite.mean() > _MAX_NONFINITE_FRACTION:
        raise InputError(f"{description} holds NaN or infinite values in {nonfinite.mean():.0%} of its pixels")
    return nonfinite


def find_spikes(image: np.ndarray, is_swept: bool = False, is_blurred: bool = False) -> np.ndarray:
    """Return the pixels that differ from their 3 × 3 median by far more than their neighbors do.

    With `is_swept`, the sweep runs down, and a line along it is signal. With `is_blurred` optics, such a line must
    also spread into the columns beside it.
    """
    spikes = np.zeros(image.shape, bool)
    if min(image.shape) < _MIN_SIDE:
        return spikes
    median = _filter_median(image)
    deviation = np.abs(image - median)
    # No pixel of the noise comes near this threshold, which keeps the neighborhoods below few.
    threshold = max(_MIN_SPIKE_FRACTION * np.ptp(median), _SPIKE_RATIO * np.median(deviation[::3, ::3]))
    padded = np.pad(deviation, _NEIGHBORHOOD_RADIUS, "reflect")
    neighborhoods = sliding_window_view(padded, (2 * _NEIGHBORHOOD_RADIUS + 1,) * 2)
    rows, columns = np.nonzero(deviation > threshold)
    # A sparse sample of each neighborhood rejects most candidates cheaply.
    sample = neighborhoods[rows, columns, 1::3, 1::3].reshape(-1, 16)
    is_candidate = (_SPIKE_RATIO * sample > deviation[rows, columns, None]).sum(1) < _SPIKE_RANK // 2
    rows, columns = rows[is_candidate], columns[is_candidate]
    height = deviation[rows, columns]
    if is_swept:
        runs = sliding_window_view(
            np.pad(image, ((_SWEEP_RUN_LENGTH // 2,) * 2, (0, 0)), "reflect"), _SWEEP_RUN_LENGTH, 0
        )
        height_above_run = np.abs(image[rows, columns] - np.median(runs[rows, columns], 1))
        across = sliding_window_view(np.pad(image, ((0, 0), (2, 2)), "reflect"), 5, 1)[rows, columns]
        shoulder = across[:, [1, 3]].mean(1) - across[:, [0, 4]].mean(1)
        is_track = is_blurred & (across[:, 2] > across[:, 1]) & (shoulder < _MIN_SHOULDER_FRACTION * height)
        height = np.where(is_track, height, np.minimum(height, height_above_run))
    rank = (_SPIKE_RATIO * neighborhoods[rows, columns] > height[:, None, None]).sum((1, 2))
    spikes[rows, columns] = (rank < _SPIKE_RANK) & (height > threshold) & (np.ptp(median) > 0)
    return spikes


def find_dead_lines(raw: np.ndarray, counts: np.ndarray, is_smooth: bool) -> np.ndarray:
    """Return the single rows and columns that respond to no light. `counts` is `raw` without the dark.

    Such a line is constant between lines with noise. Where the code `is_smooth`, so that no line of it is closed
    between open ones, it may also hold noise but no signal.
    """
    dead = np.zeros(raw.shape, bool)
    if min(raw.shape) < _MIN_SIDE:
        return dead
    signal = counts - np.percentile(counts[::2, ::2], 5)
    for lines, raw_lines, dead_lines in ((signal, raw, dead), (signal.T, raw.T, dead.T)):
        varies = (raw_lines[:, 1:] != raw_lines[:, :-1]).mean(1)
        is_dead = (varies[1:-1] == 0) & (np.minimum(varies[:-2], varies[2:]) > 0.8)
        if is_smooth:
            sides = np.minimum(lines[:-2], lines[2:])
            has_signal = sides > 0.1 * signal.max()
            is_dark = (lines[1:-1] * has_signal).sum(1) < _DEAD_LINE_RATIO * (sides * has_signal).sum(1)
            is_dead |= is_dark & (has_signal.sum(1) >= _MIN_DEAD_LINE_LENGTH)
        dead_lines[1:-1][is_dead] = True
    return dead


def fill_defects(image: np.ndarray, defects: np.ndarray) -> np.ndarray:
    """Return `image` in float32, with each of its `defects` replaced by the mean of its intact neighbors."""
    filled, is_known = np.pad(np.where(defects, 0, image).astype(np.float32), 1), np.pad(~defects, 1)
    windows, known_windows = (sliding_window_view(array, (3, 3)) for array in (filled, is_known))
    rows, columns = np.nonzero(defects)
    for _ in range(_NEIGHBORHOOD_RADIUS):  # from the border of a cluster inwards
        counts = known_windows[rows, columns].sum((1, 2))
        filled[rows + 1, columns + 1] = windows[rows, columns].sum((1, 2)) / counts.clip(1)
        is_known[rows + 1, columns + 1] = counts > 0
        rows, columns = rows[counts == 0], columns[counts == 0]
    return filled[1:-1, 1:-1]


def find_saturation_level(pixels: np.ndarray) -> float | None:
    """Return the highest value if it fills its type, or if far more pixels have it than any value just below."""
    top = pixels.max()
    if pixels.dtype.kind in "iu" and top == np.iinfo(pixels.dtype).max:
        return float(top)
    clipped_count = np.count_nonzero(pixels == top)
    if clipped_count < 4 or top == pixels.min():
        return None
    depths = (float(top) - pixels[pixels != top].astype(np.float64)) / (float(top) - float(pixels.min()))
    levels, counts = np.unique(np.round(depths * _SATURATION_LEVELS), return_counts=True)
    # The smooth maximum of a noise-free image has values that crowd towards it; clipping leaves none of them.
    is_clipped = len(levels) > 64 and clipped_count > 3 * counts[:16].max() and counts[levels == 0].sum() < 3
    return float(top) if is_clipped else None


def _filter_median(image: np.ndarray) -> np.ndarray:
    """Return the 3 × 3 median, by sorting each column of three and combining three such columns."""
    padded = np.pad(image, 1, "reflect")
    low, middle, high = _sort_three(padded[:-2], padded[1:-1], padded[2:])
    largest_low = np.maximum(np.maximum(low[:, :-2], low[:, 1:-1]), low[:, 2:])
    smallest_high = np.minimum(np.minimum(high[:, :-2], high[:, 1:-1]), high[:, 2:])
    return _sort_three(largest_low, _sort_three(middle[:, :-2], middle[:, 1:-1], middle[:, 2:])[1], smallest_high)[1]


def _sort_three(a: np.ndarray, b: np.ndarray, c: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    low, high = np.minimum(a, b), np.maximum(a, b)
    return np.minimum(low, c), np.maximum(low, np.minimum(high, c)), np.maximum(high, c)
