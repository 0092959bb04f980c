"""A least-squares refit of a video that is a few images, each with its own course in time.

Fringes, flashes and decays are of this kind. All pixels then share each time course, so the data determines it frame by
frame, and what lies outside those images is mostly artifact.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from unfold.inference.binning import build_interpolation_matrix
from unfold.inference.texture import compute_residual_weights, get_noise_variance
from unfold.initializers.spline_prior import EPSILON
from unfold.numerics.cg import conjugate_gradients
from unfold.numerics.filters import compute_gaussian_mean
from unfold.numerics.tensors import compute_ramp, copy_to_device
from unfold.physics.shot import Shot

# All values were chosen on validation shots.
_MAX_RANK = 4  # a moving spot or front can pass the test below with more, and then loses up to 2 dB
_MAX_REMAINDER = 0.8  # of the video's uncertainty: the RMS of what the images leave out
# More may be left out if the last of several images lowers it by this ratio: an event that moves has no such gap.
_MAX_GAP_REMAINDER, _MIN_GAP_RATIO = 1.5, 3.0
_REFIT_WEIGHT = 0.75  # the solver and the refit err differently, so a mixture is better than either
# A small event hardly raises that RMS, and must not be removed with the artifacts. The remainder stays where its RMS
# over a cube of so many voxels lies in or above this range, in multiples of the uncertainty.
_EVENT_SIZE, _EVENT_RANGE = 4, (2.0, 3.5)
_SUBSPACE_SIZE, _POWER_ITERATIONS, _CG_STEPS = 12, 3, 12
# A time course is uncertain where it changes. The variance of a correction's steps is that of the course's own steps:
# mostly their mean over a few frames, and else over all frames.
_STEP_SIGMA, _LOCAL_STEP_WEIGHT = 2, 0.9
_STEP_VARIANCE_FLOOR = 1e-3  # of the course's mean square, so that a constant one can change too
_RIDGE = 0.3  # the penalty on a correction, relative to that on its steps


def refit_time_courses(shot: Shot, video: Tensor, uncertainty: float) -> Tensor:
    """Refit `video` (1, T, H, W), on the scale of one `shot`, in place if its rank is low, and return it.

    `uncertainty` is the RMS error per voxel that the data leaves undetermined.
    """
    frames = video.flatten(2)[0]
    factors = _factorize(frames, uncertainty)
    if factors is None:
        return video
    courses, images = factors
    remainder = video - (courses @ images).view(video.shape)
    remainder *= _find_events(remainder, uncertainty)
    courses = courses + _fit_correction(shot, courses, images, shot.streak - shot.operator(remainder))
    return video.lerp_(remainder.add_((courses @ images).view(video.shape)).relu_(), _REFIT_WEIGHT)


def _find_events(remainder: Tensor, uncertainty: float) -> Tensor:
    """Return a weight from 0 to 1 for each voxel: 1 around what stands out of `remainder` (1, T, H, W)."""
    local_rms = F.avg_pool3d(remainder.square(), _EVENT_SIZE, ceil_mode=True).sqrt_()
    weights = compute_ramp(F.max_pool3d(local_rms, 3, 1, 1) / uncertainty, *_EVENT_RANGE)
    return F.interpolate(weights[None], remainder.shape[1:], mode="trilinear")[0]


def _factorize(frames: Tensor, uncertainty: float) -> tuple[Tensor, Tensor] | None:
    """Return the fewest courses (T, K) and orthonormal images (K, N) that describe `frames` (T, N), if few do."""
    total_energy = torch.linalg.vector_norm(frames, dim=1).cpu().double().square().sum()
    if not (0 < total_energy < torch.inf and uncertainty > 0):
        return None
    basis = copy_to_device(build_interpolation_matrix(len(frames), len(frames) / _SUBSPACE_SIZE), frames)
    for _ in range(_POWER_ITERATIONS):
        basis = torch.linalg.qr(frames @ (basis.T @ frames).T).Q
    projected = basis.T @ frames
    energies, rotation = (each.flip(-1) for each in torch.linalg.eigh((projected @ projected.T).cpu().double()))
    remainders = ((total_energy - F.pad(energies, (1, 0)).cumsum(0)).relu() / frames.numel()).sqrt() / uncertainty
    previous, current = remainders[:_MAX_RANK], remainders[1 : _MAX_RANK + 1]
    is_after_gap = (current < _MAX_GAP_REMAINDER) & (previous > _MIN_GAP_RATIO * current)
    is_after_gap[0] = False  # the first image is the mean of any video
    (indices,) = ((current < _MAX_REMAINDER) | is_after_gap).nonzero(as_tuple=True)
    if not len(indices):
        return None
    rank = int(indices[0]) + 1
    images = F.normalize(copy_to_device(rotation[:, :rank].T, frames) @ projected)
    return frames @ images.T, images


def _fit_correction(shot: Shot, courses: Tensor, images: Tensor, streak: Tensor) -> Tensor:
    """Return the most likely change (T, K) of `courses`, which are to explain `streak`."""
    operator = shot.operator

    def project(values: Tensor) -> Tensor:
        return operator((values @ images).view(1, *operator.video_shape))

    def back_project(streak: Tensor) -> Tensor:
        return operator.adjoint(streak).flatten(2)[0] @ images.T

    def apply_normal_matrix(direction: Tensor) -> Tensor:
        steps = F.pad(precision[:-1] * direction.diff(dim=0), (0, 0, 1, 1))
        return back_project(weights * project(direction)) - steps.diff(dim=0) + _RIDGE * precision * direction

    residual, precision = streak - project(courses), _estimate_step_precision(courses)
    weights = compute_residual_weights(get_noise_variance(shot), residual)
    white_noise = copy_to_device(torch.randn(residual.shape, generator=torch.Generator().manual_seed(0)), residual)
    diagonal = back_project(weights.sqrt() * white_noise).square().mean(0) + (2 + _RIDGE) * precision
    return conjugate_gradients(apply_normal_matrix, back_project(weights * residual), diagonal, _CG_STEPS, (0, 1))


def _estimate_step_precision(courses: Tensor) -> Tensor:
    """Return (T, K): the inverse variance of a correction's step after each frame."""
    squared_steps = courses.diff(dim=0, append=courses[-1:]).square()
    local = compute_gaussian_mean(squared_steps.T[:, None], _STEP_SIGMA)[:, 0].T
    overall = squared_steps.mean(0) + _STEP_VARIANCE_FLOOR * courses.square().mean(0)
    return 1 / (overall.lerp(local, _LOCAL_STEP_WEIGHT) + EPSILON)
