"""MSBTD (Fang, Li and Farsiu): sparse coding in a multiscale dictionary, learned from a clean reference image."""

from pathlib import Path

import torch
import torch.nn.functional as F
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor

from unfold.denoisers.dictionary import Dictionary, DictionaryDenoiser
from unfold.denoisers.patches import (
    PatchGrid,
    find_nearest,
    find_similar_patches,
    k_means,
    sample_patches,
    view_patches,
)
from unfold.denoisers.tv import TotalVariation

Size = tuple[PositiveInt, PositiveInt]
SCALES = (1, 1.25, 1.25**2, 1 / 1.5625, 1 / 1.5625**2, 1 / 1.5625**3)
_PATCHES_PER_CLUSTER = 200
_PRIOR_PATCH_COUNT = 5  # the weight of a scale's second moment in that of each of its clusters
_SIMILARITY_BANDWIDTH = 0.24  # the squared distance, in σ², at which the weight of a similar patch falls to 1/e
_SPARSITY_EPSILON, _NONLOCAL_EPSILON = 0.01, 0.3  # ε of the reweighting, in σ²


class MSBTD(DictionaryDenoiser):
    """Sparse coding with a nonlocal prior.

    Each patch x takes the sub-dictionary D of its nearest centroid, and the code α that minimizes

        ‖x - D α‖² + λ₁‖α‖₀ + λ₂‖α - β‖₀,

    where β is the code of the mean of the `neighbours` patches most like x within `window`. λ₁ and λ₂ are `sparsity`
    and `nonlocal_weight`, times σ². Each of the `passes` selects and matches on the estimate of the one before.
    """

    def __init__(
        self,
        patch: Size = (3, 20),
        stride: Size = (2, 5),
        clusters: PositiveInt = 70,
        neighbours: PositiveInt = 20,
        window: Size = (40, 60),
        sparsity: NonNegativeFloat = 4.8,
        nonlocal_weight: NonNegativeFloat = 0.6,
        reweightings: PositiveInt = 2,
        passes: PositiveInt = 2,
        smoothing: PositiveFloat = 1.1,
        dictionary: Path | None = None,
    ) -> None:
        self.patch, self.stride, self.clusters = patch, stride, clusters
        self.neighbours, self.window = neighbours, window
        self.sparsity, self.nonlocal_weight = sparsity, nonlocal_weight
        self.reweightings, self.passes = reweightings, passes
        self.smoother = TotalVariation(smoothing, steps=10)
        super().__init__(dictionary)

    def fit(self, images: Tensor, sigma: float, generator: torch.Generator) -> Dictionary:
        """At each scale, k-means on the patches, and the principal components of each cluster."""
        images = self._smooth_frames(images, sigma) if sigma else images
        centroids, moments = [], []
        for scale in SCALES:
            size = [max(1, round(length * scale)) for length in images.shape[1:]]
            resized = F.interpolate(images[:, None], size, mode="bicubic", antialias=True)[:, 0]
            patches = sample_patches(resized, self.patch, _PATCHES_PER_CLUSTER * self.clusters, generator)
            scale_centroids, labels = k_means(patches, self.clusters)
            members = patches[labels.argsort()].split(labels.bincount(minlength=len(scale_centroids)).tolist())
            # The second moment of the whole scale regularizes that of a small cluster, which has a low rank.
            prior = _PRIOR_PATCH_COUNT * patches.T @ patches / len(patches)
            moments += [(cluster.T @ cluster + prior) / (len(cluster) + _PRIOR_PATCH_COUNT) for cluster in members]
            centroids.append(scale_centroids)
        return {"centroids": torch.cat(centroids), "atoms": torch.linalg.eigh(torch.stack(moments)).eigenvectors}

    def _smooth_frames(self, frames: Tensor, sigma: float) -> Tensor:
        return self.smoother(frames[None], frames.new_tensor(sigma))[0]

    def code_image(self, image: Tensor, sigma: float, dictionary: Dictionary) -> Tensor:
        """Denoise `image` (H, W) in `passes` passes, starting from its total-variation estimate."""
        grid = PatchGrid(image.shape, self.patch, self.stride)
        noisy, estimate = grid.extract_patches(image), self._smooth_frames(image[None], sigma)[0]
        for _ in range(self.passes):
            estimated = grid.extract_patches(estimate)
            labels = find_nearest(estimated - estimated.mean(1, keepdim=True), dictionary["centroids"])
            positions, distances = find_similar_patches(estimate, grid, self.window, self.neighbours)
            weights = (-distances / (_SIMILARITY_BANDWIDTH * sigma**2)).softmax(1)
            all_patches = view_patches(grid.pad_image(image), self.patch).flatten(2).flatten(0, 1)
            similar = F.embedding_bag(positions, all_patches, mode="sum", per_sample_weights=weights)
            estimate = grid.merge_patches(self._code_patches(noisy, similar, estimated, labels, sigma, dictionary))
        return estimate

    def _code_patches(
        self, noisy: Tensor, similar: Tensor, estimated: Tensor, labels: Tensor, sigma: float, dictionary: Dictionary
    ) -> Tensor:
        order, sizes = labels.argsort(), labels.bincount(minlength=len(dictionary["atoms"])).tolist()
        patches = torch.stack([noisy, similar, estimated], 1)[order]
        means = patches.mean(2, keepdim=True)
        groups = zip((patches - means).split(sizes), dictionary["atoms"], strict=True)
        observed, beta, alpha = torch.cat([group @ atoms for group, atoms in groups]).div(sigma).unbind(1)
        # With orthonormal atoms the coefficients are independent. Reweighting replaces ‖a‖₀ by a² / (a_previous² + ε).
        for _ in range(self.reweightings):
            zero_weight = self.sparsity / (alpha.square() + _SPARSITY_EPSILON)
            beta_weight = self.nonlocal_weight / ((alpha - beta).square() + _NONLOCAL_EPSILON)
            alpha = (observed + beta_weight * beta) / (1 + zero_weight + beta_weight)
        coded = torch.cat(
            [group @ atoms.T for group, atoms in zip((alpha * sigma).split(sizes), dictionary["atoms"], strict=True)]
        )
        return torch.empty_like(noisy).index_copy_(0, order, coded + means[:, 1:].mean(1))
