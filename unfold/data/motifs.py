"""The parts that events are made of: patterns in space, profiles in time, and paths."""

import math

import torch
from torch import Tensor

from unfold.data.canvas import Canvas, exp_decay, gaussian, sigmoid
from unfold.data.footage import crop_clip


def sample_shape(canvas: Canvas, along: Tensor, across: Tensor, radius: Tensor | float) -> Tensor:
    """An ellipse, a box, a ring or a bar around the origin, with a sharp or a soft edge."""
    aspect = canvas.sample_log_uniform(1, 3) if canvas.sample_bernoulli(0.5) else 1
    match canvas.sample_integer(0, 4):
        case 0 | 1:
            depth = radius - torch.hypot(along, across * aspect)
        case 2:
            depth = torch.minimum(radius - along.abs(), radius / aspect - across.abs())
        case 3:
            depth = radius * canvas.uniform(0.1, 0.35) - (torch.hypot(along, across) - radius).abs()
        case _:
            depth = torch.minimum(2 * radius - along.abs(), radius / 5 - across.abs())
    return sigmoid(depth / canvas.sample_log_uniform(0.3, 2))


def sample_regions(canvas: Canvas) -> Tensor:
    """Objects of different brightness on black."""
    image = torch.zeros(canvas.height, canvas.width)
    for _ in range(canvas.sample_integer(1, 7)):
        image.lerp_(
            torch.tensor(canvas.uniform(0.2, 1)),
            sample_shape(canvas, *canvas.sample_local_coordinates(), canvas.sample_length(0.04, 0.3)),
        )
    return image


def sample_beam(canvas: Canvas) -> Tensor:
    """A Gaussian or flat-topped spot of light."""
    return exp_decay((canvas.sample_radius() / canvas.sample_length(0.15, 0.7)) ** canvas.choice((2, 2, 4, 10)))


def sample_pattern(canvas: Canvas) -> Tensor:
    """What the light falls on, (H, W) in 0..1."""
    match canvas.sample_integer(0, 9):
        case 0 | 1:
            return sample_beam(canvas)
        case 2:
            return torch.ones(canvas.height, canvas.width)
        case 3 | 4:
            image = sample_regions(canvas)
        case 5:
            image = sigmoid(
                (canvas.sample_field(0.04, 0.25) - canvas.uniform(-0.5, 0.7)) * canvas.sample_log_uniform(3, 40)
            )
        case 6:
            image = sigmoid(canvas.sample_field(0.02, 0.4) * canvas.uniform(0.5, 2))
        case 7:
            bars = (canvas.sample_local_coordinates()[0] * math.tau / canvas.sample_length(0.06, 0.4)).sin()
            image = sigmoid(bars * canvas.sample_log_uniform(2, 15))
        case _:
            image = crop_clip(canvas, 1, canvas.height, canvas.width)[0]
    floor = canvas.uniform(0, 0.6) if canvas.sample_bernoulli(0.35) else 0
    image = floor + (1 - floor) * image
    return image * sample_beam(canvas) if canvas.sample_bernoulli(0.3) else image


def sample_time_profile(canvas: Canvas, time: Tensor, width: Tensor | float) -> Tensor:
    """What happens around time 0: a pulse, a switch, a flash with an afterglow, a gate, an echo or a ringing."""
    phase = time / width
    match canvas.sample_integer(0, 7):
        case 0 | 1:
            return gaussian(phase)
        case 2:
            return sigmoid(2 * canvas.sample_sign() * phase)
        case 3 | 4:
            return sigmoid(3 * phase) * exp_decay(time / canvas.sample_duration(0.04, 0.8))
        case 5:
            return sigmoid(3 * phase) * sigmoid(3 * (canvas.sample_duration(0.1, 0.6) - time) / width)
        case 6:
            return gaussian(phase) + canvas.uniform(0.2, 1) * gaussian((time - canvas.uniform(0.1, 0.5)) / width)
        case _:
            ringing = (
                1
                + canvas.uniform(0.3, 1)
                * (time * math.tau / max(canvas.sample_duration(0.08, 0.5), 5 / canvas.frames)).cos()
            )
            return sigmoid(3 * phase) * exp_decay(time / canvas.sample_duration(0.15, 1)) * ringing / 2


def sample_intensity_curve(canvas: Canvas) -> Tensor:
    """The intensity over the video, (T, 1, 1)."""
    match canvas.sample_integer(0, 3):
        case 0:
            return torch.ones_like(canvas.t)
        case 1:
            return sigmoid(canvas.uniform(0.5, 2.5) * canvas.sample_smooth_curve(canvas.sample_log_uniform(1, 10)))[
                ..., None
            ]
        case 2:
            return gaussian((canvas.t - canvas.uniform(0.2, 0.8)) / canvas.sample_duration(0.15, 0.6))
        case _:
            intensity = sample_time_profile(
                canvas, canvas.t - canvas.uniform(0.1, 0.6), canvas.sample_duration(0.02, 0.25)
            )
            return intensity + (canvas.uniform(0, 0.5) if canvas.sample_bernoulli(0.3) else 0)


def sample_trajectory(canvas: Canvas) -> tuple[Tensor, Tensor]:
    """Return x and y, (T, 1, 1), of a moving point: straight, bouncing, falling, circling or random."""
    time = canvas.t - canvas.uniform(0.2, 0.8)
    along = time * canvas.sample_length(0.15, 1.5)
    match canvas.sample_integer(0, 5):
        case 0 | 1:
            across = torch.zeros_like(time)
        case 2:
            across = (time - canvas.uniform(-0.2, 0.2)).abs() * canvas.sample_length(0.2, 1.2)
        case 3:
            across = time.square() * canvas.sample_length(0.3, 2)
        case 4:
            angle, radius = time * canvas.uniform(2, 10), canvas.sample_length(0.05, 0.3)
            along, across = radius * angle.sin(), radius * (1 - angle.cos())
        case _:
            across = canvas.sample_smooth_curve(canvas.sample_log_uniform(1, 6))[..., None] * canvas.sample_length(
                0.02, 0.15
            )
    (x, y), (start_x, start_y) = canvas.rotate_randomly(along, across), canvas.sample_point()
    return start_x + x, start_y + y


def sample_travel_distance(canvas: Canvas) -> Tensor:
    """The distance that a wave has to cover to each pixel, in units of the event's size."""
    match canvas.sample_integer(0, 4):
        case 0 | 1:
            distance = canvas.sample_local_coordinates()[0]
        case 2 | 3:
            distance = canvas.sample_radius()
        case _:
            along, across = canvas.sample_local_coordinates()
            distance = along + canvas.uniform(0.3, 2.5) * across.abs()  # a Mach cone
    if canvas.sample_bernoulli(0.3):
        distance = distance + canvas.sample_field(0.08, 0.5) * canvas.sample_length(0.005, 0.08)
    return distance / canvas.size
