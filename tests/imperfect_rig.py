"""A CUP rig with the imperfections of real ones, in NumPy and SciPy alone, independent of the package.

The sweep is continuous and the optics are supersampled. Lengths are in sensor pixels, times in frames.

    images, truth = simulate_shot(ImperfectRig(tilt=2, hot_pixel_count=10), "front", seed=1)
    unfold.reconstruct(images["streak"], images["static"], dark=images["dark"])
"""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage, special

SUPERSAMPLING = 2
DARK_LEVEL = 200.0
_MARGIN = 6  # pixels around the field that its swept image may reach


@dataclass(frozen=True)
class ImperfectRig:
    """Shapes and positions are those of a sweep that runs down; `sweep` rotates the finished images."""

    field_shape: tuple = (64, 80)
    frame_count: int = 40
    element_size: float = 2.5
    optical_blur: float = 0.6
    mask_seed: int = 0
    sweep: str = "down"
    cropped: bool = False  # to the field and its sweep; otherwise the images cover the sensor
    sensor_margins: tuple = (14, 16, 20, 18)  # above, below, left and right of the swept field
    delay: float = 0.0  # frames from the rig's time zero to the scene's first frame
    offset: float = 0.0
    tilt: float = 0.0
    rotation: float = 0.0
    magnification: float = 1.0
    defocus: float = 0.0
    distortion: float = 0.0  # amplitude of a ripple of the swept code against the static one
    peak_counts: float = 8000.0
    gain: float = 12.0  # variance per count: twice the counts per photon
    read_noise: float = 6.0
    noise_correlation: float = 0.0
    hot_pixel_count: int = 0
    cosmic_ray_count: int = 0
    background_level: float = 0.0  # counts that the dark frame lacks
    background_glow: float = 0.0  # peak counts of a halo

    @property
    def sensor_shape(self):
        above, below, left, right = self.sensor_margins
        return self.field_shape[0] + self.frame_count - 1 + above + below, self.field_shape[1] + left + right


def make_flat(rng, shape):
    """Even, steady light."""
    return lambda t, y, x: np.ones_like(y)


def make_spot(rng, shape):
    """A small spot that crosses the field."""
    frames, height, width = shape
    angle, sigma = rng.uniform(0, 2 * np.pi), rng.uniform(3, 6)
    speed = rng.uniform(0.4, 0.75) * min(height, width) / frames

    def render(t, y, x):
        travel = speed * (t - frames / 2)
        return np.exp(-((y - travel * np.sin(angle)) ** 2 + (x - travel * np.cos(angle)) ** 2) / (2 * sigma**2))

    return render


def make_decay(rng, shape):
    """Sharp-edged ellipses that fade with different lifetimes after one flash."""
    frames, height, width = shape
    centers = rng.uniform(-0.3, 0.3, (5, 2)) * (height, width)
    radii = rng.uniform(0.08, 0.22, (5, 2)) * (height, width)
    lifetimes, amplitudes, onset = rng.uniform(0.07, 0.25, 5) * frames, rng.uniform(0.5, 1, 5), 0.12 * frames

    def render(t, y, x):
        image = np.zeros_like(y)
        for center, radius, lifetime, amplitude in zip(centers, radii, lifetimes, amplitudes, strict=True):
            inside = ((y - center[0]) / radius[0]) ** 2 + ((x - center[1]) / radius[1]) ** 2 < 1
            image[inside] = amplitude * np.exp(-max(t - onset, 0) / lifetime) * special.expit(2 * (t - onset))
        return image

    return render


def make_front(rng, shape):
    """A thin, elliptical front that expands from a point."""
    frames, height, width = shape
    center, aspect = rng.uniform(-0.15, 0.15, 2) * (height, width), rng.uniform(0.8, 1.25)
    speed, sigma = rng.uniform(0.4, 0.6) * min(height, width) / frames, rng.uniform(2, 4)

    def render(t, y, x):
        radius = np.hypot((y - center[0]) * aspect, (x - center[1]) / aspect)
        return np.exp(-((radius - speed * t) ** 2) / (2 * sigma**2)) * special.expit(0.9 * frames - t)

    return render


def make_fringes(rng, shape):
    """Fringes that fill the field, and accelerate."""
    frames = shape[0]
    angle, period = rng.choice([0, 0.2, 0.8, np.pi / 2]), rng.uniform(14, 28)
    turns, middle = rng.uniform(1, 2.5), rng.uniform(0.35, 0.65) * frames

    def render(t, y, x):
        phase = (x * np.cos(angle) + y * np.sin(angle)) / period - turns * special.expit(8 * (t - middle) / frames)
        return 0.55 + 0.45 * np.cos(2 * np.pi * phase)

    return render


def make_shadow(rng, shape):
    """A growing bubble in front of an uneven, steady backlight."""
    frames, height, width = shape
    waves, phases = rng.normal(0, 0.08, (4, 2)), rng.uniform(0, 2 * np.pi, 4)
    center, speed = rng.uniform(-0.2, 0.2, 2) * (height, width), 0.3 * min(height, width) / frames

    def render(t, y, x):
        backlight = 1 + 0.12 * sum(np.cos(a * y + b * x + phase) for (a, b), phase in zip(waves, phases, strict=True))
        return backlight * (1 - 0.85 * special.expit(2 + speed * t - np.hypot(y - center[0], x - center[1])))

    return render


SCENES = {
    "flat": make_flat,
    "spot": make_spot,
    "decay": make_decay,
    "front": make_front,
    "fringes": make_fringes,
    "shadow": make_shadow,
}


def make_grid(shape):
    """Return the supersampled rows and columns of `shape`, relative to its center."""
    axes = [((np.arange(size * SUPERSAMPLING) + 0.5) / SUPERSAMPLING - size / 2).astype(np.float32) for size in shape]
    return np.meshgrid(*axes, indexing="ij")


def bin_pixels(image, blur=0.0):
    image = ndimage.gaussian_filter(image, blur * SUPERSAMPLING, mode="constant")
    return image.reshape(image.shape[0] // SUPERSAMPLING, SUPERSAMPLING, -1, SUPERSAMPLING).mean((1, 3))


def sample_transmission(rig, y, x, complement=False):
    """Return the vignetted code at the field coordinates y, x, averaged over the area of a sample."""
    code = (np.random.default_rng(1000 + rig.mask_seed).random((512, 512)) < 0.5) ^ complement
    height, width = rig.field_shape
    total = np.zeros_like(y)
    steps = np.array([-3, -1, 1, 3]) / (8 * SUPERSAMPLING)
    for row, column in ((y + a + height / 2, x + b + width / 2) for a in steps for b in steps):
        is_open = code[(row // rig.element_size).astype(int), (column // rig.element_size).astype(int)]
        total += (0.02 + 0.98 * is_open) * ((row > 0) & (row < height) & (column > 0) & (column < width))
    return total / 16 * (1 - 0.3 * ((y / height) ** 2 + (x / width) ** 2))


def compute_ripple(rig, y, x):
    """Return the pixels by which the sweep moves the code right at the field coordinates y, x."""
    return rig.distortion * np.sin(x / 4.5 + y / 11)


def integrate_sweep(rig, render, opposite=False):
    """Return the noise-free streak image on the sensor; `opposite` is the complementary mask, swept the other way."""
    rows, columns = make_grid(np.add(rig.field_shape, 2 * _MARGIN))
    swept = (columns + 1j * rows) * np.exp(-1j * np.radians(rig.rotation)) / rig.magnification
    y, x = swept.imag.astype(np.float32), swept.real.astype(np.float32)
    transmission = sample_transmission(rig, y, x - compute_ripple(rig, y, x), opposite)
    padding = _MARGIN + int(abs(rig.offset) + abs(rig.delay) + abs(np.tan(np.radians(rig.tilt))) * rig.frame_count) + 2
    sensor = np.zeros(SUPERSAMPLING * np.add(rig.sensor_shape, 2 * padding), np.float32)
    for time in (np.arange(rig.frame_count * SUPERSAMPLING) + 0.5) / SUPERSAMPLING - 0.5:
        deflection = rig.delay + (rig.frame_count - 1 - time if opposite else time)
        shift = np.array([deflection, rig.offset + np.tan(np.radians(rig.tilt)) * deflection])
        corner = SUPERSAMPLING * (shift + rig.sensor_margins[::2] + padding - _MARGIN)
        (top, left), (down, right) = (corner // 1).astype(int), corner % 1
        coded = transmission * render(time, y, x) / SUPERSAMPLING
        for row, row_weight in ((top, 1 - down), (top + 1, down)):
            for column, column_weight in ((left, 1 - right), (left + 1, right)):
                sensor[row : row + len(y), column : column + y.shape[1]] += row_weight * column_weight * coded
    inner = slice(SUPERSAMPLING * padding, -SUPERSAMPLING * padding)
    return bin_pixels(sensor[inner, inner], np.hypot(rig.optical_blur, rig.defocus))


def detect_photons(rig, counts, rng, exposure_count=1):
    """Return the mean of `exposure_count` exposures, with photon, amplifier and read noise, above the dark level."""
    photons = rng.poisson(counts.clip(0) * exposure_count / (rig.gain / 2))
    amplified = ndimage.gaussian_filter(rng.gamma(photons, rig.gain / 2) / exposure_count, rig.noise_correlation)
    return amplified + DARK_LEVEL + rng.normal(0, rig.read_noise / np.sqrt(exposure_count), counts.shape)


def simulate_static(rig, rng, complement=False):
    above, _, left, _ = rig.sensor_margins
    field = sample_transmission(rig, *make_grid(np.add(rig.field_shape, 2 * _MARGIN)), complement)
    field = bin_pixels(field, rig.optical_blur)
    sensor = np.zeros(np.add(rig.sensor_shape, 2 * _MARGIN))
    sensor[above : above + len(field), left : left + field.shape[1]] = field
    return detect_photons(rig, 25000 * sensor[_MARGIN:-_MARGIN, _MARGIN:-_MARGIN], rng, exposure_count=16)


def crop_image(rig, image, row_count):
    """Return the field's columns, and `row_count` rows from its top."""
    top, left = rig.sensor_margins[::2]
    return image[top : top + row_count, left : left + rig.field_shape[1]]


def simulate_shot(rig, scene="decay", seed=0, second_view=False):
    """Return the uint16 camera images by name, and the true video (T, H, W) in counts. `seed` draws scene and noise."""
    rng = np.random.default_rng(seed)
    render = SCENES.get(scene, scene)(rng, (rig.frame_count, *rig.field_shape))
    signal = integrate_sweep(rig, render)
    scale = rig.peak_counts / signal.max()
    rows, columns = np.indices(signal.shape) / np.reshape(signal.shape, (2, 1, 1))
    glow = rig.background_glow * np.exp(-((rows - 0.45) ** 2 / 0.15 + (columns - 0.55) ** 2 / 0.25))
    images = {
        "streak": detect_photons(rig, scale * signal + glow, rng) + rig.background_level,
        "static": simulate_static(rig, rng),
        "dark": detect_photons(rig, 0 * signal, rng, exposure_count=4),
    }
    if second_view:
        images["second_streak"] = detect_photons(rig, scale * integrate_sweep(rig, render, opposite=True), rng)
        images["second_static"] = simulate_static(rig, rng, complement=True)
    for _ in range(rig.hot_pixel_count):
        index, amplitude = tuple(rng.integers(signal.shape)), rng.uniform(300, 8000)
        for name in ("streak", "static", "dark"):
            images[name][index] += amplitude * rng.uniform(0.6, 1)
    for _ in range(rig.cosmic_ray_count):
        start, steps = rng.uniform(0.2, 0.8, 2) * signal.shape, np.arange(rng.integers(1, 6))[:, None]
        track = (start + steps * rng.uniform(-1, 1, 2)).astype(int)
        images["streak"][track[:, 0], track[:, 1]] += rng.uniform(0.7, 4) * rig.peak_counts
    if rig.cropped:
        for name, image in images.items():
            images[name] = crop_image(rig, image, rig.field_shape[0] + (0 if "static" in name else rig.frame_count - 1))
    grid = make_grid(rig.field_shape)
    truth = scale * np.stack([bin_pixels(render(time, *grid)) for time in range(rig.frame_count)])
    turns = {"down": 0, "right": 1, "up": 2, "left": 3}[rig.sweep]
    images = {name: np.rot90(image.round().clip(0, 65535).astype(np.uint16), turns) for name, image in images.items()}
    return images, np.rot90(truth, turns, (1, 2))


def align_to_truth(result, truth, delay=0):
    """Return the result's video at the times and pixels of `truth`, whose first frame is `delay` after time zero."""
    row, column = np.subtract(result.video.shape[1:], truth.shape[1:]) // 2
    video = result.video[:, row : row + truth.shape[1], column : column + truth.shape[2]]
    start = len(truth) + delay - round(result.record.get("first_frame", delay))
    return np.pad(video, ((len(truth), 2 * len(truth)), (0, 0), (0, 0)))[start : start + len(truth)]
