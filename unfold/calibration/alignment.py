"""From a streak image and a mask to their geometry, with a verdict on the fit."""

from collections.abc import Collection
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from unfold.calibration.complexity import compute_complexity_ratio
from unfold.calibration.geometry import SweepGeometry
from unfold.calibration.onset import MIN_ONSET_SIGNIFICANCE, find_onset
from unfold.calibration.refinement import GeometryFit, create_layout, refine_geometry
from unfold.calibration.search import OFFSET_RANGE, Candidate, search_geometry
from unfold.calibration.selection import get_tilt_error, replace_tilt, select_geometry
from unfold.calibration.spot.verdict import judge_spot
from unfold.calibration.stripes import estimate_stripe_tilt
from unfold.calibration.swept_image import SweptImage
from unfold.calibration.verdict import Outcome, Verdict, fits_plainly, judge_mask, transform_mask
from unfold.physics.detector import Detector

MAX_OFFSET = 64  # pixels, searched if nothing fits within `OFFSET_RANGE`
_MIN_FIELD_SIDE = 20  # pixels; a smaller field cannot show its geometry
# A cropped shot has often been aligned already, and one without noise is a simulation.
_CROPPED_STRICTNESS, _NOISE_FREE_STRICTNESS = 1.7, 10.0
_CORRECTION_SCORE_RATIO = 2  # by which a changed mask must beat the given one, since it is the best of several
_MIN_RETESTED_SCORE = 0.5  # a rejected mask with a lower score is not worth three spline fits
# Degrees. A shot that does better is lit for long, and may move, which bends its stripes.
_MIN_REFINED_TILT_ERROR = 0.25
# Complexity ratios. The right mask of a very thin simulated front has 1.39, and most wrong masks stay near 1.
_RESCUING_RATIO = 1.35
_CONFIRMING_RATIO = 1.25  # below it, a marginal verdict keeps its warning
_REFUTING_RATIO = 1.15  # a right mask may be as low on a spot or a decay, so this rejects only an inconsistent verdict


class Alignment(NamedTuple):
    """The geometry of one shot, which is the nominal one without a `fit`, and the verdict."""

    geometry: SweepGeometry
    outcome: Outcome = "fits"
    fit: GeometryFit | None = None
    correction: str | None = None  # of a rejected mask: the words for a change after which it fits
    window: tuple[int, int] | None = None  # of a spot: its first frame and its stop


@dataclass(frozen=True)
class MaskAligner:
    """Estimates the `free` parameters of one shot, by ever wider searches until the mask fits."""

    swept: SweptImage
    nominal: SweepGeometry
    free: Collection[str]
    detector: Detector
    _verdicts: dict[SweepGeometry, Verdict] = field(default_factory=dict, init=False)  # searches repeat geometries
    _complexity_ratios: dict[SweepGeometry, float] = field(default_factory=dict, init=False)

    def align(self) -> Alignment:
        """Return the geometry and the verdict. If the mask fits at no geometry, the nominal one is kept."""
        swept, nominal = self.swept, self.nominal
        if min(swept.mask.shape) < _MIN_FIELD_SIDE:
            return Alignment(nominal, self._judge(nominal).outcome)
        # A crop needs no time window, so the quick test comes first.
        plain = self._confirm_nominal() if swept.is_cropped else None
        spot = None if plain else judge_spot(swept, nominal, self.free, self.detector)
        if spot is None:
            return plain or self._refine_tilt(self._align_generically())
        if spot.fit is None:
            return Alignment(nominal, "rejected", correction=spot.correction)
        from_spot = self._select(spot.fit.geometry_fit)._replace(outcome=spot.outcome)
        if spot.is_confirmed:
            return from_spot._replace(window=spot.fit.window)
        alignment = self._align_generically()  # which may confirm the mask; it scores such a spot too low to reject one
        if alignment.outcome != "rejected" or self._is_refuted(from_spot.geometry, self._judge(from_spot.geometry)):
            return alignment
        return from_spot if self._keeps_doubtful() else Alignment(nominal, "undecided")

    def _keeps_doubtful(self) -> bool:
        """A crop is rarely displaced, so it keeps a doubtful offset only if the search had no other freedom."""
        return not (self.swept.is_cropped and "tilt" in self.free)

    def _confirm_nominal(self) -> Alignment | None:
        """Return the nominal geometry if the mask plainly fits there, and no deviation is significant."""
        alignment = self._refine(self.nominal) if fits_plainly(self.swept, self.nominal) else None
        return alignment if alignment and alignment.geometry == self.nominal else None

    def _align_generically(self) -> Alignment:
        """Return the geometry and the verdict under the generic scene prior."""
        swept, nominal = self.swept, self.nominal
        if not self.free and self._judge(nominal).outcome == "fits":
            return Alignment(nominal)
        is_mostly_given = self.free and not swept.is_cropped and not {"offset", "tilt"} & set(self.free)
        if is_mostly_given and (plain := self._confirm_nominal()):
            return plain
        candidates = self._search(OFFSET_RANGE)
        alignment, verdict = self._select_best([each.geometry for each in candidates])
        if verdict.outcome != "fits" and (found := self._align_onset()) and found[1].score > verdict.score:
            alignment, verdict = found
        if verdict.outcome == "fits":
            return alignment
        if correction := self._find_correction(candidates[-1], verdict):
            return Alignment(nominal, "rejected", correction=correction)
        if "offset" in self.free:
            distant = self._search(min(MAX_OFFSET, swept.image.shape[1] // 2))
            if abs(distant[-1].geometry.offset - candidates[-1].geometry.offset) > 1:
                distant_alignment, distant_verdict = self._select_best([each.geometry for each in distant])
                is_ordinary = abs(distant_alignment.geometry.offset) <= OFFSET_RANGE
                if distant_verdict.outcome == "fits" or (is_ordinary and distant_verdict.score > verdict.score):
                    alignment, verdict = distant_alignment, distant_verdict
        outcome = verdict.outcome
        is_retested = outcome == "rejected" and verdict.score > _MIN_RETESTED_SCORE
        if is_retested and self._get_complexity_ratio(alignment.geometry) > _RESCUING_RATIO:
            outcome = "undecided"
        if outcome == "fits" or (outcome == "undecided" and self._keeps_doubtful()) or alignment.geometry == nominal:
            return alignment._replace(outcome=outcome)
        return Alignment(nominal, self._judge(nominal).outcome)

    def _refine_tilt(self, alignment: Alignment) -> Alignment:
        """Return `alignment` with the tilt of the stripes, if they follow one flash and determine it better."""
        fit, geometry = alignment.fit, alignment.geometry
        if fit is None or (error := get_tilt_error(fit, self.free)) < _MIN_REFINED_TILT_ERROR:
            return alignment
        has_onset = find_onset(self.swept, geometry, 0).significance > MIN_ONSET_SIGNIFICANCE
        stripes = estimate_stripe_tilt(self.swept.image, geometry.tilt) if has_onset else None
        if stripes is None or not stripes.error < error:
            return alignment
        return self._select(replace_tilt(fit, self.free, *stripes))._replace(outcome=alignment.outcome)

    def _align_onset(self) -> tuple[Alignment, Verdict] | None:
        """Return the refined geometry at which the event's onset shows the mask, or None if it shows it at none."""
        onset = find_onset(self.swept, self.nominal, OFFSET_RANGE * ("offset" in self.free))
        start = self.nominal._replace(offset=self.nominal.offset + onset.offset)
        return self._select_best([start]) if onset.significance > MIN_ONSET_SIGNIFICANCE else None

    def _search(self, offset_range: int) -> list[Candidate]:
        return search_geometry(self.swept, self.nominal, self.free, offset_range)

    def _select_best(self, starts: list[SweepGeometry]) -> tuple[Alignment, Verdict]:
        """Refine each of `starts`, and return the one with the best verdict."""
        alignments = map(self._refine, starts)
        return max(((each, self._judge(each.geometry)) for each in alignments), key=lambda pair: pair[1].score)

    def _refine(self, start: SweepGeometry) -> Alignment:
        if not self.free:
            return Alignment(self.nominal)
        return self._select(refine_geometry(create_layout(self.swept, start), start, self.nominal, self.free))

    def _select(self, fit: GeometryFit) -> Alignment:
        """Keep the deviations of `fit` that the shot determines."""
        if not self.free:
            return Alignment(self.nominal)
        geometry, _ = select_geometry([fit], self.nominal, self.free)
        if self.swept.is_cropped and geometry != self.nominal:
            fit = fit._replace(strictness=_CROPPED_STRICTNESS if any(self.detector) else _NOISE_FREE_STRICTNESS)
            geometry, _ = select_geometry([fit], self.nominal, self.free)
        return Alignment(geometry, fit=fit)

    def _judge(self, geometry: SweepGeometry) -> Verdict:
        if geometry not in self._verdicts:
            is_searched = geometry != self.nominal
            verdict = judge_mask(self.swept, geometry, is_searched, self.detector)
            if verdict.outcome != "rejected" and self._is_refuted(geometry, verdict):
                verdict = verdict._replace(score=0.0, refuted_score=verdict.score)
            elif is_searched and verdict.is_marginal and self._get_complexity_ratio(geometry) < _CONFIRMING_RATIO:
                verdict = verdict.withhold_confirmation()
            self._verdicts[geometry] = verdict
        return self._verdicts[geometry]

    def _is_refuted(self, geometry: SweepGeometry, verdict: Verdict) -> bool:
        """Return whether two independent tests find the mask no better than wrong ones."""
        return verdict.is_inconsistent and self._get_complexity_ratio(geometry) < _REFUTING_RATIO

    def _get_complexity_ratio(self, geometry: SweepGeometry) -> float:
        if geometry not in self._complexity_ratios:
            self._complexity_ratios[geometry] = compute_complexity_ratio(self.swept, geometry, self.detector)
        return self._complexity_ratios[geometry]

    def _find_correction(self, candidate: Candidate, verdict: Verdict) -> str | None:
        """Return the words for a change after which the mask fits, and beats its own `candidate` and `verdict`."""
        min_score = _CORRECTION_SCORE_RATIO * max(verdict.score, verdict.refuted_score)
        aligners = {
            name: replace(self, swept=self.swept._replace(mask=mask))
            for name, mask in transform_mask(self.swept.mask).items()
        }
        for name, aligner in aligners.items():
            found = aligner._align_onset()
            if found and found[1].outcome == "fits" and found[1].score > min_score:
                return name
        best, name = max(
            ((each._search(OFFSET_RANGE)[-1], name) for name, each in aligners.items()), default=(None, "")
        )
        if best is None or best.score < candidate.score:
            return None
        _, changed = aligners[name]._select_best([best.geometry])
        return name if changed.outcome == "fits" and changed.score > min_score else None
