"""Whether a streak image shows one spot through its mask: its fit, against those under the mask's mirror images.

Mirrored across the sweep, the mask is as good as unrelated. Mirrored along the sweep, it fits a spot on the mirrored
path, except where the spot is switched on and off.
"""

import math
from collections.abc import Collection
from typing import NamedTuple

from unfold.calibration.geometry import SweepGeometry
from unfold.calibration.spot.bins import SpotBins, find_spot_bins
from unfold.calibration.spot.fit import SpotFit, fit_spot
from unfold.calibration.spot.search import ORDINARY_SHAPES, STEEP_SHAPES, SpotShapes, search_paths
from unfold.calibration.swept_image import SweptImage
from unfold.calibration.verdict import MIRRORED_AXES, Outcome
from unfold.physics.detector import Detector

_PATH_COUNT = 3
# A path is fitted if its score is at least this fraction of the best one's. On simulated spots, no other fits better.
_MIN_SCORE_RATIO = 0.82
# Right paths score above the first. Below the second, a lead over another mask's path may be chance.
_MIN_PATH_SCORE, _DISTINCT_PATH_SCORE = 0.3, 0.5
# Misfits. Nearly all simulated spots stay below the first. Above the second, the mask is out of the question.
_MAX_MISFIT, _MAX_PLAUSIBLE_MISFIT = 1.6, 4.0
# Ratios of misfits: the lead over the unrelated masks that confirms a code, and the least that is not chance.
_CONFIRMING_RATIO, _SIGNIFICANT_RATIO = 1.7, 1.2
_ALONG, _ACROSS = 0, 1  # the axes

_Fits = dict[tuple[int, ...], list[SpotFit]]  # by the axes along which the mask is mirrored


class SpotVerdict(NamedTuple):
    """The outcome for the given mask, and its `fit`. With `is_confirmed`, no generic prior can do better."""

    outcome: Outcome
    is_confirmed: bool
    fit: SpotFit | None  # None if the mask is rejected
    correction: str | None = None  # of a rejected mask: the words for the mirror image that fits


def judge_spot(
    swept: SweptImage, nominal: SweepGeometry, free: Collection[str], detector: Detector
) -> SpotVerdict | None:
    """Return the verdict, or None if the image does not show one spot through this mask or a mirror image of it."""
    bins = find_spot_bins(swept)
    if bins is None:
        return None
    fits: _Fits = {axes: [] for axes in [(), *MIRRORED_AXES.values()]}
    for shapes in ORDINARY_SHAPES, STEEP_SHAPES:
        _add_fits(fits, bins, shapes, nominal, free, detector)
        verdict = _compare_fits(fits)
        # A steep spot may fit an ordinary shape worse under its own mask than under the one mirrored along the sweep.
        is_final = verdict and verdict.is_confirmed and MIRRORED_AXES.get(verdict.correction or "") != (_ALONG,)
        if is_final or _get_misfit(fits[()]) > _MAX_PLAUSIBLE_MISFIT:
            break
    return verdict


def _add_fits(
    fits: _Fits, bins: SpotBins, shapes: SpotShapes, nominal: SweepGeometry, free: Collection[str], detector: Detector
) -> None:
    """Fit the best paths under the mask, and the best under each mirror image if it can compete."""
    paths = search_paths(bins, shapes, nominal, free, _PATH_COUNT)
    best_score = paths[0].score if paths else 0.0
    min_score = max(_MIN_SCORE_RATIO * best_score, _MIN_PATH_SCORE)
    fits[()] += [fit_spot(bins, path, nominal, free, detector) for path in paths if path.score >= min_score]
    if _get_misfit(fits[()]) > _MAX_PLAUSIBLE_MISFIT:  # only a mirror image with a clearly better path is worth its fit
        min_score = max(best_score / _MIN_SCORE_RATIO, _MIN_PATH_SCORE)
    elif best_score < _DISTINCT_PATH_SCORE:
        min_score = 0
    for axes in MIRRORED_AXES.values():
        mirrored = bins._replace(swept=bins.swept._replace(mask=bins.swept.mask.flip(axes)))
        paths = search_paths(mirrored, shapes, nominal, free, 1)
        fits[axes] += [fit_spot(mirrored, path, nominal, free, detector) for path in paths if path.score >= min_score]


def _compare_fits(fits: _Fits) -> SpotVerdict | None:
    misfits = {axes: _get_misfit(each) for axes, each in fits.items()}
    best = min(misfits, key=misfits.__getitem__)
    unrelated = min(misfit for axes, misfit in misfits.items() if (_ACROSS in axes) != (_ACROSS in best))
    is_confirmed = unrelated > _CONFIRMING_RATIO * misfits[best]
    if misfits[best] > _MAX_MISFIT:  # the noise may be underestimated, or the spot's shape unusual
        is_plausible = not best and misfits[best] < _MAX_PLAUSIBLE_MISFIT and is_confirmed and unrelated < math.inf
        return SpotVerdict("undecided", False, min(fits[()], key=lambda each: each.misfit)) if is_plausible else None
    if is_confirmed and misfits[()] > _SIGNIFICANT_RATIO * misfits[best]:
        correction = next(name for name, axes in MIRRORED_AXES.items() if axes == best)
        return SpotVerdict("rejected", True, None, correction)
    if misfits[()] > _MAX_MISFIT:
        return None
    is_unique = is_confirmed and sorted(misfits.values())[1] > _SIGNIFICANT_RATIO * misfits[()]
    fit = min(fits[()], key=lambda each: each.misfit)
    return SpotVerdict("fits" if is_unique else "undecided", is_confirmed, fit)


def _get_misfit(fits: list[SpotFit]) -> float:
    return min((fit.misfit for fit in fits), default=math.inf)
