"""Types of event that no shipped model trains on. They measure how well a model carries over to the unknown."""

import math

import torch
from torch import Tensor

from unfold.data.canvas import Canvas, exp_decay, gaussian, sigmoid
from unfold.data.motifs import sample_beam


def generate_discharge(canvas: Canvas) -> Tensor:
    """A spark that branches as it grows, and glows on behind its tips."""
    tips = [(canvas.uniform(-0.2, 0.2) * canvas.width, -0.45 * canvas.height, math.pi / 2, 0.05)]
    points: list[tuple[float, float, float]] = []
    stride = canvas.height / 40
    while tips and len(points) < 240:
        x, y, heading, time = tips.pop(0)
        points.append((x, y, time))
        for _ in range((1 + canvas.sample_bernoulli(0.07)) * (time < 0.8)):
            new_heading = heading + canvas.uniform(-0.45, 0.45)
            tips.append(
                (x + stride * math.cos(new_heading), y + stride * math.sin(new_heading), new_heading, time + 0.018)
            )
    xs, ys, times = torch.tensor(points).T
    width, age = max(1.5, stride * canvas.uniform(0.6, 1.2)), canvas.t - times
    emission = sigmoid(age / canvas.sample_duration(0.01, 0.02)) * exp_decay(age / canvas.sample_duration(0.1, 0.5))
    video = (emission * gaussian((canvas.y - ys) / width)) @ gaussian((canvas.x.T - xs) / width).T
    return 1 - exp_decay(video / 2)


def generate_rotor(canvas: Canvas) -> Tensor:
    """Blades or spiral arms that turn around a hub."""
    x, y = canvas.x - canvas.uniform(-0.15, 0.15) * canvas.width, canvas.y - canvas.uniform(-0.15, 0.15) * canvas.height
    radius = torch.hypot(x, y) / max(canvas.height, canvas.width)
    angle = torch.atan2(y, x) + canvas.uniform(-6, 6) * radius - canvas.sample_sign() * canvas.uniform(1, 5) * canvas.t
    blades = sigmoid(canvas.sample_log_uniform(2, 8) * ((canvas.sample_integer(2, 5) * angle).cos() - 0.2))
    return blades * sigmoid((radius - 0.05) * 60) * sigmoid((canvas.uniform(0.3, 0.5) - radius) * 40)


def generate_cavitation(canvas: Canvas) -> Tensor:
    """Backlit bubbles that swell, collapse and rebound, each with the bright core of a lens."""
    video = (0.4 + 0.6 * sample_beam(canvas)).expand(canvas.shape)
    for _ in range(canvas.sample_integer(1, 3)):
        cycle = ((canvas.t - canvas.uniform(0, 0.3)) / canvas.uniform(0.4, 0.8)).clamp_min(0)
        radius = canvas.sample_length(0.08, 0.2) * (math.pi * cycle).sin().abs() ** 0.6 * 0.55 ** cycle.floor()
        distance = canvas.sample_radius()
        video = video * (1 - 0.9 * sigmoid(radius - distance - 1) * (1 - gaussian(distance / (0.25 * radius + 0.5))))
    return video
