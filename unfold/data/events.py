"""The types of ultrafast event that models train on. Each returns a video (T, H, W) of any intensity."""

import math

import torch
from torch import Tensor

from unfold.data.canvas import Canvas, exp_decay, gaussian, sigmoid
from unfold.data.footage import apply_drift, generate_footage, generate_layers
from unfold.data.motifs import (
    sample_beam,
    sample_intensity_curve,
    sample_pattern,
    sample_regions,
    sample_shape,
    sample_time_profile,
    sample_trajectory,
    sample_travel_distance,
)


def generate_front(canvas: Canvas) -> Tensor:
    """A wave passes, bright on black or as a change in an illuminated scene. It may decelerate like a blast wave."""
    distance = sample_travel_distance(canvas)
    distance = distance - distance.min()
    max_distance = float(distance.max()) + 1e-6
    arrival = (distance / max_distance) ** (canvas.uniform(0.7, 2.5) if canvas.sample_bernoulli(0.4) else 1)
    span = canvas.sample_log_uniform(0.25, 1.6)
    arrival = canvas.uniform(0.4, 0.6) + canvas.choice((1, 1, 1, -1)) * span * (arrival - canvas.uniform(0.3, 0.6))
    wave = sample_time_profile(
        canvas, canvas.t - arrival, max(canvas.sample_duration(0.01, 0.12), span / max_distance / canvas.size)
    )
    if canvas.sample_bernoulli(0.35):
        return sample_pattern(canvas) * (1 + canvas.choice((-0.9, -0.9, 2)) * canvas.uniform(0.4, 1) * wave).clamp_min(
            0
        )
    return sample_pattern(canvas) * wave * (sample_intensity_curve(canvas) if canvas.sample_bernoulli(0.3) else 1)


def generate_pulse(canvas: Canvas) -> Tensor:
    """Packets of light in flight, which may spread out, leave a trail, or light up a medium."""
    video = torch.zeros(canvas.shape)
    for _ in range(canvas.choice((1, 1, 2, 3))):
        x, y = sample_trajectory(canvas)
        along, across = canvas.rotate_randomly(canvas.x - x, canvas.y - y)
        width = canvas.sample_length(0.015, 0.12) * (1 + canvas.t * canvas.choice((0, 0, 1.5)))
        packet = exp_decay((along.square() + (across * canvas.sample_log_uniform(0.4, 2.5)).square()) / (2 * width**2))
        video += (
            canvas.uniform(0.3, 1) * packet * (sample_intensity_curve(canvas) if canvas.sample_bernoulli(0.5) else 1)
        )
    if canvas.sample_bernoulli(0.3):
        lag = canvas.t[:, 0] - canvas.t[:, 0].T
        trail = (lag >= 0) * exp_decay(lag / canvas.sample_duration(0.03, 0.4))
        video += canvas.sample_log_uniform(1, 10) * (trail / trail.sum(1).max() @ video.flatten(1)).view(canvas.shape)
    return video * (0.2 + sample_pattern(canvas)) if canvas.sample_bernoulli(0.3) else video


def generate_scattering(canvas: Canvas) -> Tensor:
    """Light or heat diffuses from where it struck, sometimes as speckle."""
    video = torch.zeros(canvas.shape)
    for _ in range(canvas.sample_integer(1, 3)):
        age, start = canvas.t - canvas.uniform(0, 0.6), canvas.sample_length(0.02, 0.1) ** 2
        variance = start + canvas.sample_length(0.1, 0.6) ** 2 * age.clamp_min(0)
        emission = sigmoid(age / canvas.sample_duration(0.005, 0.04)) * (start / variance) ** canvas.uniform(0.1, 0.8)
        video += canvas.uniform(0.3, 1) * emission * exp_decay(canvas.sample_radius() ** 2 / (2 * variance))
    if canvas.sample_bernoulli(0.4):
        return video * sigmoid(1.5 * canvas.sample_changing_field(0.02, 0.08, canvas.sample_log_uniform(0.2, 4)))
    return video * sample_pattern(canvas) if canvas.sample_bernoulli(0.5) else video


def generate_decay(canvas: Canvas) -> Tensor:
    """Luminescence, with lifetimes that differ from pixel to pixel or from object to object."""
    video = torch.zeros(canvas.shape)
    age = (
        canvas.t
        - canvas.uniform(0, 0.35)
        - (sample_travel_distance(canvas) * canvas.uniform(0, 0.5) if canvas.sample_bernoulli(0.3) else 0)
    )
    if canvas.sample_bernoulli(0.15):  # a train of excitations
        age = (age + 0.1) % canvas.uniform(0.3, 0.6) - 0.1
    rise = sigmoid(age / (canvas.sample_duration(0.01, 0.1) / 2))
    for _ in range(canvas.sample_integer(1, 3)):
        variation = canvas.choice(
            (
                canvas.sample_field(0.1, 0.6) / 2,
                2 * sample_regions(canvas) - 1,
                2 * sample_travel_distance(canvas).clamp(-1, 1),
            )
        )
        lifetime = canvas.sample_duration(0.05, 0.6) * (variation * canvas.uniform(-1, 1)).exp()
        emitters = sample_regions(canvas) if canvas.sample_bernoulli(0.4) else sample_pattern(canvas)
        video += canvas.uniform(0.3, 1) * emitters * exp_decay(age / lifetime)
    return video * rise


def generate_oscillation(canvas: Canvas) -> Tensor:
    """Running, standing and chirped waves, and their interference."""
    waves = torch.zeros(canvas.shape)
    count = canvas.choice((1, 1, 1, 2, 3))
    for _ in range(count):
        wavelength = max(canvas.sample_length(0.08, 0.6), 8)
        position = math.tau * sample_travel_distance(canvas) * canvas.size / wavelength
        cycles = min(canvas.sample_log_uniform(0.5, 6), canvas.frames / 8)
        time = math.tau * (canvas.sample_sign() * cycles * canvas.t ** canvas.choice((1, 1, 1, 1.6)) + canvas.uniform())
        waves += position.cos() * time.cos() if canvas.sample_bernoulli(0.25) else (position - time).cos()
    contrast = min(1, canvas.uniform(0.4, 1.3)) * (
        sample_intensity_curve(canvas).clamp(max=1) if canvas.sample_bernoulli(0.2) else 1
    )
    envelope = sample_beam(canvas) if canvas.sample_bernoulli(0.65) else sample_pattern(canvas)
    return (
        (1 + contrast * waves / count)
        * envelope
        * (sample_intensity_curve(canvas) if canvas.sample_bernoulli(0.4) else 1)
    )


def generate_particles(canvas: Canvas) -> Tensor:
    """Many small bodies that fly, scatter from a point, jitter or blink; bright, or as shadows."""
    count = round(canvas.sample_log_uniform(2, 40))
    start = (
        (canvas.sample_uniform_tensor(2, count) - 0.5)
        * torch.tensor([[canvas.width], [canvas.height]])
        * canvas.choice((0.1, 1.2, 1.2))
    )
    velocity = canvas.sample_normal(2, count) * canvas.sample_length(0.02, 0.5) + canvas.sample_normal(
        2, 1
    ) * canvas.sample_length(0.01, 0.3)
    jitter = canvas.sample_smooth_curve(canvas.sample_log_uniform(1, 8), 2 * count).unflatten(
        1, (2, -1)
    ) * canvas.sample_length(0.002, 0.04)
    x, y = (start + velocity * (canvas.t - canvas.uniform(0, 0.5)) + jitter).unbind(1)
    width = 0.7 + canvas.sample_length(0.006, 0.04) * (0.5 + canvas.sample_uniform_tensor(count))
    intensity = 0.3 + 0.7 * canvas.sample_uniform_tensor(count)
    if canvas.sample_bernoulli(0.5):
        intensity = (
            intensity
            * sigmoid(
                canvas.sample_log_uniform(1, 8) * canvas.sample_smooth_curve(canvas.sample_log_uniform(1, 8), count)
            )[:, None]
        )
    video = (intensity * gaussian((canvas.y - y[:, None]) / width)) @ gaussian((canvas.x.T - x[:, None]) / width).mT
    return sample_beam(canvas) * exp_decay(2 * video) if canvas.sample_bernoulli(0.2) else video


def generate_shapes(canvas: Canvas) -> Tensor:
    """Solid objects that move and grow under changing light."""
    video = (sample_pattern(canvas) * canvas.choice((0, 0, 0.3, 1))).expand(canvas.shape)
    for _ in range(canvas.sample_integer(1, 3)):
        x, y = sample_trajectory(canvas)
        radius = (
            canvas.sample_length(0.04, 0.25)
            * (canvas.choice((0, 0, 1.5)) * canvas.sample_sign() * (canvas.t - 0.5)).exp()
        )
        cover = sample_shape(canvas, *canvas.rotate_randomly(canvas.x - x, canvas.y - y), radius)
        video = video.lerp(canvas.uniform() * sample_intensity_curve(canvas), cover)
    return video * sample_intensity_curve(canvas)


def generate_flashes(canvas: Canvas) -> Tensor:
    """Patterns at rest, each with its own course in time."""
    count = canvas.sample_integer(1, 4)
    time_curves = torch.cat([sample_intensity_curve(canvas) ** canvas.choice((1, 2)) for _ in range(count)], 1)[..., 0]
    return (time_curves @ torch.stack([sample_pattern(canvas) for _ in range(count)]).flatten(1)).view(canvas.shape)


def generate_plasma(canvas: Canvas) -> Tensor:
    """Clouds, cells and ridges that change their form."""
    field = canvas.sample_changing_field(0.05, 0.4, canvas.sample_log_uniform(0.5, 6))
    field = field + canvas.choice((0, 0, 3)) * canvas.sample_sign() * (canvas.t - 0.5) - canvas.uniform(0, 1)
    video = (
        gaussian(field * canvas.sample_log_uniform(1, 5))
        if canvas.sample_bernoulli(0.3)
        else sigmoid(field * canvas.sample_log_uniform(1, 15))
    )
    return (
        video
        * (sample_beam(canvas) if canvas.sample_bernoulli(0.6) else sample_pattern(canvas))
        * sample_intensity_curve(canvas)
    )


def generate_flow(canvas: Canvas) -> Tensor:
    """A pattern that glides, turns or expands as a whole."""
    return apply_drift(canvas, sample_pattern(canvas)[None], canvas.sample_length(0.05, 0.5) / canvas.frames)[
        0
    ].clamp_min(0) * sample_intensity_curve(canvas)


def generate_modulated_footage(canvas: Canvas) -> Tensor:
    """An ordinary scene under changing light."""
    video = canvas.choice((generate_footage, generate_layers))(canvas) * sample_intensity_curve(canvas)
    return video * sample_beam(canvas) if canvas.sample_bernoulli(0.4) else video


GENERATORS = {
    "front": generate_front,
    "pulse": generate_pulse,
    "scattering": generate_scattering,
    "decay": generate_decay,
    "oscillation": generate_oscillation,
    "particles": generate_particles,
    "shapes": generate_shapes,
    "flashes": generate_flashes,
    "plasma": generate_plasma,
    "flow": generate_flow,
    "lit_footage": generate_modulated_footage,
}


def generate_event(canvas: Canvas) -> Tensor:
    """Any of the types, alone or with a second one, sometimes over a steady glow or between dark frames."""

    def generate_normalized() -> Tensor:
        video = canvas.choice(
            (*GENERATORS.values(), generate_front, generate_decay, generate_oscillation, generate_pulse)
        )(canvas)
        return video / video.max().clamp_min(1e-6)

    video = generate_normalized()
    if canvas.sample_bernoulli(0.2):
        video = (
            video + canvas.uniform(0.2, 1) * generate_normalized()
            if canvas.sample_bernoulli(0.7)
            else video * (0.2 + generate_normalized())
        )
    if canvas.sample_bernoulli(0.15):
        video = video + canvas.sample_log_uniform(0.01, 0.4) * sample_pattern(canvas)
    if canvas.sample_bernoulli(0.15):  # on a whole sensor, the sweep outlasts the event
        video = video * (canvas.t >= canvas.uniform(-0.1, 0.35)) * (canvas.t <= canvas.uniform(0.65, 1.1))
    return video


def generate_transient_event(canvas: Canvas) -> Tensor:
    """An event that fills only part of the sweep, as on a whole sensor."""
    frames = max(1, round(canvas.frames * canvas.uniform(0.3, 0.8)))
    first, video = canvas.sample_integer(0, canvas.frames - frames), torch.zeros(canvas.shape)
    video[first : first + frames] = generate_event(
        Canvas((frames, *canvas.shape[1:]), canvas.clips, canvas.sample_integer(0, 2**62))
    )
    return video
