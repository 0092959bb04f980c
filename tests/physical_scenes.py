"""Scenes with random, known physical parameters, for the simulator in `imperfect_rig`.

Each factory takes a generator and the shape (T, H, W). It returns `render(t, y, x)`, with y and x relative to the
center of the field, and the true values in pixels and frames.
"""

import imperfect_rig
import numpy as np
from scipy import special, stats

import unfold


def make_pulse(rng, shape):
    frames, height, width = shape
    angle, speed = rng.uniform(-np.pi, np.pi), rng.uniform(0.4, 0.75) * min(height, width) / frames
    length, breadth, fade = rng.uniform(2.5, 5), rng.uniform(2.5, 5), rng.uniform(0, 1)

    def render(t, y, x):
        along = y * np.sin(angle) + x * np.cos(angle) - speed * (t - frames / 2)
        across = y * np.cos(angle) - x * np.sin(angle)
        return np.exp(-((along / length) ** 2 + (across / breadth) ** 2) / 2 - fade * t / frames)

    return render, {"speed": speed, "width": breadth}


def make_front(rng, shape, exponent=1.0, planar=False, shadow=False, filled=False):
    frames, height, width = shape
    center, angle = rng.uniform(-0.15, 0.15, 2) * (height, width), rng.uniform(-np.pi, np.pi)
    thickness, start = rng.uniform(1.8, 3.2), rng.uniform(0, 0.1) * frames
    final_radius = rng.uniform(0.4, 0.55) * min(height, width) * (1.7 if planar else 1)

    def render(t, y, x):
        if planar:
            distance = y * np.sin(angle) + x * np.cos(angle) + final_radius / 2
        else:
            distance = np.hypot(y - center[0], x - center[1])
        age = (t - start) / frames
        offset = (distance - final_radius * np.sign(age) * abs(age) ** exponent) / thickness
        profile = special.ndtr(-offset) if filled else np.exp(-(offset**2) / 2)
        return 1 - 0.7 * profile if shadow else profile

    return render, {"speed": final_radius / frames} if exponent == 1 else {"exponent": exponent}


def make_fringes(rng, shape):
    frames = shape[0]
    angle, period = rng.choice([0, 0.2, 0.7, np.pi / 2]), rng.uniform(12, 24)
    shift, middle = rng.uniform(0.7, 2.2) * rng.choice([-1, 1]), rng.uniform(0.4, 0.6) * frames
    contrast, initial_phase = rng.uniform(0.6, 0.9), rng.uniform()

    def get_phase(t):
        return initial_phase + shift * special.expit(11 * (t - middle) / frames)

    def render(t, y, x):
        return 1 + contrast * np.cos(2 * np.pi * ((x * np.cos(angle) + y * np.sin(angle)) / period - get_phase(t)))

    return render, {"period": period, "shift": get_phase(frames - 1) - get_phase(0)}


def compute_decay(age, lifetime, response_width):
    """Return an exponential of amplitude 1, convolved with a Gaussian."""
    return lifetime * stats.exponnorm.pdf(age, lifetime / response_width, scale=response_width)


def make_decay(rng, shape, slow_fraction=0.0):
    """One elliptical sample with uneven brightness. `slow_fraction` of its amplitude decays 3 to 6 times as slowly."""
    frames, height, width = shape
    radii, tilt = rng.uniform(0.25, 0.42, 2) * (height, width), rng.uniform(-0.5, 0.5, 2) / (height, width)
    lifetime = (rng.uniform(0.05, 0.08) if slow_fraction else rng.uniform(0.08, 0.25)) * frames
    onset, response_width = rng.uniform(0.1, 0.2) * frames, rng.uniform(0.7, 1.5)
    ratio = rng.uniform(3, 6)

    def render(t, y, x):
        fast, slow = (compute_decay(t - onset, factor * lifetime, response_width) for factor in (1, ratio))
        brightness = (np.hypot(y / radii[0], x / radii[1]) < 1) * (1 + tilt[0] * y + tilt[1] * x)
        return brightness * ((1 - slow_fraction) * fast + slow_fraction * slow)

    return render, {"lifetime": lifetime} | ({"slow_lifetime": ratio * lifetime} if slow_fraction else {})


def make_lifetime_map(rng, shape, layout="cells"):
    """Separate `cells`, a smooth `gradient`, or a host with `inclusions` of half its lifetime or `dim spots`.

    The truth is the lifetime map, NaN where the scene is dark.
    """
    frames, height, width = shape
    onset, response_width = rng.uniform(0.08, 0.16) * frames, rng.uniform(0.7, 1.5)
    corners = (np.array([[-1, -1], [-1, 1], [1, -1], [1, 1]]) * 0.22 + rng.uniform(-0.03, 0.03, (4, 2))) * (
        height,
        width,
    )
    lifetimes, brightness = rng.uniform(0.07, 0.26, 4) * frames, rng.uniform(0.6, 1, 4)
    host_lifetime, angle, wave = rng.uniform(0.15, 0.25) * frames, rng.uniform(0, 2 * np.pi), rng.normal(0, 0.08, 2)
    radii = rng.uniform(0.12, 0.18, 4) * min(height, width)

    def get_maps(y, x):
        amplitude, lifetime = np.zeros_like(y), np.full_like(y, host_lifetime)
        if layout == "cells":
            for (row, column), radius, value, level in zip(corners, radii, lifetimes, brightness, strict=True):
                inside = np.hypot(y - row, x - column) < radius
                amplitude[inside], lifetime[inside] = level, value
            return amplitude, lifetime
        amplitude = (np.hypot(y / height, x / width) < 0.44) * (1 + 0.1 * np.cos(wave[0] * y + wave[1] * x))
        if layout == "gradient":
            return amplitude, lifetime * np.exp(0.9 * (y * np.sin(angle) / height + x * np.cos(angle) / width) - 0.3)
        for side, radius in (1, 4), (-1, 7):
            inside = np.hypot(y - 14 * side * np.sin(angle), x - 14 * side * np.cos(angle)) < radius
            (amplitude if layout == "dim spots" else lifetime)[inside] /= 2
        return amplitude, lifetime

    def render(t, y, x):
        amplitude, lifetime = get_maps(y, x)
        age = t - onset
        rise = special.log_ndtr(age / response_width - response_width / lifetime)
        return amplitude * np.exp(rise - age / lifetime + (response_width / lifetime) ** 2 / 2)

    amplitude, lifetime = get_maps(*(np.indices((height, width)) - np.reshape([height - 1, width - 1], (2, 1, 1)) / 2))
    return render, {"lifetime": np.where(amplitude > 0, lifetime, np.nan)}


def get_known_settings(gain=16.0, read_noise=5.0, noise_correlation=0.0):
    """Return the keywords of an aligned rig with known noise, which spare a test the time of the calibration."""
    geometry = {"offset": 0, "tilt": 0, "rotation": 0, "magnification": 1, "defocus": 0, "check_mask": False}
    return geometry | {"gain": gain, "read_noise": read_noise, "noise_correlation": noise_correlation}


def reconstruct_scene(rig, make_scene, seed=0, **options):
    """Simulate one shot. Return its reconstruction, the true values, and the true video."""
    render, truth = make_scene(np.random.default_rng([seed, 1]), (rig.frame_count, *rig.field_shape))
    images, video = imperfect_rig.simulate_shot(rig, lambda rng, shape: render, seed)
    dark = imperfect_rig.DARK_LEVEL if rig.cropped else images["dark"]
    result = unfold.reconstruct(
        images["streak"], images["static"], dark=dark, sweep=rig.sweep, progress=False, **options
    )
    return result, truth, video
