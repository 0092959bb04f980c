"""Generated scenes, by the name of their type."""

from collections.abc import Callable, Sequence

from torch import Tensor

from unfold.data import collage, events, footage, held_out, samples
from unfold.data.canvas import Canvas
from unfold.data.clips import generate_clips
from unfold.errors import InputError

SCENE_TYPES: dict[str, Callable[[Canvas], Tensor]] = {
    **events.GENERATORS,
    "still": footage.generate_static_image,
    "layers": footage.generate_layers,
    "footage": footage.generate_footage,
    "crisp": collage.generate_downscaled_image,
    "collage": collage.generate_collage,
    "event": events.generate_event,
    "brief": events.generate_transient_event,
    "backlit": samples.generate_backlit,
    "shell": samples.generate_shell,
    "sample": samples.generate_specimen,
    "static": samples.generate_static_pattern,
    "excerpt": samples.generate_excerpt,
    "cutouts": samples.generate_cutouts,
    "discharge": held_out.generate_discharge,
    "rotor": held_out.generate_rotor,
    "cavitation": held_out.generate_cavitation,
}
# An event may miss the window. A scene whose peak is below this is sampled again.
_MIN_PEAK, _MAX_ATTEMPTS = 0.05, 8


def sample_scene(scene_type: str, shape: tuple[int, int, int], *seed: int, clips: Sequence[Tensor] = ()) -> Tensor:
    """Return a video (T, H, W) whose brightest voxel is 1. The same seed gives the same scene."""
    if scene_type not in SCENE_TYPES:
        raise InputError(f"unknown scene type {scene_type!r}; expected one of {', '.join(SCENE_TYPES)}")
    canvas = Canvas(shape, clips or generate_clips(0), *seed)
    for _ in range(_MAX_ATTEMPTS):
        video = SCENE_TYPES[scene_type](canvas)
        peak = video.max()
        if peak > _MIN_PEAK:
            break
    return video / peak.clamp_min(1e-6)
