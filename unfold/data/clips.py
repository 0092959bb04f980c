"""Where textures and footage come from: a directory of the user's, or generated dead-leaves images."""

from functools import cache
from pathlib import Path

import torch
from torch import Tensor

from unfold.data.canvas import RandomSampler, sigmoid
from unfold.data.files import list_sources
from unfold.io.footage import FOOTAGE_SUFFIXES, read_footage

MAX_CLIP_FRAMES = 128  # clips are held in memory
MAX_CLIP_SIDE = 576


@cache
def load_directory_clips(directory: Path) -> tuple[Tensor, ...]:
    """Every video and image below `directory`, as (T, H, W) uint8."""
    files = map(Path, list_sources([str(directory)], "data.folder", FOOTAGE_SUFFIXES))
    return tuple(torch.from_numpy(read_footage(file, MAX_CLIP_FRAMES, MAX_CLIP_SIDE)) for file in files)


@cache
def generate_clips(seed: int, count: int = 24) -> tuple[Tensor, ...]:
    """Generate `count` dead-leaves images, as clips of one frame."""
    return tuple(
        (255 * generate_dead_leaves(RandomSampler(seed, index))).round().byte()[None] for index in range(count)
    )


def generate_dead_leaves(sampler: RandomSampler, side: int = 192, leaves: int = 160) -> Tensor:
    """Shaded shapes that cover each other. With sizes in a power law, they have the statistics of photographs."""
    image = torch.full((side, side), sampler.uniform())
    texture = sum(
        sampler.sample_smooth_fields(side, side, size)[0] * size**0.5 for size in (1.5, 4, 12)
    ) * sampler.sample_log_uniform(0.002, 0.03)
    assert isinstance(texture, Tensor)
    edge = sampler.uniform(0.2, 0.5)
    for rank in range(leaves):
        radius = side * sampler.uniform(0.3, 1) / (1 + rank) ** 0.65
        row, column = sampler.uniform(0, side), sampler.uniform(0, side)
        rows, columns = (
            slice(max(0, int(position - 1.5 * radius) - 2), min(side, int(position + 1.5 * radius) + 3))
            for position in (row, column)
        )
        y, x = torch.arange(rows.start, rows.stop)[:, None] - row, torch.arange(columns.start, columns.stop) - column
        cos, sin = torch.nn.functional.normalize(sampler.sample_normal(2), dim=0).tolist()
        along, across, aspect = x * cos + y * sin, y * cos - x * sin, sampler.sample_log_uniform(1, 6)
        if sampler.sample_bernoulli(0.5):
            depth = (radius - torch.hypot(along, across * aspect)) / aspect**0.5
        else:
            depth = torch.minimum(radius - along.abs(), radius / aspect - across.abs())
        shade = (
            sampler.uniform()
            + sampler.uniform(-0.15, 0.15) * along / radius
            + sampler.uniform(-2, 2) * texture[rows, columns]
        )
        image[rows, columns].lerp_(shade, sigmoid(depth / edge))
    return image.clamp(0, 1)
