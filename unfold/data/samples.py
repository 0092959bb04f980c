"""Scenes with a large steady part: backlit events, and samples at rest whose regions differ in their time course."""

import torch
from torch import Tensor

from unfold.data import events
from unfold.data.canvas import Canvas, exp_decay, gaussian, sigmoid
from unfold.data.collage import generate_collage
from unfold.data.footage import crop_clip, generate_layers
from unfold.data.motifs import sample_beam, sample_intensity_curve, sample_pattern, sample_regions, sample_time_profile


def generate_backlit(canvas: Canvas) -> Tensor:
    """A steady, often textured background that an event darkens or brightens in places."""
    background = canvas.choice((sample_pattern, sample_beam, _sample_texture))(canvas)
    background = torch.ones(()).lerp(background, canvas.choice((1, 1, canvas.uniform())))
    signal = canvas.choice(
        (
            events.generate_front,
            events.generate_pulse,
            events.generate_particles,
            events.generate_shapes,
            events.generate_plasma,
            generate_shell,
        )
    )(canvas)
    signal = signal / signal.max().clamp_min(1e-6)
    if canvas.sample_bernoulli(0.4):  # the rest of the field stays unchanged
        signal = signal * exp_decay(
            (canvas.sample_radius() / canvas.sample_length(0.08, 0.3)) ** canvas.choice((4, 10, 40))
        )
    if canvas.sample_bernoulli(0.55):
        return background * (1 - canvas.uniform(0.3, 1) * signal)
    return background * canvas.sample_log_uniform(0.1, 2) + signal


def generate_shell(canvas: Canvas) -> Tensor:
    """A thin wavefront that expands from a point, at constant speed or by a power law, with a wake or a core."""
    age = canvas.t - canvas.uniform(-0.2, 0.25)
    front_radius = canvas.sample_length(0.2, 0.9) * age.clamp_min(0) ** canvas.choice((1, canvas.uniform(0.35, 1)))
    radius, width = canvas.sample_radius(), canvas.sample_log_uniform(0.8, 6)
    behind = front_radius - radius
    video = gaussian(behind / width)
    if canvas.sample_bernoulli(0.5):
        wake = sigmoid(2 * behind / width) * exp_decay(behind / canvas.sample_length(0.03, 1))
        video = video + canvas.uniform(-0.5, 1) * wake
    if canvas.sample_bernoulli(0.3):
        video = video + 2 * gaussian(radius / canvas.sample_length(0.02, 0.1)) * exp_decay(
            age / canvas.sample_duration(0.1, 0.6)
        )
    return (
        video.clamp_min(0) * sigmoid(age / canvas.sample_duration(0.002, 0.02)) * exp_decay(age * canvas.uniform(-1, 2))
    )


def generate_specimen(canvas: Canvas) -> Tensor:
    """A sample at rest. Its regions have sharp borders, are textured or plain, and each has its own time course."""
    texture = _sample_texture(canvas) if canvas.sample_bernoulli(0.5) else torch.ones(())
    onset, rise = canvas.uniform(-0.1, 0.3), canvas.choice((1e-4, canvas.sample_duration(0.005, 0.04)))
    decays = canvas.sample_bernoulli(0.6)
    video = torch.zeros(canvas.shape)
    for index in range(canvas.sample_integer(1, 5)):
        if decays:
            time_curve = sigmoid((canvas.t - onset) / rise) * exp_decay(
                (canvas.t - onset) / canvas.sample_duration(0.06, 1)
            )
        elif canvas.sample_bernoulli(0.5):
            time_curve = sample_intensity_curve(canvas)
        else:
            time_curve = sample_time_profile(
                canvas, canvas.t - canvas.uniform(0, 0.8), canvas.sample_duration(0.03, 0.3)
            )
        fills_field = index == 0 and canvas.sample_bernoulli(0.25)
        region = torch.ones(()) if fills_field else _sample_region(canvas)
        video = video.lerp(canvas.uniform(0.3, 1) * time_curve, region)
    return video * texture


def generate_static_pattern(canvas: Canvas) -> Tensor:
    """A scene that never changes."""
    return canvas.choice((sample_pattern, _sample_texture))(canvas).expand(canvas.shape)


def generate_excerpt(canvas: Canvas) -> Tensor:
    """A part of a longer event, as a shot of few frames records it."""
    duration = canvas.sample_log_uniform(0.15, 0.8)
    full_range, canvas.t = canvas.t, canvas.uniform(0, 1 - duration) + duration * canvas.t
    video = canvas.choice(
        (
            events.generate_event,
            events.generate_event,
            events.generate_pulse,
            generate_backlit,
            generate_shell,
            generate_specimen,
        )
    )(canvas)
    canvas.t = full_range
    return video


def generate_cutouts(canvas: Canvas) -> Tensor:
    """`layers` cut from a collage, which has the sharp edges that compressed clips lack."""
    side = 3 * max(canvas.height, canvas.width) // 2
    image = generate_collage(Canvas((1, side, side), canvas.clips, canvas.sample_integer(0, 2**62)))
    return generate_layers(Canvas(canvas.shape, [(255 * image).byte()], canvas.sample_integer(0, 2**62)))


def _sample_texture(canvas: Canvas) -> Tensor:
    return crop_clip(canvas, 1, canvas.height, canvas.width, zoom=(0.7, 3))[0] ** canvas.choice((1, 1, 2))


def _sample_region(canvas: Canvas) -> Tensor:
    """(H, W) in 0..1: an ellipse, several objects or irregular patches."""
    match canvas.sample_integer(0, 3):
        case 0 | 1:
            distance = canvas.sample_length(0.04, 0.25) - canvas.sample_radius()
        case 2:
            distance = 10 * (sample_regions(canvas) - 0.1)
        case _:
            distance = 10 * (canvas.sample_field(0.08, 0.4) - canvas.uniform(0, 1))
    return sigmoid(distance / canvas.choice((1e-3, canvas.sample_log_uniform(0.2, 1.2))))
