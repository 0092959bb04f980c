"""One shot after calibration: the images of an ideal rig whose sweep runs down."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from unfold.calibration.geometry import FieldTransform
from unfold.calibration.mask_statistics import estimate_edge_blur, estimate_open_level
from unfold.calibration.rig import Rig
from unfold.numerics.deconvolution import deblur_images, get_deblur_noise_gain, sharpen_mask
from unfold.numerics.filters import compute_local_mean
from unfold.numerics.tensors import to_tensor
from unfold.physics.detector import Detector
from unfold.physics.operator import CUPOperator, View
from unfold.physics.shot import Shot

_SIGNAL_WINDOW = 5  # pixels, over which the mean of the read noise is a fifth of it
_MAX_DARK_LEVEL = 1.5  # times the read noise; a pixel with a higher local mean stays as it is
_MIN_ATTENUATED_DEPTH = 16  # rows of the sweep; the ends of a shorter one are not much noisier than the rest
_MIN_COLUMN_FRACTION, _RINGING_WIDTH = 0.2, 4  # of the most that a column within so many pixels transmits
# Pixels. A sweep that turns or scales the image also bends it. Spots and fringes gain from a wider prior, and sharp
# edges lose; the mean of validation shots hardly changes from 0.12 to this value.
_DISTORTION = 0.22
_MIN_AMPLIFIER_SIGMA = 0.7  # pixels; detail of a scene can imitate less, and less does little harm


class ViewData(NamedTuple):
    """The calibrated image of one camera.

    Attributes:
        view: Its mask on the solver grid (h, w), its shear and its blur.
        image: (L, w), in the first streak camera's counts, without dark and background.
        valid: (L, w) bool, False at defective and saturated pixels, and off the sensor.
        detector: The variance of the noise before the amplifier blurs it, which is what smooth signals feel.
        noise_correlation: σ in pixels of the Gaussian that blurs the photon noise.
    """

    view: View
    image: np.ndarray
    valid: np.ndarray
    detector: Detector = Detector()
    noise_correlation: float = 0.0

    @property
    def amplifier_variance(self) -> float:
        """In pixels², of the blur that both the image and its mask contain. A mask with `blur` is sharp."""
        if self.view.blur or not self.detector.gain or self.noise_correlation < _MIN_AMPLIFIER_SIGMA:
            return 0.0
        sigma = min(self.noise_correlation, estimate_edge_blur(self.view.mask.numpy()))
        return sigma**2 if sigma >= _MIN_AMPLIFIER_SIGMA else 0.0

    def deblur(self) -> "ViewData":
        """Return the view without the amplifier's blur, whose noise is then nearly white.

        The operator blurs the mask alone, but the amplifier blurs the product of mask and scene.
        """
        variance = self.amplifier_variance
        if not variance:
            return self
        mask = sharpen_mask(self.view.mask, variance)
        view = self.view._replace(mask=mask.clamp_min(0))
        # Beside the field's edge the filter rings below 0, in the image too, which no transmission can explain.
        column_sums = mask.sum(0, keepdim=True)
        is_ringing = column_sums < _MIN_COLUMN_FRACTION * F.max_pool1d(
            column_sums, 2 * _RINGING_WIDTH + 1, 1, _RINGING_WIDTH
        )
        detector = self.detector._replace(read_noise=self.detector.read_noise * get_deblur_noise_gain(variance) ** 0.5)
        return ViewData(
            view, deblur_images(to_tensor(self.image), variance).numpy(), self.valid * ~is_ringing.numpy(), detector
        )

    def attenuate_end_noise(self) -> "ViewData":
        """Return the view with less read noise where the ends of the sweep hold nothing else.

        Few voxels share a pixel there, so a solver would amplify that noise into bright spots. It is scaled in
        proportion to their number, as a faint signal would be.
        """
        read_noise, row_count, height = float(self.detector.read_noise), len(self.image), self.view.mask.shape[-2]
        depth = min(height, row_count - height + 1)
        if not read_noise or depth < _MIN_ATTENUATED_DEPTH:
            return self
        distances = np.minimum(np.arange(1, row_count + 1), np.arange(row_count, 0, -1))
        coverage = (distances / depth).clip(max=1).astype(np.float32)[:, None]
        level = compute_local_mean(to_tensor(self.image)[None], _SIGNAL_WINDOW)[0].numpy()
        darkness = (1 - (level / (_MAX_DARK_LEVEL * read_noise)) ** 2).clip(0) ** 2
        return self._replace(image=self.image * (1 - (1 - coverage) * darkness))


@dataclass(frozen=True)
class Measurement:
    """A calibrated shot. Its *solver grid* is the coded field as an ideal rig would show it, with the sweep down.

    Attributes:
        rig: The rig, with every estimate filled in.
        views: The cameras' images, the first streak camera first.
        frames: The number of frames.
        transform: The map between the static image's field and the solver grid; None if they are the same.
        first_frame: The time of frame 0, in frames from the rig's time zero.
        row_times: (L,), the time of each row of the first image in seconds, if its file has a time axis.
        support: (h, w) bool, where an unsheared camera saw signal; None without one.
        full_sweep: Of a whole-sensor shot, the first view with every frame that can hold signal.
        metadata: What calibration found, for the result: warnings, defects, background and the field's origin.
    """

    rig: Rig
    views: list[ViewData]
    frames: int
    transform: FieldTransform | None = None
    first_frame: float = 0.0
    row_times: np.ndarray | None = None
    support: np.ndarray | None = None
    full_sweep: "Measurement | None" = None
    metadata: dict[str, Any] = field(default_factory=dict)

    @property
    def shape(self) -> tuple[int, int, int]:
        """(T, h, w), the shape of the video on the solver grid."""
        height, width = self.views[0].view.mask.shape
        return self.frames, height, width

    @property
    def video_shape(self) -> tuple[int, int, int]:
        """(T, H, W), the shape of the video in the static image's pixels."""
        height, width = self._get_transform().field_shape
        return (self.frames, width, height) if self.rig.quarter_turns % 2 else (self.frames, height, width)

    @cached_property
    def transmission(self) -> float:
        """The transmission of the open elements."""
        return estimate_open_level(self.views[0].view.mask.numpy())

    def to_solver_grid(self, images: Tensor) -> Tensor:
        """Resample onto the solver grid, differentiably.

        Args:
            images: (..., H, W), in the static image's pixels and orientation.
        """
        turns = self.rig.quarter_turns
        return self._get_transform().to_grid(images.rot90(turns, (-2, -1)) if turns else images)

    def to_static_grid(self, images: Tensor) -> Tensor:
        """Resample to the static image's pixels and orientation, differentiably.

        Args:
            images: (..., h, w), on the solver grid.
        """
        turns, images = self.rig.quarter_turns, self._get_transform().to_field(images)
        return images.rot90(-turns, (-2, -1)) if turns else images

    def get_static_coordinates(self) -> tuple[Tensor, Tensor]:
        """Return the rows and the columns, both (h, w), at which the solver grid lies in the static image's field."""
        transform = self._get_transform()
        rows, columns = transform.get_field_coordinates().unbind(-1)
        height, width = transform.field_shape
        for _ in range(self.rig.quarter_turns):
            rows, columns, height, width = columns, height - 1 - rows, width, height
        return rows, columns

    def operator(self, device: torch.device, gain: float = 1.0) -> CUPOperator:
        """Return H on the solver grid.

        Args:
            device: The device of its tensors.
            gain: A factor for the masks of the swept views.
        """
        views = [data.view for data in self.views]
        valid = np.concatenate([data.valid for data in self.views])
        return CUPOperator(
            [view._replace(mask=(view.mask * (gain if view.shear else 1)).to(device)) for view in views],
            self.frames,
            valid=None if valid.all() else to_tensor(valid).to(device),
            support=None if self.support is None else to_tensor(self.support).to(device),
        )

    def shot(self, device: torch.device) -> Shot:
        """Return the normalized shot, without the amplifier's blur.

        Models expect open elements of 1, so its video is `transmission` times as bright.

        Args:
            device: The device of its tensors.
        """

        def stack_views(values: list) -> Tensor:
            # The unsheared camera has no mask to scale, so its counts follow the video instead.
            rows = [
                np.ones((len(data.image), 1), np.float32) * value * (1 if data.view.shear else self.transmission)
                for data, value in zip(self.views, values, strict=True)
            ]
            return to_tensor(np.concatenate(rows))[None].to(device)

        sharp = replace(self, views=[data.attenuate_end_noise().deblur() for data in self.views])
        gains, read_noises = zip(*(data.detector for data in sharp.views), strict=True)
        detector = Detector(stack_views(list(gains)), stack_views(list(read_noises)))
        images = stack_views([data.image for data in sharp.views])
        shot = Shot.of(sharp.operator(device, 1 / self.transmission), images, detector)
        transform = self._get_transform()
        return shot._replace(skew=transform.skew, distortion=0.0 if transform.is_identity else _DISTORTION)

    def times(self) -> np.ndarray | None:
        """Return the time of each frame in seconds, or None without a time axis or a frame interval.

        On a file's time axis, it is when the middle of the field passes each row.
        """
        if self.row_times is not None:
            rows = np.arange(self.frames) * self.rig.shear + (self.shape[1] - 1) / 2
            return np.interp(rows, np.arange(len(self.row_times)), self.row_times)
        if self.rig.frame_interval is None:
            return None
        return (self.first_frame + np.arange(self.frames)) * self.rig.frame_interval

    def with_images(self, images: list[np.ndarray]) -> "Measurement":
        """Return the same rig with other images.

        Args:
            images: One for each view, with the shape of its `image`.
        """
        views = [data._replace(image=image) for data, image in zip(self.views, images, strict=True)]
        return replace(self, views=views, full_sweep=None)

    def _get_transform(self) -> FieldTransform:
        return self.transform or FieldTransform(np.eye(2), self.shape[1:])
