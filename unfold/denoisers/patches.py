"""Overlapping patches of one image (H, W), and their sampling, clustering and matching."""

import torch
import torch.nn.functional as F
from torch import Tensor

Size = tuple[int, int]

# These sizes keep a matrix of distances in the CPU's cache.
_POINTS_PER_CHUNK, _TILE_ROWS, _TILE_COLUMNS = 2048, 12, 32
_OUTSIDE_PENALTY = 1e9  # above any distance of patches on a scale of 0..1


class PatchGrid:
    """Patches of `size` every `stride` pixels. The image is mirrored at its far edges until they cover it."""

    def __init__(self, shape: tuple[int, ...], size: Size, stride: Size) -> None:
        self.shape, self.size = shape, size
        self.stride = (min(stride[0], size[0]), min(stride[1], size[1]))
        self.counts = [-(-max(n - p, 0) // s) + 1 for n, p, s in zip(shape, size, self.stride, strict=True)]
        self.extent = tuple((count - 1) * s + p for count, p, s in zip(self.counts, size, self.stride, strict=True))

    def pad_image(self, image: Tensor) -> Tensor:
        """Return `image` mirrored at its far edges to the extent of the grid."""
        rows, columns = (
            _get_mirror_indices(length, padded_length, image.device)
            for length, padded_length in zip(self.shape, self.extent, strict=True)
        )
        return image[rows][:, columns]

    def extract_patches(self, image: Tensor) -> Tensor:
        """Return the patches as (N, pixels), in row-major order."""
        return (
            view_patches(self.pad_image(image), self.size)[:: self.stride[0], :: self.stride[1]]
            .flatten(2)
            .flatten(0, 1)
        )

    def merge_patches(self, patches: Tensor) -> Tensor:
        """Return the mean of the patches over each pixel."""
        total, count = (
            F.fold(values.T, self.extent, self.size, stride=self.stride)[0, : self.shape[0], : self.shape[1]]
            for values in (patches, torch.ones_like(patches))
        )
        return total / count


def _get_mirror_indices(length: int, padded_length: int, device: torch.device) -> Tensor:
    index = torch.arange(padded_length, device=device) % (2 * length)
    return torch.minimum(index, 2 * length - 1 - index)


def view_patches(image: Tensor, size: Size) -> Tensor:
    """Return a view of the patch at every position: (rows, columns, h, w)."""
    return image.unfold(0, size[0], 1).unfold(1, size[1], 1)


def sample_patches(images: Tensor, size: Size, count: int, generator: torch.Generator) -> Tensor:
    """Sample up to `count` patches of `images` (N, H, W), and subtract the mean of each."""
    grid = PatchGrid(images.shape[1:], size, (1, 1))
    all_patches = view_patches(torch.stack([grid.pad_image(image) for image in images], -1), size)
    chosen = torch.randperm(all_patches.shape[:3].numel(), generator=generator)[:count]
    patches = all_patches[torch.unravel_index(chosen, all_patches.shape[:3])].flatten(1)
    return patches - patches.mean(1, keepdim=True)


def find_nearest(points: Tensor, centroids: Tensor) -> Tensor:
    """Return the index of the nearest of `centroids` (K, D) for each of `points` (N, D)."""
    half_norms = centroids.square().sum(1) / 2
    return torch.cat(
        [torch.addmm(-half_norms, part, centroids.T).max(1).indices for part in points.split(_POINTS_PER_CHUNK)]
    )


def k_means(points: Tensor, count: int, iterations: int = 8) -> tuple[Tensor, Tensor]:
    """Run Lloyd's algorithm on shuffled points, on their device; return the centroids and each point's cluster."""
    centroids = points[:count].clone()
    for _ in range(iterations):
        labels = find_nearest(points, centroids)
        sizes = labels.bincount(minlength=len(centroids))[:, None]
        means = torch.zeros_like(centroids).index_add_(0, labels, points) / sizes.clamp_min(1)
        centroids = means.where(sizes > 0, centroids)
    return centroids, find_nearest(points, centroids)


def find_similar_patches(image: Tensor, grid: PatchGrid, window: Size, count: int) -> tuple[Tensor, Tensor]:
    """Return the flat positions and mean squared distances of the `count` nearest patches within each one's window.

    A tile of patches shares its candidates, so that the distances are one matrix product.
    """
    all_patches = view_patches(grid.pad_image(image), grid.size)
    radius, device = (window[0] // 2, window[1] // 2), image.device
    rows, columns = (torch.arange(n, device=device) * s for n, s in zip(grid.counts, grid.stride, strict=True))
    count = min(count, min(radius[0] + 1, all_patches.shape[0]) * min(radius[1] + 1, all_patches.shape[1]))

    def list_candidates(own: Tensor, axis: int) -> tuple[Tensor, Tensor]:
        """Return the positions in the window of any of `own`, and a penalty for those outside each one's window."""
        found = torch.arange(
            max(0, int(own[0]) - radius[axis]),
            min(all_patches.shape[axis], int(own[-1]) + radius[axis] + 1),
            device=device,
        )
        return found, ((found - own[:, None]).abs() > radius[axis]) * _OUTSIDE_PENALTY

    def match_tile(own_rows: Tensor, own_columns: Tensor) -> tuple[Tensor, Tensor]:
        near_rows, row_penalty = list_candidates(own_rows, 0)
        near_columns, column_penalty = list_candidates(own_columns, 1)
        own = all_patches[own_rows[:, None], own_columns].flatten(2).flatten(0, 1)
        others = (
            all_patches[near_rows[0] : near_rows[-1] + 1, near_columns[0] : near_columns[-1] + 1]
            .flatten(2)
            .flatten(0, 1)
        )
        distances = torch.addmm(others.square().sum(1), own, others.T, alpha=-2)
        tiled = distances.view(len(own_rows), len(own_columns), len(near_rows), -1)
        tiled.add_(row_penalty[:, None, :, None]).add_(column_penalty[:, None])
        smallest, indices = distances.topk(count, largest=False, sorted=False)
        positions = (near_rows[:, None] * all_patches.shape[1] + near_columns).flatten()[indices]
        smallest = (smallest + own.square().sum(1, keepdim=True)).clamp_min(0) / own.shape[1]
        return positions.view(*tiled.shape[:2], -1), smallest.view(*tiled.shape[:2], -1)

    bands = [
        [match_tile(part, others) for others in columns.split(max(1, _TILE_COLUMNS // grid.stride[1]))]
        for part in rows.split(max(1, _TILE_ROWS // grid.stride[0]))
    ]
    positions, distances = (
        torch.cat([torch.cat([tile[k] for tile in band], 1) for band in bands]).flatten(0, 1) for k in (0, 1)
    )
    return positions, distances
