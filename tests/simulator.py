"""A CUP camera in plain NumPy, independent of the package's own."""

import numpy as np
from scipy.ndimage import gaussian_filter

TURNS = {"down": 0, "right": 1, "up": 2, "left": 3}


def simulate_streak(video, mask, shear=1.0, sweep="down"):
    frames, height, width = video.shape
    if sweep in ("left", "right"):
        return simulate_streak(video.transpose(0, 2, 1), mask.T, shear, "down" if sweep == "right" else "up").T
    if sweep == "up":
        return simulate_streak(video[:, ::-1], mask[::-1], shear)[::-1]
    rows = height + int(np.ceil(round((frames - 1) * shear, 6)))
    streak = np.zeros((rows + 1, width))
    for t, frame in enumerate(video):
        top, part = divmod(round(t * shear, 6), 1)
        streak[int(top) : int(top) + height] += (1 - part) * frame * mask
        streak[int(top) + 1 : int(top) + 1 + height] += part * frame * mask
    return streak[:rows]


def make_mask(shape, seed=0, element=1, blur=0.0):
    cells = np.random.default_rng(seed).random([-(-length // element) for length in shape]) < 0.5
    return gaussian_filter(np.kron(cells, np.ones((element, element)))[: shape[0], : shape[1]], blur)


def make_moving_spot(frames=8, height=40, width=48):
    t, y, x = np.ogrid[:frames, :height, :width]
    centre = (0.3 + 0.4 * t / frames) * width
    return 0.2 + 0.2 * x / width + 0.6 * np.exp(-((x - centre) ** 2 + (y - 0.4 * height) ** 2) / (height / 5) ** 2)


def make_decaying_discs(frames=40, side=96, lifetimes=(3.0, 6.0, 10.0, 15.0)):
    """The video, and each pixel's lifetime."""
    y, x = np.ogrid[:side, :side]
    brightness, lifetime = np.zeros((side, side)), np.ones((side, side))
    for (row, column), tau, level in zip(
        ((0.27, 0.25), (0.3, 0.72), (0.74, 0.3), (0.7, 0.76)), lifetimes, (1, 0.8, 0.9, 0.6), strict=True
    ):
        disc = np.hypot(y - row * side, x - column * side) < 0.17 * side
        brightness[disc], lifetime[disc] = level, tau
    age = np.arange(frames)[:, None, None] - 6.0
    return brightness * np.where(age < 0, np.exp(-(age**2) / 3), np.exp(-age.clip(0) / lifetime)), lifetime


def add_noise(signal, rng, dark=100.0):
    """8 counts a photon, an excess noise of 2, and a read noise of 5 counts."""
    counts = signal + np.sqrt(16 * signal.clip(0) + 25) * rng.standard_normal(signal.shape) + dark
    return counts.round().clip(0, 65535).astype(np.uint16)


def pad_to_sensor(image, top, left, shape):
    sensor = np.zeros(shape)
    sensor[top : top + image.shape[0], left : left + image.shape[1]] = image
    return sensor


def psnr(estimate, truth):
    return 10 * np.log10(truth.max() ** 2 / (np.mean((estimate - truth) ** 2) + 1e-30))


def compute_aligned_psnr(estimate, truth):
    """At the best shift in time, since a whole-sensor shot has no time zero."""
    padded = np.pad(estimate, ((len(truth), len(truth)), (0, 0), (0, 0)))
    return max(psnr(padded[start : start + len(truth)], truth) for start in range(len(padded) - len(truth)))
