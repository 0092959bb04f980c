"""Saving a model as a checkpoint."""

from os import PathLike
from pathlib import Path

from torch import Tensor

from unfold.config.schema import Config
from unfold.errors import InputError
from unfold.io.overwrite import check_outputs
from unfold.solvers.base import Solver
from unfold.stages.denoiser import DenoiserStage
from unfold.weights.checkpoint import (
    SCHEDULE_KEY,
    Header,
    read_checkpoint,
    read_header,
    remove_compile_prefix,
    save_checkpoint,
)
from unfold.weights.restoring import build_untrained, get_log_schedules


def save_model(model: Solver, path: str | PathLike[str], *, overwrite: bool = False) -> None:
    """Save a model exactly: its weights in float32, all its schedules, and its config.

    Args:
        model: A solver from `build_model` or `load_model`, such as `UnfoldingModule.model`.
        path: The `.safetensors` file to write. `load_model` and `reconstruct` take it as the model.
        overwrite: Whether to replace an existing file.

    Raises:
        InputError: The file exists, or `model.config` does not describe the model, as with a custom
            initializer, or a stage or denoiser that is not registered by name.
    """
    path = Path(path)
    if path.suffix.lower() != ".safetensors":
        raise InputError(f"cannot write {path}: the name of a model file must end in .safetensors")
    check_outputs([path], [], overwrite)
    write_model(model, path, Header(config=Config(model=model.config)))


def write_model(model: Solver, path: Path, header: Header) -> None:
    """Write `model` to `path`, replacing any file; `model.config` replaces the `model` section of `header`."""
    rebuilt = build_untrained(model.config)
    if _describe_stages(model) != _describe_stages(rebuilt):
        raise InputError(
            f"cannot write {path}: the model's stages are not the {model.config.denoiser} that its config describes; "
            "call register_stage or register_denoiser, and set model.denoiser to that name"
        )
    if model.initializer != rebuilt.initializer:
        raise InputError(f"cannot write {path}: a checkpoint cannot store the custom initializer {model.initializer}")
    config = header.config.model_copy(update={"model": model.config})
    save_checkpoint(path, collect_tensors(model), header.model_copy(update={"config": config}))


def collect_tensors(model: Solver) -> dict[str, Tensor]:
    """Return the state dict of `model` and its fixed schedules, under the keys of format 1 and in float32."""
    tensors = remove_compile_prefix(model.state_dict())
    tensors |= {SCHEDULE_KEY.format(name=name): values for name, values in get_log_schedules(model).items()}
    return {key: tensor.float() if tensor.is_floating_point() else tensor for key, tensor in tensors.items()}


def export_float16(source: Path, destination: Path, config: Config | None = None) -> None:
    """Copy the checkpoint `source` with its kernels rounded to float16, which halves the size of a shipped file.

    Biases and schedules stay float32. `config` replaces the config in the header.
    """
    check_outputs([destination], [source], overwrite=True)
    header, tensors = read_header(source), read_checkpoint(source).tensors
    kernels = {key: tensor.half() for key, tensor in tensors.items() if tensor.ndim > 1 and tensor.is_floating_point()}
    if not all(kernel.isfinite().all() for kernel in kernels.values()):
        raise InputError(f"{source} holds weights beyond the range of float16")
    save_checkpoint(destination, tensors | kernels, header.model_copy(update={"config": config or header.config}))


def _describe_stages(model: Solver) -> tuple[dict, list[str]]:
    """Return the shapes of the stages' tensors, and the class names of the stages and of their denoisers."""
    shapes = {key: tensor.shape for key, tensor in remove_compile_prefix(model.stages.state_dict()).items()}
    stages = [getattr(stage, "_orig_mod", stage) for stage in model.stages]
    parts = [*stages, *(stage.denoiser for stage in stages if isinstance(stage, DenoiserStage))]
    return shapes, [type(getattr(part, "_orig_mod", part)).__name__ for part in parts]
