"""From a swept image and its geometry to the view of an ideal rig."""

import math
from functools import lru_cache

import torch
import torch.nn.functional as F
from torch import Tensor

from unfold.calibration.geometry import FieldTransform, SweepGeometry, shift_rows, shift_validity
from unfold.calibration.mask_statistics import estimate_edge_blur
from unfold.calibration.measurement import ViewData
from unfold.calibration.noise import NoiseModel, estimate_noise
from unfold.calibration.rig import Rig
from unfold.calibration.swept_image import SweptImage
from unfold.numerics.filters import gaussian_blur
from unfold.physics.detector import Detector
from unfold.physics.operator import View

_NOISE_TIME_KNOTS = 3  # the scene's variation in time that the noise estimate allows for


def rectify_view(swept: SweptImage, geometry: SweepGeometry) -> tuple[ViewData, FieldTransform]:
    """Return the image and the mask on the solver grid, and the map to that grid."""
    transform = FieldTransform.from_geometry(geometry, swept.mask.shape)
    (row_padding, column_padding), width = transform.padding, transform.grid_shape[1]
    starts = swept.get_row_starts(geometry) - column_padding
    image, valid = (
        F.pad(array, (0, 0, row_padding, row_padding))
        for array in (shift_rows(swept.image, starts, width), shift_validity(swept.valid, starts, width))
    )
    view = View(_resample_mask(swept.mask, geometry), swept.shear, swept.blur)
    return ViewData(view, image.numpy(), valid.numpy()), transform


@lru_cache(maxsize=2)  # by the identity of `mask`: a shot is rectified anew for each window, as it is and deblurred
def _resample_mask(mask: Tensor, geometry: SweepGeometry) -> Tensor:
    return FieldTransform.from_geometry(geometry, mask.shape).resample_mask(mask, geometry.defocus)


def estimate_view_noise(data: ViewData, swept: SweptImage, rig: Rig) -> ViewData:
    """Return `data` with its noise: the parameters that `rig` has, and estimates of the others."""
    noise = NoiseModel(correlation=rig.noise_correlation or 0.0)
    if rig.gain is None or rig.read_noise is None:
        imprints = project_flat_field(swept, data.view.mask, _NOISE_TIME_KNOTS).numpy()
        static_blur = math.hypot(estimate_edge_blur(swept.mask.numpy()), swept.blur)
        noise = estimate_noise(data.image, data.valid, imprints, rig.noise_correlation, static_blur)
    gain, read_noise = (
        found if given is None else given
        for given, found in zip((rig.gain, rig.read_noise), noise.detector, strict=True)
    )
    return data._replace(detector=Detector(gain, read_noise), noise_correlation=noise.correlation)


def project_flat_field(swept: SweptImage, mask: Tensor, knot_count: int) -> Tensor:
    """Return (K, L, w): the streak images of even light through `mask` (h, w), at each of K knots in time.

    Their sum is the flat field.
    """
    row_count = len(swept.image) - len(swept.mask) + len(mask)
    size = 64 * -(-row_count // 64)  # a length at which the FFT is fast
    temporal_basis = swept.get_landing_weights(min(knot_count, swept.frames)).T
    spectra = torch.fft.rfft(mask.T, size) * torch.fft.rfft(temporal_basis, size)[:, None]
    return gaussian_blur(torch.fft.irfft(spectra, size)[..., :row_count].mT.clamp_min(0).contiguous(), swept.blur)
