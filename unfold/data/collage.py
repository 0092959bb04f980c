"""Still images with what compressed clips lack: sharp edges, thin lines, weaves and strong contrast."""

import math

import torch
from torch import Tensor

from unfold.data.canvas import Canvas, sigmoid
from unfold.data.footage import crop_clip
from unfold.numerics.filters import gaussian_blur


def generate_downscaled_image(canvas: Canvas) -> Tensor:
    """A reduced image from a clip, with its contrast stretched."""
    image = crop_clip(canvas, 1, canvas.height, canvas.width, zoom=(1.2, 3.2))
    return (image - canvas.uniform() * image.min()).expand(canvas.shape)


def generate_collage(canvas: Canvas) -> Tensor:
    """Cut-outs of images, weaves and plain shades that cover each other, the smaller above the larger."""
    image, edge = _sample_fill(canvas), canvas.sample_log_uniform(0.15, 0.45)
    for rank in range(round(canvas.sample_log_uniform(2, 14))):
        depth = _sample_signed_distance(canvas, canvas.sample_length(0.1, 0.4) / (1 + rank) ** 0.6)
        image = image.lerp(_sample_fill(canvas), sigmoid(depth / edge))
    if canvas.sample_bernoulli(0.5):  # a lens blurs, and a camera sharpens
        image = image.lerp(gaussian_blur(image, canvas.uniform(0.5, 1.2)), canvas.uniform(-0.6, 1))
    noise = canvas.sample_log_uniform(0.001, 0.015) * canvas.sample_normal(canvas.height, canvas.width)
    return (image + noise).clamp(0, 1).expand(canvas.shape)


def _sample_signed_distance(canvas: Canvas, radius: float) -> Tensor:
    """How far each pixel lies inside an ellipse, a bar or a blot, or inside a line drawn around one."""
    (along, across), aspect = canvas.sample_local_coordinates(), canvas.sample_log_uniform(1, 6)
    match canvas.choice(("ellipse", "bar", "bar", "blot")):
        case "ellipse":
            depth = (radius - torch.hypot(along, across * aspect)) / aspect**0.5
        case "bar":
            depth = torch.minimum(radius * aspect - along.abs(), radius / aspect - across.abs())
        case _:
            correlation_length = max(2, radius * canvas.sample_log_uniform(0.15, 1))
            depth = correlation_length * (
                canvas.sample_smooth_fields(canvas.height, canvas.width, correlation_length)[0]
                - canvas.uniform(0.3, 1.2)
            )
            depth = torch.minimum(depth, 2.5 * radius - torch.hypot(along, across))
    return canvas.sample_log_uniform(0.4, 2) - depth.abs() if canvas.sample_bernoulli(0.25) else depth


def _sample_fill(canvas: Canvas) -> Tensor:
    if canvas.sample_bernoulli(0.35):
        return generate_downscaled_image(canvas)[0]
    shade = canvas.uniform() + canvas.sample_log_uniform(0.005, 0.15) * canvas.sample_field(0.1, 1)
    return (
        shade + canvas.sample_log_uniform(0.03, 0.35) * _sample_weave(canvas)
        if canvas.sample_bernoulli(0.45)
        else shade
    )


def _sample_weave(canvas: Canvas) -> Tensor:
    """Stripes or checks that bend and fade like those on cloth, or streaks like hair and wood."""
    bend = canvas.sample_log_uniform(0.1, 6)
    along, across = (axis + bend * canvas.sample_field(0.15, 0.6) for axis in canvas.sample_local_coordinates())
    period = canvas.sample_log_uniform(2.6, 14)
    if canvas.sample_bernoulli(0.3):
        waves = (torch.sin(along * canvas.uniform(0.3, math.tau / 2.6) + canvas.uniform(0, 7)) for _ in range(6))
        return torch.stack(list(waves)).sum(0) * (0.4 + 0.2 * canvas.sample_field(0.05, 0.3))
    wave = torch.sin(math.tau * along / period)
    if canvas.sample_bernoulli(0.3):
        wave = torch.maximum(wave, torch.sin(math.tau * across / (period * canvas.sample_log_uniform(1, 2.5))))
    sharpness = canvas.sample_log_uniform(0.5, period / 3)
    return (
        (sharpness * (wave - canvas.uniform(-0.6, 0.6))).tanh()
        / math.tanh(sharpness)
        * (1 + 0.25 * canvas.sample_field())
    )
