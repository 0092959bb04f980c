"""Whether a mask fits a streak image: how well it predicts the image, against masks that are known to be wrong.

A reconstruction fits the image under any mask. The likelihood of `ScenePrior` does not: it scores each bin as predicted
from the other bins. The margin of a mask is its log-likelihood above that of the best wrong mask.
"""

import math
from collections.abc import Iterator
from itertools import islice
from typing import Literal, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from unfold.calibration.geometry import FieldTransform, SweepGeometry
from unfold.calibration.onset import MIN_ONSET_SIGNIFICANCE, find_onset
from unfold.calibration.scene_prior import VARIANCE_FLOOR, ScenePrior
from unfold.calibration.swept_image import SweptImage
from unfold.calibration.tiles import FINE_BINS_PER_DEPTH, TileLayout, compute_bin_variance
from unfold.numerics.filters import coarsen, gaussian_blur
from unfold.physics.detector import Detector

# The score is the margin over the root of the number of bins that show the code above the noise. On simulated shots,
# wrong masks score under 2.7 and right ones over 4, with few exceptions. The search gains a wrong mask about 1.5.
_REJECTING_SCORE, _CONFIRMING_SCORE, _SEARCH_ADVANTAGE = 2.7, 4.0, 1.5
_MAX_LUCKY_SCORE = 6.5  # a searched wrong mask has reached 6, under a coarse code
# An onset scores its significance less this. That of a wrong mask is about 3, and that of a sharp decay over 5.
_ONSET_DISCOUNT = 1.0
# With fewer bins a right mask may score nothing, but it does not predict much worse than no code at all.
_MIN_INFORMATIVE_BINS, _CONTRADICTING_SCORE = 110, -2.5
_MIN_SIGNAL_BINS = 20  # with fewer, the image is nearly all noise, and its scores are arbitrary
_UNCERTAIN_REJECTING_SCORE = 1.5  # under a small event whose geometry or time is uncertain
# Pixels. A right mask scores less on a smaller field and in the taller bins of a long sweep. There it is rejected only
# below a score of 0.
_MIN_STRICT_SIDE, _MAX_STRICT_ROW_BIN = 64, 6
_MIN_REJECTED_SIDE = 32  # pixels; a smaller code has so few elements that a wrong one may fit as well
# A margin above both of these, on coarse tiles and under the generic prior, needs no score. A small signal gives a
# wrong mask more luck and doubles the first; a search quadruples it.
_PLAIN_MARGIN, _PLAIN_MARGIN_TO_SCATTER = 110.0, 5.0
_COARSE_TILES, _FINE_TILES = ((12, 14), 8), ((26, 20), 6)  # the bins of a tile, and the number of tiles
# Steps; the fit ends after the round in which the score is far from the thresholds. Under a short event, the priors of
# the wrong masks take four steps to catch up.
_FIT_ROUNDS = (4, 2)
_MAX_CONFIRMED_CODE_ERROR = 6e-3  # right masks rarely leave more of the code unexplained, and lucky wrong ones do
_PLAIN_SHUFFLED_COUNT, _SHUFFLED_COUNT, _FITTED_SHUFFLED_COUNT = 3, 14, 2
_MIN_SHUFFLE_DISTANCE = 9  # pixels, more than an element of the code
_APERTURE_WINDOW = 17  # pixels; no run of closed elements is this long in both directions
_MAX_NULL_MASK_SIMILARITY = 0.7  # a periodic or symmetric code resembles its own transforms, which prove nothing

MIRRORED_AXES = {"mirrored across the sweep": (1,), "mirrored along the sweep": (0,), "turned by 180 degrees": (0, 1)}

Outcome = Literal["fits", "undecided", "rejected"]


class Verdict(NamedTuple):
    """The score of a mask at one geometry, and the score below which this shot rejects a mask."""

    score: float
    rejecting_score: float = -math.inf
    is_inconsistent: bool = False  # the mask loses to wrong ones in one tile, as a right mask rarely does
    refuted_score: float = -math.inf  # the score before a second test set it to 0: what luck reaches on this shot

    @property
    def outcome(self) -> Outcome:
        """What the score amounts to."""
        if self.score > _CONFIRMING_SCORE:
            return "fits"
        return "rejected" if self.score < self.rejecting_score else "undecided"

    @property
    def is_marginal(self) -> bool:
        """Whether the likelihood confirms the mask by no more than a lucky wrong one reaches."""
        return self.rejecting_score > 0 and _CONFIRMING_SCORE < self.score < _MAX_LUCKY_SCORE

    def withhold_confirmation(self) -> "Verdict":
        """Return the verdict, undecided at best."""
        return self._replace(score=min(self.score, _CONFIRMING_SCORE))


def fits_plainly(swept: SweptImage, geometry: SweepGeometry, is_searched: bool = False) -> bool:
    """Return whether a quick comparison settles that the mask fits. If it does not, `judge_mask` may."""
    layout = TileLayout(swept, geometry, *_COARSE_TILES, refines_small=True)
    masks = _list_compared_masks(swept, geometry, _PLAIN_SHUFFLED_COUNT)
    # Mirrored along the sweep, a mask has the right column sums, with which it can beat all other wrong ones.
    bases = _project_masks(layout, [*masks, masks[0].flip(0)])
    tile_scores = ScenePrior(layout, geometry).condition(bases).get_log_likelihood()
    *scores, mirrored_score = tile_scores.sum(1).tolist()
    # The totals of a few wrong masks may agree by chance, so their variance is summed over the tiles.
    scatter = math.sqrt(tile_scores[2:-1].var(0).sum()) if len(scores) > 3 else 0.0
    threshold = max(_PLAIN_MARGIN * 4**is_searched * 2**layout.is_small, _PLAIN_MARGIN_TO_SCATTER * scatter)
    return _get_margin(scores) > threshold and scores[0] >= mirrored_score


def judge_mask(swept: SweptImage, geometry: SweepGeometry, is_searched: bool, detector: Detector) -> Verdict:
    """Return the verdict at `geometry`. `is_searched` says that the geometry was chosen to suit this mask."""
    if fits_plainly(swept, geometry, is_searched):
        return Verdict(math.inf)
    onset_score = find_onset(swept, geometry, 0).significance - _ONSET_DISCOUNT
    if onset_score > _CONFIRMING_SCORE:
        return Verdict(onset_score)
    masks = _list_compared_masks(swept, geometry, _SHUFFLED_COUNT)
    coarse_layout = TileLayout(swept, geometry, *_COARSE_TILES, refines_small=True)
    mirrored = masks[0].flip(0)
    coarse_prior, coarse_bases = ScenePrior(coarse_layout, geometry), _project_masks(coarse_layout, [*masks, mirrored])
    bin_count = _count_informative_bins(coarse_layout, coarse_prior, coarse_bases, detector)
    # The wrong masks that happen to fit best stand for the luck that the given one may have.
    coarse_scores = coarse_prior.condition(coarse_bases).get_log_likelihood().sum(1)
    ranking = coarse_scores[2:-1].argsort(descending=True)[:_FITTED_SHUFFLED_COUNT]
    finalists = [*masks[:2], *(masks[2 + index] for index in ranking)]
    mask_count = len(finalists)
    if coarse_scores[-1] > coarse_scores[0]:
        finalists.append(mirrored)
    layout = TileLayout(swept, geometry, *_FINE_TILES, refines_small=True, bins_per_depth=FINE_BINS_PER_DEPTH)
    fits = [(ScenePrior(layout, geometry), basis) for basis in _project_masks(layout, finalists)]
    for step_count in _FIT_ROUNDS:
        posteriors = (prior.fit(basis, step_count, with_envelope=True) for prior, basis in fits)
        tile_scores = torch.stack([posterior.get_log_likelihood() for posterior in posteriors])
        scores = tile_scores.sum(1).tolist()
        margin = _get_margin(scores[:mask_count])
        score = margin / math.sqrt(max(bin_count, _MIN_INFORMATIVE_BINS)) - _SEARCH_ADVANTAGE * is_searched
        if not -_CONFIRMING_SCORE < score < 2 * _CONFIRMING_SCORE:
            break
    is_mirrored_better = len(scores) > mask_count and scores[-1] > scores[0]  # the caller then tries the mirrored mask
    if is_mirrored_better or fits[0][0].code_error > _MAX_CONFIRMED_CODE_ERROR:
        score = min(score, _CONFIRMING_SCORE)  # undecided at best
    side = min(swept.mask.shape)
    is_strict = side >= _MIN_STRICT_SIDE and coarse_layout.row_bin <= _MAX_STRICT_ROW_BIN
    is_uncertain = coarse_layout.is_small and (is_searched or not swept.is_cropped)
    rejecting_score = is_strict * (_UNCERTAIN_REJECTING_SCORE if is_uncertain else _REJECTING_SCORE)
    if bin_count < _MIN_INFORMATIVE_BINS:
        rejecting_score = _CONTRADICTING_SCORE if bin_count >= _MIN_SIGNAL_BINS else -math.inf
    is_inconsistent = rejecting_score > 0 and bool((tile_scores[0] < tile_scores[2:mask_count].mean(0)).any())
    if onset_score + _ONSET_DISCOUNT > MIN_ONSET_SIGNIFICANCE:
        score, is_inconsistent = max(score, onset_score), False
    return Verdict(score, rejecting_score if side >= _MIN_REJECTED_SIDE else -math.inf, is_inconsistent)


def _list_compared_masks(swept: SweptImage, geometry: SweepGeometry, shuffled_count: int) -> list[Tensor]:
    """Return the mask on the solver grid, then its null masks."""
    transform = FieldTransform(geometry.get_matrix(), (len(swept.mask), swept.mask.shape[1]))
    mask = transform.resample_mask(swept.mask, geometry.defocus)
    return [mask, *list_null_masks(mask, shuffled_count)]


def list_null_masks(mask: Tensor, shuffled_count: int) -> list[Tensor]:
    """Return `mask` without its code, and up to `shuffled_count` masks with the same aperture and another code."""
    codeless = _remove_code(mask)
    shuffled = (null_mask for null_mask in _shuffle_code(mask, codeless) if _is_distinct(null_mask, mask))
    return [codeless, *islice(shuffled, shuffled_count)]


def _project_masks(layout: TileLayout, masks: list[Tensor]) -> Tensor:
    return layout.project(gaussian_blur(layout.cut_masks(torch.stack(masks)), layout.swept.blur))


def _count_informative_bins(layout: TileLayout, prior: ScenePrior, bases: Tensor, detector: Detector) -> float:
    """Return the number of bins in which the code's imprint on a steady scene would exceed the noise."""
    imprint = ((bases[0] - bases[1]) * prior.get_envelope(bases[0])).sum(-1).square()
    variance = compute_bin_variance(detector, prior.level, layout.peak, layout.row_bin * layout.column_bin)
    # The noise estimate of a short shot includes sharp detail. Noise cannot exceed the error of predicting a bin.
    errors = prior.condition(bases[0]).get_leave_one_out_errors()
    variance *= (errors.square().sum() / (variance.sum() + VARIANCE_FLOOR)).clamp(max=1)
    ratios = (imprint / (variance + VARIANCE_FLOOR)).square()
    return float((ratios / (1 + ratios)).sum()) * layout.column_bin / layout.code_width


def transform_mask(mask: Tensor) -> dict[str, Tensor]:
    """Return what the user may have meant by `mask`, by the words that describe it."""
    masks = {name: mask.flip(axes) for name, axes in MIRRORED_AXES.items()}
    masks["inverted"] = (2 * _remove_code(mask) - mask).clamp_min(0)
    if mask.shape[0] == mask.shape[1]:
        masks |= {"transposed": mask.T, "turned left": mask.rot90(1), "turned right": mask.rot90(-1)}
    return {name: each.contiguous() for name, each in masks.items() if _is_distinct(each, mask)}


def _get_margin(scores: list[float]) -> float:
    """Return the first of `scores` above the second, or above the mean of the others if that is higher."""
    given, codeless, *shuffled = scores
    return given - max(codeless, sum(shuffled) / len(shuffled) if shuffled else codeless)


def _remove_code(mask: Tensor) -> Tensor:
    """Return the mask's aperture times its local mean. A wrong mask of the same rig shares both."""
    aperture = (mask > 0.15 * mask.max()).float()[None]
    for sign in (1, -1):  # a morphological closing
        for size in ((_APERTURE_WINDOW, 1), (1, _APERTURE_WINDOW)):
            aperture = sign * F.max_pool2d(sign * aperture, size, 1, (size[0] // 2, size[1] // 2))
    sums, weights = coarsen(torch.cat([mask * aperture, aperture]), _APERTURE_WINDOW)
    return torch.where(aperture[0] > 0, sums / (weights + 1e-6), mask)


def _shuffle_code(mask: Tensor, codeless: Tensor) -> Iterator[Tensor]:
    """Yield masks with the code moved across the aperture, first by the shifts that keep its elements' borders."""
    borders = (mask - mask.roll(1, 1)).abs().mean(0)
    distances = range(_MIN_SHUFFLE_DISTANCE, min(len(borders) // 2, 5 * _MIN_SHUFFLE_DISTANCE))
    code, is_inside = mask - codeless, mask != codeless
    for distance in sorted(distances, key=lambda shift: -float(borders @ borders.roll(shift))):
        for shift in (distance, -distance):
            yield (codeless + code.roll(shift, 1) * is_inside).clamp_min(0)


def _is_distinct(null_mask: Tensor, mask: Tensor) -> bool:
    similarity = F.cosine_similarity(null_mask.diff(1, 1).flatten(), mask.diff(1, 1).flatten(), 0)
    return bool(similarity < _MAX_NULL_MASK_SIMILARITY and (null_mask != mask).any())
