"""Training on measured shots without their true videos.

Measurement splitting hides pixels of the streak image from the model, and compares them with H x. Equivariance takes a
reconstruction as the truth, mirrors or transposes it, and measures it again through another part of the code. The
transposition matters most: a shot resolves far more detail across the sweep than along it.
"""

import torch
from torch import Tensor

from unfold.data.batch import Batch, Calibration
from unfold.data.canvas import RandomSampler
from unfold.data.measured import MeasuredShot
from unfold.numerics.tensors import copy_to_device
from unfold.physics.simulation import Exposure
from unfold.solvers.base import Solver

# The pixels of a shot form this many folds, of which one is hidden at a time.
_FOLD_COUNT = 5
# Neighboring rows of a streak image are nearly copies, so pixels are hidden in runs of this many rows.
_RUN_LENGTH = 32
_TRANSPOSE_PROBABILITY = 0.7
_ERROR_FLOOR = 1e-6  # keeps the gradient of a square root, and a logarithm, finite


def compute_splitting_loss(model: Solver, measured: MeasuredShot) -> Tensor:
    """Return the RMS error of H x at the pixels of one fold, where x is reconstructed from the others."""
    return (_compute_fold_error(model, measured, _assign_folds(measured) == 0) * _FOLD_COUNT + _ERROR_FLOOR).sqrt()


def compute_held_out_score(model: Solver, measured: MeasuredShot) -> Tensor:
    """Return -10 log10 of that squared error over all folds, so that every pixel is predicted once."""
    folds = _assign_folds(measured)
    errors = torch.stack([_compute_fold_error(model, measured, folds == index) for index in range(_FOLD_COUNT)])
    return -10 * (errors.sum() + _ERROR_FLOOR).log10()


@torch.no_grad()
def build_equivariant_batch(model: Solver, measured: MeasuredShot, max_height: int) -> Batch:
    """Return a simulated shot on the same rig, whose truth is the transformed reconstruction of `measured`."""
    sampler, (shot, _) = RandomSampler(measured.seed, 1), measured.normalize()
    video, mask = (model(shot) * shot.scale[:, None]).clamp_min(0), measured.view.mask
    video = video.flip([axis for axis in (2, 3) if sampler.sample_bernoulli(0.5)])
    if sampler.sample_bernoulli(_TRANSPOSE_PROBABILITY):
        video, mask = video.mT, mask.mT
    # Unshifted, the code would coincide with the traces that it has left in the reconstruction.
    mask = mask.roll([sampler.sample_integer(0, length) for length in mask.shape[1:]], (1, 2))
    top = sampler.sample_integer(0, max(0, mask.shape[1] - max_height))
    video, mask = (tensor[..., top : top + max_height, :].contiguous() for tensor in (video, mask))
    exposure = Exposure(None, [measured.detector], measured.seed, measured.noise_correlation)
    return Batch(video, [measured.view._replace(mask=mask)], [exposure], [Calibration(measured.detector)])


def _assign_folds(measured: MeasuredShot) -> Tensor:
    """Return the fold (1, L, W) of each pixel. A run is wider than a code element, and its neighbors stay visible."""
    sampler, run_width = RandomSampler(measured.seed), measured.element_size + 1
    row_count, column_count = measured.streak.shape[1:]
    runs = (torch.arange(row_count) + sampler.sample_integer(0, _RUN_LENGTH - 1)) // _RUN_LENGTH
    shifts = torch.from_numpy(sampler.rng.integers(_FOLD_COUNT * run_width, size=int(runs[-1]) + 1))
    folds = (torch.arange(column_count) + shifts[runs, None]) // run_width % _FOLD_COUNT
    return copy_to_device(folds[None].float(), measured.streak)


def _compute_fold_error(model: Solver, measured: MeasuredShot, hidden: Tensor) -> Tensor:
    """Return the part of the mean of (H x - y)² / ψ, on the whole shot's scale, that lies at the `hidden` pixels."""
    whole, _ = measured.normalize()
    visible, _ = measured._replace(valid=measured.valid * ~hidden).normalize()
    video = model(visible) * (visible.scale / whole.scale.where(whole.scale > 0, 1))[:, None]
    return ((whole.operator(video) - whole.streak).square() * hidden / whole.voxels_per_pixel).mean()
