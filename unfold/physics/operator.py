"""H, the linear map from a video to what the cameras record, as a torch module."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

from torch import Tensor, nn
from torch.utils import _pytree as pytree  # the registry that `torch.export` documents for custom inputs

from unfold.errors import InputError
from unfold.numerics.cg import conjugate_gradients
from unfold.physics.projection import Projection as Projection
from unfold.physics.projection import View as View
from unfold.physics.shear import DifferentiableShear, Shear, count_streak_rows


class CUPOperator(nn.Module):
    """H x = valid ⊙ [ blur(Σ_t S_t (mask ⊙ support ⊙ x_t)) for each view ].

    Videos are (B, T, H, W). The images of the views are stacked along the rows into one streak (B, L, W).

    A mask or shear that requires a gradient is read at each call, so one operator serves every step of an optimizer.
    If it is an `nn.Parameter`, `parameters()` includes it. Other tensors must not be modified in place.

    Args:
        views: One `View` per camera, or a mask (H, W) for one view with a shear of 1.
        frames: T.
        valid: Shaped as the streak; 0 at the pixels to exclude.
        support: (H, W); 0 where the scene is known to be dark.
        cg_steps: Conjugate-gradient steps of `prox`, where H Hᵀ is not diagonal.
        row_counts: The rows of each view's image; by default the least that hold every frame at the initial shear.
            They stay fixed while a shear is learned, and intensity beyond them is lost.

    Raises:
        InputError: The shapes do not agree. The methods raise it for a video or streak of another layout.
    """

    valid: Tensor | None
    support: Tensor | None
    _projection: Projection | None  # this and `_psi` are caches
    _psi: Tensor | None

    def __init__(
        self,
        views: Tensor | Sequence[View],
        frames: int,
        *,
        valid: Tensor | None = None,
        support: Tensor | None = None,
        cg_steps: int = 4,
        row_counts: Sequence[int] | None = None,
    ) -> None:
        super().__init__()
        views = [View(views)] if isinstance(views, Tensor) else views
        shapes = [tuple(view.mask.shape) for view in views]
        if len({shape[-2:] for shape in shapes}) != 1 or min(map(len, shapes)) < 2:
            raise InputError(f"views must have equal mask shapes (H, W) or (B, H, W), got {shapes}")
        height, width = shapes[0][-2:]
        if row_counts is None:
            row_counts = [count_streak_rows(height, frames, _to_float(view.shear)) for view in views]
        if len(row_counts) != len(views):
            raise InputError(f"row_counts must have one entry for each of {len(views)} views, got {row_counts}")
        self.frames, self.cg_steps, self.row_counts = frames, cg_steps, list(row_counts)
        self.video_shape = frames, height, width
        for name, image, shape in [("valid", valid, (sum(row_counts), width)), ("support", support, (height, width))]:
            if image is not None and image.shape[-2:] != shape:
                raise InputError(f"{name} must have the shape {shape}, got {tuple(image.shape)}")
            self.register_buffer(name, None if image is None else _add_batch_axis(image))
        for index, view in enumerate(views):
            self._register(f"mask_{index}", view.mask if view.mask.is_floating_point() else view.mask.float())
            self._register(f"shear_{index}", view.shear)
        self._blurs = [view.blur for view in views]
        self._voxel_variance: Tensor | None = None
        self._rebuild()

    @property
    def views(self) -> list[View]:
        """The views: masks (B, H, W) with the support applied, and the current value of each shear."""
        return [view._replace(shear=_to_float(view.shear)) for view in self._get_projection().views]

    @property
    def psi(self) -> Tensor:
        """ψ, the diagonal of H Hᵀ without the blur, (B, L, W)."""
        projection = self._get_projection()
        psi = projection.compute_diagonal(self._voxel_variance) if self._psi is None else self._psi
        if not self._is_learnable():
            self._psi = psi
        return psi

    @property
    def is_diagonal(self) -> bool:
        """Whether H Hᵀ = diag(ψ), which makes `prox` exact."""
        return len(self.shears) == 1 and self.shears[0].is_integer_shear and not self._blurs[0]

    @property
    def swept_indices(self) -> list[int]:
        """The indices of the views that resolve time."""
        return [index for index, view in enumerate(self.views) if view.shear] or [0]

    def forward(self, video: Tensor) -> Tensor:
        """Return H x, (B, L, W).

        Args:
            video: x, (B, T, H, W).
        """
        self._check_layout(video, "video", "(B, T, H, W)", self.video_shape)
        return self._get_projection().forward(video)

    def adjoint(self, streak: Tensor) -> Tensor:
        """Return Hᵀ y, (B, T, H, W).

        Args:
            streak: y, (B, L, W).
        """
        self._check_streak(streak)
        return self._get_projection().adjoint(streak)

    def prox(self, z: Tensor, streak: Tensor, rho: Tensor | float) -> Tensor:
        """Return the x-step argmin ½‖y - H x‖² + ρ/2 ‖x - z‖² = z + Hᵀ (H Hᵀ + ρ)⁻¹ (y - H z).

        Args:
            z: (B, T, H, W).
            streak: y, (B, L, W).
            rho: A positive number. A tensor shaped as `streak` weights each pixel by 1/ρ.
        """
        return self.apply_support(z + self._apply_weighted_adjoint(self.compute_weighted_residual(z, streak, rho)))

    def compute_weighted_residual(self, z: Tensor, streak: Tensor, rho: Tensor | float) -> Tensor:
        """Return (H Hᵀ + ρ)⁻¹ (y - H z), (B, L, W). Solving for it starts conjugate gradients at x = z.

        Args:
            z: (B, T, H, W).
            streak: y, (B, L, W).
            rho: As in `prox`.
        """
        self._check_streak(streak)
        residual = self._get_projection().apply_valid(streak) - self(z)
        if self.is_diagonal:
            return residual / (self.psi + rho)
        return conjugate_gradients(
            lambda image: self(self._apply_weighted_adjoint(image)) + rho * image,
            residual,
            self.psi + rho,
            self.cg_steps,
            (1, 2) if any(self._blurs) else (1,),  # only a blur couples columns
        )

    def with_voxel_variance(self, variance: Tensor | None) -> Self:
        """Return the operator whose `prox` weights the penalty of each voxel by 1 / `variance`.

        With V = diag(variance), the x-step is z + V Hᵀ (H V Hᵀ + ρ)⁻¹ (y - H z): the residual goes to the voxels that
        are least certain. H V Hᵀ is diagonal wherever H Hᵀ is.

        Args:
            variance: (B, T, H, W), not negative. None returns this operator.
        """
        if variance is None:
            return self
        weighted = self._copy()
        weighted._voxel_variance, weighted._psi = variance, None
        return weighted

    def flat_field(self) -> Tensor:
        """Return H 1, the streak (B, L, W) of a uniform scene."""
        return self._get_projection().compute_flat_field()

    def compute_coverage(self) -> Tensor:
        """Return √diag(HᵀH) of the swept views, at most 1, as (B, H, W). With one such view, it is the mask."""
        first, *others = (self.views[index].mask for index in self.swept_indices)
        return (sum((mask.square() for mask in others), first.square()).sqrt() if others else first).clamp(max=1)

    def apply_support(self, video: Tensor) -> Tensor:
        """Return the video with zeros outside the support.

        Args:
            video: (B, T, H, W).
        """
        return video if self.support is None else video * self.support[:, None]

    def split(self, streak: Tensor) -> tuple[Tensor, ...]:
        """Return the image of each view.

        Args:
            streak: (..., L, W).
        """
        return streak.split_with_sizes(self.row_counts, dim=-2)

    def crop(self, columns: slice) -> Self:
        """Return the operator of a strip of the scene. It is exact but for a blur, which couples columns.

        Args:
            columns: The strip's range along W.
        """
        strip = self.map_images(lambda image: image[..., columns].contiguous(), lambda image: image[..., columns])
        strip._psi = None if self._psi is None else self._psi[..., columns]
        return strip

    def map_images(self, map_scene: Callable[[Tensor], Tensor], map_streak: Callable[[Tensor], Tensor]) -> Self:
        """Return an operator with the same sweeps, whose matrices it shares, and with transformed images.

        Args:
            map_scene: Applied to each mask and to the support, as (B, H, W). It may change W, but not H.
            map_streak: Applied to `valid`, as (B, L, W).
        """
        tensors = {
            name: (map_streak if name == "valid" else map_scene)(_add_batch_axis(image))
            for name, image in self._get_images().items()
        }
        mapped = self._replace_tensors(tensors)
        mapped.video_shape = self.frames, self.video_shape[1], tensors["mask_0"].shape[-1]
        return mapped

    def get_tensors(self) -> list[Tensor]:
        """Return the tensors that distinguish this operator from another of the same shapes, shears and blurs."""
        if self._is_learnable():
            return list(self._get_own_tensors().values())
        tensors = [*(view.mask for view in self._get_projection().views), self.psi, self.valid, self.support]
        return [tensor for tensor in tensors if tensor is not None]

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """Extend `to`, `cuda` and `double` to the derived tensors."""
        super()._apply(fn, recurse)
        self._rebuild()
        return self

    def _load_from_state_dict(self, *args: Any, **kwargs: Any) -> None:
        super()._load_from_state_dict(*args, **kwargs)
        self._rebuild()

    def _register(self, name: str, value: Tensor | float) -> None:
        if isinstance(value, Tensor) and not isinstance(value, nn.Parameter):
            self.register_buffer(name, value)
        else:
            setattr(self, name, value)

    def _get_own_tensors(self) -> dict[str, Tensor]:
        return {name: tensor for name, tensor in (self._parameters | self._buffers).items() if tensor is not None}

    def _get_images(self) -> dict[str, Tensor]:
        return {name: tensor for name, tensor in self._get_own_tensors().items() if not name.startswith("shear")}

    def _is_learnable(self) -> bool:
        return any(tensor.requires_grad for tensor in self._get_own_tensors().values())

    def _get_stated_views(self) -> list[View]:
        return [
            View(getattr(self, f"mask_{index}"), getattr(self, f"shear_{index}"), blur)
            for index, blur in enumerate(self._blurs)
        ]

    def _rebuild(self) -> None:
        """Recompute everything that is derived from the masks and shears."""
        frames, height, _ = self.video_shape
        self.shears: list[Shear | DifferentiableShear] = [
            DifferentiableShear(frames, height, view.shear, rows)
            if isinstance(view.shear, Tensor)
            else Shear(frames, height, view.shear, view.mask, rows=rows)
            for view, rows in zip(self._get_stated_views(), self.row_counts, strict=True)
        ]
        self._projection = self._psi = None
        if not self._is_learnable():
            self._psi = self.psi  # now, since a tensor that is cached in inference mode could not be used in training

    def _get_projection(self) -> Projection:
        """Return the projection of the current masks, which is cached unless something is learnable."""
        is_learnable = self._is_learnable()
        if self._projection is not None and not is_learnable:
            return self._projection
        views = [
            view._replace(mask=self.apply_support(_add_batch_axis(view.mask)[:, None])[:, 0])
            for view in self._get_stated_views()
        ]
        projection = Projection(views, self.shears, self.valid)
        if is_learnable:
            self._projection = self._psi = None
        else:
            self._projection = projection
        return projection

    def _copy(self) -> Self:
        """Return a copy that shares the tensors, but not the dictionaries that hold them."""
        duplicate = object.__new__(type(self))  # torch.compile cannot trace `copy.copy` of a module
        vars(duplicate).update(vars(self), _parameters=dict(self._parameters), _buffers=dict(self._buffers))
        return duplicate

    def _replace_tensors(self, tensors: dict[str, Tensor]) -> Self:
        replaced = self._copy()
        parameters = {name: tensor for name, tensor in self._parameters.items() if name not in tensors}
        vars(replaced).update(_parameters=parameters, _buffers=self._buffers | tensors, _projection=None, _psi=None)
        return replaced

    def _apply_weighted_adjoint(self, streak: Tensor) -> Tensor:
        video = self.adjoint(streak)
        return video if self._voxel_variance is None else video * self._voxel_variance

    def _check_streak(self, streak: Tensor) -> None:
        self._check_layout(streak, "streak", "(B, L, W)", (sum(self.row_counts), self.video_shape[2]))

    def _check_layout(self, tensor: Tensor, name: str, layout: str, shape: tuple[int, ...]) -> None:
        if tensor.shape[1:] != shape:
            expected = ", ".join(map(str, shape))
            raise InputError(f"{name} must have the layout {layout} = (B, {expected}), got {tuple(tensor.shape)}")


@dataclass
class _Structure:
    """An operator without its images, which `torch.export` takes as inputs; exported code is valid for equal ones."""

    image_names: list[str]
    geometry: tuple
    template: CUPOperator = field(compare=False)

    @classmethod
    def flatten(cls, operator: CUPOperator) -> tuple[list[Tensor], Self]:
        images = operator._get_images()
        shears = [view.shear for view in operator._get_stated_views()]
        geometry = (operator.video_shape, operator.row_counts, shears, operator._blurs, operator.cg_steps)
        return list(images.values()), cls(list(images), geometry, operator)

    @classmethod
    def flatten_with_keys(cls, operator: CUPOperator) -> tuple[list[tuple[Any, Tensor]], Self]:
        images, structure = cls.flatten(operator)
        return list(zip(map(pytree.GetAttrKey, structure.image_names), images, strict=True)), structure

    @staticmethod
    def unflatten(images: Iterable[Tensor], structure: "_Structure") -> CUPOperator:
        return structure.template._replace_tensors(dict(zip(structure.image_names, images, strict=True)))


pytree.register_pytree_node(
    CUPOperator, _Structure.flatten, _Structure.unflatten, flatten_with_keys_fn=_Structure.flatten_with_keys
)


def _add_batch_axis(image: Tensor) -> Tensor:
    return image.reshape(-1, *image.shape[-2:])


def _to_float(shear: Tensor | float) -> float:
    return float(shear.detach()) if isinstance(shear, Tensor) else shear
