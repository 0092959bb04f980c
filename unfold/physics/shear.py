"""S, the sweep of a streak camera: shift each frame along the rows, and sum the frames."""

import math
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from unfold.numerics.tensors import copy_to_device

_OFFSET_DECIMALS = 6  # so that 10 frames at a shear of 0.1 end on a whole row


def count_streak_rows(height: int, frames: int, shear: float) -> int:
    """Return L = height + ⌈(frames - 1)·|shear|⌉."""
    return height + math.ceil(round((frames - 1) * abs(shear), _OFFSET_DECIMALS))


class _SparseMatrix(NamedTuple):
    """A matrix in compressed sparse row format."""

    columns: Tensor
    row_starts: Tensor
    values: Tensor

    @classmethod
    def from_entries(cls, rows: Tensor, columns: Tensor, values: Tensor, row_count: int) -> "_SparseMatrix":
        rows, order = rows.sort(stable=True)
        return cls(columns[order], torch.searchsorted(rows, torch.arange(row_count, device=rows.device)), values[order])

    def repeat_diagonally(self, block_count: int, column_count: int) -> "_SparseMatrix":
        block = torch.arange(block_count, device=self.columns.device)[:, None]
        columns, starts = self.columns + block * column_count, self.row_starts + block * len(self.columns)
        return _SparseMatrix(columns.flatten(), starts.flatten(), self.values.repeat(block_count))

    def multiply(self, dense: Tensor) -> Tensor:
        """Return this matrix times `dense`. `embedding_bag` is torch's fastest kernel for the product."""
        values = self.values.to(dense.dtype)
        return F.embedding_bag(self.columns, dense.contiguous(), self.row_starts, mode="sum", per_sample_weights=values)


class _SparseProduct(torch.autograd.Function):
    """matrix @ dense, whose gradient is a product with the transpose; that of `embedding_bag` is slower."""

    @staticmethod
    def forward(ctx: Any, dense: Tensor, matrix: _SparseMatrix, transpose: _SparseMatrix) -> Tensor:
        ctx.matrices = transpose, matrix
        return matrix.multiply(dense.detach())

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return _multiply(gradient, *ctx.matrices), None, None


def _multiply(dense: Tensor, matrix: _SparseMatrix, transpose: _SparseMatrix) -> Tensor:
    if dense.requires_grad and not torch.compiler.is_compiling():
        return _SparseProduct.apply(dense, matrix, transpose)
    return matrix.multiply(dense)


class Shear:
    """Frame t moves down by t·shear rows, split linearly between the two nearest. A negative shear moves it up.

    Args:
        frames: T.
        height: H.
        shear: Rows per frame.
        like: A tensor with the device and dtype to compute in.
        temporal_basis: (T, K) on the CPU. The input is then K key frames, of which each of the T frames is a mixture.
        rows: L; by default the least that holds every frame. Intensity beyond it is lost.
    """

    def __init__(
        self,
        frames: int,
        height: int,
        shear: float,
        like: Tensor,
        temporal_basis: Tensor | None = None,
        rows: int | None = None,
    ) -> None:
        if temporal_basis is None:
            time = key = torch.arange(frames)
            weight = torch.ones(frames)
        else:
            time, key = temporal_basis.nonzero(as_tuple=True)
            weight = temporal_basis[time, key]
        self.frames = frames if temporal_basis is None else temporal_basis.shape[1]
        self.height, self.rows = height, rows or count_streak_rows(height, frames, shear)
        offsets = (time.double() * shear).round(decimals=_OFFSET_DECIMALS)
        offsets += self.rows - height if shear < 0 else 0
        position = (offsets[:, None] + torch.arange(height)).flatten()
        upper_row = position.floor()
        fraction = position - upper_row
        self.is_integer_shear = not fraction.any()
        weights = torch.cat([1 - fraction, fraction]) * weight.repeat_interleave(height).repeat(2)
        source = (key[:, None] * height + torch.arange(height)).flatten().repeat(2)
        target = torch.cat([upper_row, upper_row + 1]).long()
        used = ((weights != 0) & (target >= 0) & (target < self.rows)).nonzero()[:, 0]
        source, target, weights = (copy_to_device(entries[used], like) for entries in (source, target, weights))
        self._matrix = _SparseMatrix.from_entries(target, source, weights, self.rows)
        self._transpose = _SparseMatrix.from_entries(source, target, weights, self.frames * height)
        self._matrices_by_batch_size = {1: (self._matrix, self._transpose)}

    def forward(self, video: Tensor) -> Tensor:
        """Return S x: (B, T, H, W) → (B, L, W)."""
        return _multiply(video.flatten(0, 2), *self._get_matrices(len(video))).unflatten(0, (-1, self.rows))

    def adjoint(self, streak: Tensor) -> Tensor:
        """Return Sᵀ y: (B, L, W) → (B, T, H, W)."""
        matrix, transpose = self._get_matrices(len(streak))
        return _multiply(streak.flatten(0, 1), transpose, matrix).unflatten(0, (-1, self.frames, self.height))

    def forward_static(self, image: Tensor, power: int = 1) -> Tensor:
        """Return the streak of a static scene, (B, H, W) → (B, L, W), with the entries of S raised to `power`."""
        source, starts, weights = self._matrix
        rows = _SparseMatrix(source % self.height, starts, weights**power).multiply(image.transpose(0, 1).flatten(1))
        return rows.unflatten(1, (len(image), -1)).transpose(0, 1)

    def _get_matrices(self, batch_size: int) -> tuple[_SparseMatrix, _SparseMatrix]:
        """Return S and Sᵀ for a batch."""
        if batch_size in self._matrices_by_batch_size:
            return self._matrices_by_batch_size[batch_size]
        matrices = (
            self._matrix.repeat_diagonally(batch_size, self.frames * self.height),
            self._transpose.repeat_diagonally(batch_size, self.rows),
        )
        if not torch.compiler.is_compiling():  # traced tensors must not outlive the trace
            self._matrices_by_batch_size[batch_size] = matrices
        return matrices


class DifferentiableShear:
    """`Shear` for a scalar tensor `shear`, which is read at each call and receives a gradient."""

    is_integer_shear = False

    def __init__(self, frames: int, height: int, shear: Tensor, rows: int) -> None:
        self.frames, self.height, self.shear, self.rows = frames, height, shear, rows

    def forward(self, video: Tensor, power: int = 1) -> Tensor:
        """Return S x: (B, T, H, W) → (B, L, W), with the entries of S raised to `power`."""
        padded = video.new_zeros(len(video), self.rows + 2, video.shape[-1])
        for rows, weights in self._compute_taps(video):
            padded = padded.index_add(1, rows, (video * weights**power).flatten(1, 2))
        return padded[:, 1:-1]

    def adjoint(self, streak: Tensor) -> Tensor:
        """Return Sᵀ y: (B, L, W) → (B, T, H, W)."""
        padded = F.pad(streak, (0, 0, 1, 1))
        upper, lower = (
            padded.index_select(1, rows).unflatten(1, (self.frames, self.height)) * weights
            for rows, weights in self._compute_taps(streak)
        )
        return upper + lower

    def forward_static(self, image: Tensor, power: int = 1) -> Tensor:
        """Return the streak of a static scene, (B, H, W) → (B, L, W), with the entries of S raised to `power`."""
        return self.forward(image[:, None], power)

    def _compute_taps(self, like: Tensor) -> list[tuple[Tensor, Tensor]]:
        """Return the rows (T·H,) and weights (T, 1, 1) of both interpolation taps.

        The rows index a streak with one row of padding at each end, which stands for all rows beyond it.
        """
        shear = self.shear.reshape(()).double()
        offsets = torch.arange(self.frames, device=like.device) * shear + (shear < 0) * (self.rows - self.height)
        upper_offsets = offsets.detach().floor()
        fractions = (offsets - upper_offsets).to(like.dtype)[:, None, None]
        rows = (upper_offsets.long()[:, None] + torch.arange(self.height, device=like.device)).flatten()
        return [((rows + 1).clamp(0, self.rows + 1), 1 - fractions), ((rows + 2).clamp(0, self.rows + 1), fractions)]
