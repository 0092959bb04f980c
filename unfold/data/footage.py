"""Scenes like those of a high-speed camera, cut from clips."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor
from torchvision.transforms.v2.functional import InterpolationMode, adjust_gamma, resize

from unfold.data.canvas import Canvas, sigmoid


def crop_clip(canvas: Canvas, frames: int, height: int, width: int, zoom: tuple[float, float] = (0.55, 1.8)) -> Tensor:
    """Up to `frames` frames from a clip, reduced by `zoom`, mirrored and with another contrast, in 0..1."""
    clip = canvas.choice(canvas.clips)
    clip = clip.transpose(1, 2) if canvas.sample_bernoulli(0.3) else clip
    # Enlarging helps: ordinary clips have finer texture than high-speed footage.
    factor = min(canvas.sample_log_uniform(*zoom), clip.shape[1] / height, clip.shape[2] / width)
    extent = min(frames, len(clip)), max(1, int(height * factor)), max(1, int(width * factor))
    start, top, left = (
        canvas.sample_integer(0, length - crop_length) for length, crop_length in zip(clip.shape, extent, strict=True)
    )
    window = clip[start : start + frames, top : top + extent[1], left : left + extent[2]] / 255
    window = resize(window, [height, width], InterpolationMode.BICUBIC).clamp(0, 1)
    window = window.flip([axis for axis in range(3) if canvas.sample_bernoulli(0.5)])
    return adjust_gamma(window[:, None], canvas.sample_log_uniform(0.7, 1.5))[:, 0]


def apply_drift(canvas: Canvas, images: Tensor, speed: float) -> Tensor:
    """Windows that glide, turn and zoom together over images (N, H', W') at about `speed` pixels a frame."""
    time = (torch.arange(canvas.frames) - canvas.frames / 2).view(-1, 1, 1)
    side = max(canvas.height, canvas.width)
    velocity, strain = (
        speed * canvas.sample_normal(2, 1),
        speed / side * canvas.sample_log_uniform(0.1, 1) * canvas.sample_normal(2, 2),
    )
    pose = torch.cat([torch.eye(2) + time * strain, canvas.sample_normal(2, 1) + time * velocity], 2)  # in pixels
    window, source = (
        torch.tensor([canvas.width, canvas.height, 2]),
        torch.tensor([[images.shape[2]], [images.shape[1]]]),
    )
    grid = F.affine_grid(pose * window / source, [canvas.frames, 1, canvas.height, canvas.width], align_corners=False)
    mode = (
        "bicubic" if canvas.frames <= 16 else "bilinear"
    )  # sharpness that long sequences cannot resolve is not worth it
    moved = F.grid_sample(images[None], grid.flatten(0, 1)[None], mode, "reflection", align_corners=False)
    return moved.view(len(images), *canvas.shape)


def generate_layers(canvas: Canvas) -> Tensor:
    """A still or slow background, under cut-outs that move on their own."""
    height, width = math.ceil(1.5 * canvas.height), math.ceil(1.5 * canvas.width)
    time_scale = min(1, 12 / canvas.frames)  # a longer video shows the same motion in finer steps
    if canvas.sample_bernoulli(0.5):
        video = crop_clip(canvas, 1, canvas.height, canvas.width).expand(canvas.shape)
    else:
        video = apply_drift(
            canvas, crop_clip(canvas, 1, height, width), time_scale * canvas.sample_log_uniform(0.1, 2)
        )[0]
    for _ in range(canvas.choice((0, 1, 1, 2))):
        contour = canvas.sample_smooth_fields(height, width, canvas.sample_length(0.08, 0.35))
        texture, depth = apply_drift(
            canvas,
            torch.cat([crop_clip(canvas, 1, height, width), contour]),
            time_scale * canvas.sample_log_uniform(0.3, 4),
        )
        video = video.lerp(texture, sigmoid((depth - canvas.uniform(0, 0.8)) * canvas.sample_log_uniform(8, 60)))
    return video.clamp(0, 1)


def generate_footage(canvas: Canvas) -> Tensor:
    """A clip as it was recorded; for a long sequence, slowed down. A still image is set in motion."""
    requested_count = canvas.frames if canvas.frames <= 12 else canvas.sample_integer(3, 12)
    video = crop_clip(canvas, requested_count, canvas.height, canvas.width)
    if len(video) == canvas.frames:
        return video
    if len(video) == 1:
        return generate_layers(canvas)
    return F.interpolate(video.flatten(1).T[None], canvas.frames, mode="linear")[0].T.reshape(canvas.shape)


def generate_static_image(canvas: Canvas) -> Tensor:
    """One image, at rest."""
    return crop_clip(canvas, 1, canvas.height, canvas.width).expand(canvas.shape)
