"""Where the unsheared camera's image lies on the coded field.

The sweep moves light only along columns, so each column of the streak image holds what the same column of
mask ⊙ unsheared image holds, times one gain. No reconstruction is needed to compare the two.
"""

from typing import NamedTuple

import numpy as np
from scipy import ndimage, optimize, signal

from unfold.errors import InputError

_OVERHANG = 16  # pixels by which the field may overhang the camera's image
_MAGNIFICATIONS = 1.04 ** np.arange(-10, 19)  # 0.68 to 2.03
_REFINED_CANDIDATES = 2
_MIN_COLUMNS = 8  # with signal
_PARAMETER_SCALES = np.array([1, 1, 0.02, 0.02])  # each moves the field by about a pixel
_PRIOR_WIDTHS = np.array([1e3, 1e3, 1, 0.05])
# The factor by which each further parameter must lower the mismatch, so that aligned cameras stay aligned.
_PARAMETER_PENALTY = 1.2
_EXACT_MISMATCH = 1e-9  # float32 rounding


class Similarity(NamedTuple):
    """Maps the field, relative to its center, to the camera's image, relative to its center."""

    row: float = 0.0
    column: float = 0.0
    log_magnification: float = 0.0
    rotation: float = 0.0  # radians, clockwise

    def get_matrix(self) -> np.ndarray:
        """Return the 2 × 2 linear part."""
        cosine, sine = np.cos(self.rotation), np.sin(self.rotation)
        return np.exp(self.log_magnification) * np.array([[cosine, sine], [-sine, cosine]])


class ColumnMatch:
    """The column sums of a streak image, and those that an unsheared `image` predicts. The sweep runs down.

    Args:
        image: The unsheared camera's counts.
        mask: (h, w), on the solver grid.
        positions: (h, w, 2), the rows and columns of the solver grid in the field, relative to its center.
        sums: (w,), of the streak image.
        usable: (w,) bool, the columns whose sums are complete.
    """

    def __init__(
        self, image: np.ndarray, mask: np.ndarray, positions: np.ndarray, sums: np.ndarray, usable: np.ndarray
    ) -> None:
        self.image, self.positions = image.astype(np.float64) / np.abs(image).max(), positions
        self.mask, self.sums = mask * usable, sums * usable / np.linalg.norm(sums * usable)
        self.center = (np.array(image.shape) - 1) / 2
        self.coefficients = ndimage.spline_filter(self.image, mode="nearest")

    def find_similarity(self) -> Similarity:
        """Return the simplest map that fits about as well as the best."""
        if np.count_nonzero(self.sums > 0) < _MIN_COLUMNS:
            return Similarity()
        plain = self._search_shift(1.0)
        searches = sorted(filter(None, map(self._search_shift, _MAGNIFICATIONS)))
        if not searches:
            raise InputError("the unsheared image is smaller than the coded field; give its `registration`")
        starts = [start for _, start in searches[:_REFINED_CANDIDATES]]
        best = min((self._refine(start, [0, 1, 2, 3]) for start in starts), key=self.get_mismatch)
        candidates = [(Similarity(), 0), (best, 4), (self._refine(best._replace(rotation=0), [0, 1, 2]), 3)]
        if plain:
            candidates += [(plain[1], 1), (self._refine(plain[1], [0, 1]), 2)]
            candidates.append((self._refine(best._replace(log_magnification=0), [0, 1, 3]), 3))
        return min(
            candidates, key=lambda pair: (self.get_mismatch(pair[0]) + _EXACT_MISMATCH) * _PARAMETER_PENALTY ** pair[1]
        )[0]

    def get_mismatch(self, similarity: Similarity) -> float:
        """Return the fraction of the sums' energy that `similarity` does not explain."""
        return float(np.square(self._get_residual(similarity)).sum())

    def _get_residual(self, similarity: Similarity) -> np.ndarray:
        coordinates = self.positions @ similarity.get_matrix().T + self.center + similarity[:2]
        image = ndimage.map_coordinates(
            self.coefficients, coordinates.transpose(2, 0, 1), mode="nearest", prefilter=False
        )
        # The second term lets the streak camera blur the scene more than the unsheared one does.
        design = np.stack([(self.mask * each).sum(0) for each in (image, ndimage.laplace(image))], 1)
        return self.sums - design @ np.linalg.lstsq(design, self.sums)[0]

    def _refine(self, start: Similarity, free: list[int]) -> Similarity:
        """Fit the parameters with the indices `free`."""
        noise = np.sqrt(self.get_mismatch(start) / len(self.sums))

        def complete(values: np.ndarray) -> Similarity:
            parameters = np.array(start, float)
            parameters[free] += (values - 1) * _PARAMETER_SCALES[free]
            return Similarity(*parameters.tolist())

        def get_residual(values: np.ndarray) -> np.ndarray:
            similarity = complete(values)
            return np.append(self._get_residual(similarity), noise * np.array(similarity) / _PRIOR_WIDTHS)

        return complete(
            optimize.least_squares(
                get_residual, np.ones(len(free)), diff_step=0.01, xtol=2e-3, ftol=1e-3, gtol=None, max_nfev=15
            ).x
        )

    def _search_shift(self, magnification: float) -> tuple[float, Similarity] | None:
        """Return the least mismatch over all whole shifts, and its map; None if the field would not fit the image."""
        (height, width), shape = (
            self.mask.shape,
            np.round(np.array(self.image.shape) / magnification).astype(int) + 2 * _OVERHANG,
        )
        if height > shape[0] or width > shape[1]:
            return None
        corner = self.center - magnification * (shape - 1) / 2
        scaled = ndimage.affine_transform(
            self.image, [magnification] * 2, corner, tuple(shape), order=1, mode="nearest"
        )
        # The mask is the same at every shift, so the products are correlations. Those of the energy go row by row.
        matches = signal.correlate(scaled, self.mask * self.sums, "valid")
        size = shape[0]
        spectra = np.fft.rfft(scaled, size, 0).astype(np.complex64)
        mask_spectra = np.fft.rfft(self.mask, size, 0).conj().astype(np.complex64)
        windows = np.lib.stride_tricks.sliding_window_view(spectra, width, 1)
        energies = np.square(np.fft.irfft(windows * mask_spectra[:, None], size, 0)[: len(matches)]).sum(2)
        scores = matches.clip(0) ** 2 / (energies + 1e-6 * energies.max() + 1e-30)
        index = np.unravel_index(scores.argmax(), scores.shape)
        row, column = magnification * (index + (np.array(self.mask.shape) - shape) / 2)
        return 1 - float(scores.max()), Similarity(float(row), float(column), float(np.log(magnification)))
