"""The `reconstruct` command."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from unfold.cli import options
from unfold.cli.plugins import ImportFiles, import_files
from unfold.cli.rig_options import add_rig_options
from unfold.errors import InputError

_SUFFIXES_WITHOUT_METADATA = (".npy", ".mp4", ".gif")


@add_rig_options
def reconstruct(
    streak: Annotated[
        list[str], Argument(help="Streak images, or directories of them. file.mat:name selects an array.")
    ],
    output: Annotated[Path, Option("--output", "-o", help="A directory, or one video: .tif .h5 .mat .npy .mp4 .gif.")],
    model: Annotated[str, Option(help="A name, a config file or a checkpoint.")] = "auto",
    weights: options.Weights = None,
    formats: Annotated[
        list[str] | None, Option("--format", help="Of the video in a directory; tif by default. Repeatable.")
    ] = None,
    report: Annotated[bool, Option(help="In a directory, also write the maps and the HTML report.")] = True,
    region: Annotated[
        list[str] | None, Option(metavar="TOP,LEFT,HEIGHT,WIDTH", help="Trace it in the report. Repeatable.")
    ] = None,
    comment: Annotated[str, Option(help="Stored in the result and the report.")] = "",
    truth: Annotated[str | None, Option(help="The true video of a simulated shot: print PSNR and SSIM.")] = None,
    device: options.Device = None,
    precision: options.Precision = "auto",
    plugins: ImportFiles = None,
    overwrite: options.Overwrite = False,
    **rig_arguments: Any,
) -> None:
    """Turn streak images into videos, maps and a report."""
    from unfold.analysis.regions import parse_region
    from unfold.cli.batch import run_batch
    from unfold.cli.result_writer import ReconstructionRequest, ResultWriter

    is_batch = len(streak) > 1 or Path(streak[0]).is_dir()
    to_file = _is_video_file(output)
    if to_file:
        _check_file_options(output, is_batch, formats, region, comment)
    elif region and not report:
        raise InputError("--region has no effect with --no-report")
    import_files(plugins)
    request = ReconstructionRequest(
        arguments=rig_arguments | {"model": model, "weights": weights, "device": device, "precision": precision},
        video_names=_name_videos(formats or ["tif"]),
        report=report,
        regions=[parse_region(text) for text in region or []],
        comment=comment,
        truth=truth,
        plugins=plugins or [],
        overwrite=overwrite,
    )
    printer = _ResultPrinter(truth)
    if is_batch:
        for source, directory, outcome in run_batch(streak, output, request):
            printer.print_outcome(source, directory, outcome)
            del outcome  # or two videos would be in memory at once
    else:
        writer = ResultWriter(request, streak)
        result = writer.write_file(streak[0], output) if to_file else writer.write_directory(streak[0], output)
        if result is None:
            raise InputError(f"this result exists already in {output}; pass --overwrite to compute it again")
        printer.print_outcome(streak[0], output, result)
    raise typer.Exit(1 if printer.error_count else 0)


class _ResultPrinter:
    """Prints each shot's outcome, with its score if there is a `truth` file."""

    def __init__(self, truth: str | None) -> None:
        self.error_count = 0
        self._truth = None
        if truth is not None:
            from unfold.evaluation.scenes import load_scene

            self._truth = load_scene(truth, None)

    def print_outcome(self, source: str, output: Path, outcome: Any) -> None:
        if outcome is None:
            typer.echo(f"{source}: done already")
        elif isinstance(outcome, InputError):
            self._print_error(source, outcome)
        else:
            typer.echo(f"{source}: {outcome.summary()}\nwrote {output}")
            if self._truth is not None:
                from unfold.evaluation.metrics import format_scores

                try:
                    typer.echo(format_scores(outcome.video, self._truth))
                except InputError as error:
                    self._print_error(source, error)

    def _print_error(self, source: str, error: InputError) -> None:
        self.error_count += 1
        typer.echo(f"error: {error}" if source in str(error) else f"error: {source}: {error}", err=True)


def _is_video_file(output: Path) -> bool:
    """Return whether `output` names a file. Raise `InputError` if its format is known but holds no video."""
    from unfold.io.codecs import VIDEO_SUFFIXES
    from unfold.io.read import IMAGE_SUFFIXES
    from unfold.io.video import get_writer

    if output.is_dir() or output.suffix.lower() not in IMAGE_SUFFIXES | VIDEO_SUFFIXES:
        return False
    get_writer(output)
    return True


def _name_videos(formats: Sequence[str]) -> list[str]:
    from unfold.io.video import get_writer

    names = [f"video.{name.lower().rpartition('.')[2]}" for name in formats]
    for name in names:
        get_writer(Path(name))
    return names


def _check_file_options(
    output: Path, is_batch: bool, formats: Sequence[str] | None, regions: Sequence[str] | None, comment: str
) -> None:
    """Reject the options that need a directory as the output."""
    if is_batch:
        raise InputError(f"several shots need a directory as --output, not the file {output}")
    if any(Path(name).suffix != output.suffix.lower() for name in _name_videos(formats or [])):
        raise InputError(f"--format needs a directory as --output; the format of {output} is its extension")
    if regions:
        raise InputError(f"--region needs a directory as --output, for the report; {output} is one video")
    if comment and output.suffix.lower() in _SUFFIXES_WITHOUT_METADATA:
        raise InputError(f"--comment cannot be stored in {output}; use .tif, .h5, .mat or a directory")
