"""Reconstructing a batch of shots, each into its own directory."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from unfold.cli.directory_names import ShotPath, name_directories
from unfold.cli.result_writer import ReconstructionRequest, ResultWriter
from unfold.errors import InputError
from unfold.inference.ranks import shard_for_rank
from unfold.inference.result import Result
from unfold.inference.runtime import choose_device, get_cached_model
from unfold.io.overwrite import InputFiles
from unfold.io.read import IMAGE_SUFFIXES, split_name


def run_batch(
    sources: Sequence[str], output: Path, request: ReconstructionRequest
) -> Iterator[tuple[str, Path, Result | InputError | None]]:
    """Yield each shot, its directory in `output`, and its result, its error, or None if it was complete already."""
    _check_shared_arguments(request)
    shots = _list_shots(sources, InputFiles(request.list_inputs()))
    writer = ResultWriter(request, shots.values())
    for source, name in shard_for_rank(list(zip(shots.values(), name_directories(list(shots)), strict=True))):
        try:
            yield source, output / name, writer.write_directory(source, output / name)
        except InputError as error:
            yield source, output / name, error


def _check_shared_arguments(request: ReconstructionRequest) -> None:
    """Raise once what would fail for every shot."""
    arguments = request.arguments
    if arguments.get("unsheared") or arguments.get("second_streak"):
        raise InputError("--unsheared and --second-streak belong to one shot; reconstruct such shots one at a time")
    device = choose_device(arguments["device"])
    if arguments["model"] != "auto":
        get_cached_model(arguments["model"], arguments["weights"], device, arguments["precision"])


def _list_shots(sources: Sequence[str], shared_inputs: InputFiles) -> dict[ShotPath, str]:
    """Return each shot once, by its absolute path. A directory stands for its images, other than `shared_inputs`."""
    shots: dict[ShotPath, str] = {}
    for source in sources:
        for shot in _list_images(Path(source), shared_inputs) if Path(source).is_dir() else [source]:
            path, array_name = split_name(shot)
            shots.setdefault((path.parent.resolve() / path.name, array_name), shot)
    return shots


def _list_images(directory: Path, excluded: InputFiles) -> list[str]:
    paths = (path for path in sorted(directory.glob("[!.]*")) if path.suffix.lower() in IMAGE_SUFFIXES)
    images = [os.fspath(path) for path in paths if path.is_file() and path not in excluded]
    if not images:
        raise InputError(f"there are no streak images in {directory}")
    return images
