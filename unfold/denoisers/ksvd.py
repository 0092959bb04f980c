"""K-SVD denoising (Elad and Aharon, 2006): one overcomplete dictionary, and orthogonal matching pursuit."""

import math
from pathlib import Path

import torch
import torch.nn.functional as F
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor

from unfold.denoisers.dictionary import Dictionary, DictionaryDenoiser
from unfold.denoisers.patches import PatchGrid, sample_patches

_TRAINING_PATCHES, _TRAINING_ATOMS = 8000, 3
_PATCHES_PER_CHUNK = 4096  # bounds the memory of the codes


class KSVD(DictionaryDenoiser):
    """Adds atoms to each patch's code until its residual is within `tolerance` times the noise.

    Args:
        side: The patch size, in pixels.
        stride: The distance between patches, in pixels.
        atoms: The size of the dictionary.
        rounds: The iterations of dictionary learning.
        tolerance: The residual at which coding stops, relative to σ.
        most_atoms: The maximum number of atoms per patch.
        dictionary: A saved dictionary to use instead of learning one.
    """

    def __init__(
        self,
        side: PositiveInt = 8,
        stride: PositiveInt = 2,
        atoms: PositiveInt = 256,
        rounds: PositiveInt = 6,
        tolerance: PositiveFloat = 1.15,
        most_atoms: PositiveInt = 12,
        dictionary: Path | None = None,
    ) -> None:
        self.patch, self.stride, self.atom_count = (side, side), (stride, stride), atoms
        self.iterations, self.tolerance, self.max_atoms = rounds, tolerance, most_atoms
        super().__init__(dictionary)

    def fit(self, images: Tensor, sigma: float, generator: torch.Generator) -> Dictionary:
        """Code, then refit each atom and its coefficients by one power step towards the SVD (Rubinstein and others)."""
        patches = sample_patches(images, self.patch, _TRAINING_PATCHES, generator)
        atoms = _create_overcomplete_dct(self.patch[0], self.atom_count).to(images)
        for _ in range(self.iterations):
            codes, residual = matching_pursuit(patches, atoms, self._get_max_error(sigma), _TRAINING_ATOMS)
            for index, weights in enumerate(codes.T.contiguous()):
                rows = weights.nonzero()[:, 0]
                if len(rows) > 1:
                    target = residual[rows].addr(weights[rows], atoms[index])
                    atoms[index] = F.normalize(weights[rows] @ target, dim=0)
                    residual[rows] = target.addr(target @ atoms[index], atoms[index], alpha=-1)
        return {"atoms": atoms}

    def code_image(self, image: Tensor, sigma: float, dictionary: Dictionary) -> Tensor:
        """Subtract from each patch of `image` its residual after matching pursuit."""
        grid = PatchGrid(image.shape, self.patch, self.stride)
        patches, error = grid.extract_patches(image), self._get_max_error(sigma)
        chunks = (patches - patches.mean(1, keepdim=True)).split(_PATCHES_PER_CHUNK)
        residuals = [matching_pursuit(chunk, dictionary["atoms"], error, self.max_atoms)[1] for chunk in chunks]
        return grid.merge_patches(patches - torch.cat(residuals))

    def _get_max_error(self, sigma: float) -> float:
        return math.prod(self.patch) * (self.tolerance * sigma) ** 2


def matching_pursuit(signals: Tensor, atoms: Tensor, error: float, max_atoms: int) -> tuple[Tensor, Tensor]:
    """Run orthogonal matching pursuit on all rows at once; return the codes (N, atoms) and the residuals."""
    codes, residual = signals.new_zeros(len(signals), len(atoms)), signals.clone()
    active = torch.arange(len(signals), device=signals.device)
    chosen = active.new_empty(len(signals), 0)
    for _ in range(max_atoms):
        unfinished = residual[active].square().sum(1) > error + 1e-12
        active, chosen = active[unfinished], chosen[unfinished]
        if not len(active):
            break
        chosen = torch.cat([chosen, (residual[active] @ atoms.T).abs_().max(1, keepdim=True).indices], 1)
        basis = atoms[chosen]
        gram = basis @ basis.mT + 1e-6 * torch.eye(chosen.shape[1], device=signals.device)
        weights = torch.linalg.solve(gram, (basis * signals[active, None]).sum(2))
        residual[active] = signals[active] - (weights[..., None] * basis).sum(1)
        codes[active[:, None], chosen] = weights
    return codes, residual


def _create_overcomplete_dct(patch_size: int, count: int) -> Tensor:
    steps = math.ceil(math.sqrt(count + 1))
    waves = torch.cos(math.pi * torch.arange(steps)[:, None] * (torch.arange(patch_size) + 0.5) / steps)
    atoms = torch.kron(waves, waves)[1 : count + 1]  # without the constant, since the patches have zero mean
    return F.normalize(atoms - atoms.mean(1, keepdim=True), dim=1)
