"""The commands `fit` and `plot`."""

import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

from unfold.cli import options
from unfold.cli.rig_options import add_rig_options
from unfold.errors import InputError

if TYPE_CHECKING:
    from unfold.analysis.fit_result import SceneFit
    from unfold.analysis.maps import TimeMaps
    from unfold.inference.result import Result

_FIGURE_SUFFIXES = (".pdf", ".svg", ".png")
_RESULT_NAMES = ("video.tif", "video.tiff", "video.h5", "video.hdf5", "video.mat")


@add_rig_options
def fit(
    streak: Annotated[str, Argument(help="The streak image. file.mat:name selects an array.")],
    scene: Annotated[str, Option(help="pulse, front, fringes or decay.")],
    outputs: Annotated[
        list[Path] | None,
        Option("--output", "-o", help=".json for the numbers, .html for the report, .pdf .svg .png. Repeatable."),
    ] = None,
    exponent: Annotated[float | None, Option(help="front: fix n in radius ~ time^n. 1 is a constant speed.")] = None,
    region: Annotated[
        list[str] | None, Option(metavar="TOP,LEFT,HEIGHT,WIDTH", help="decay: one region. Repeatable.")
    ] = None,
    components: Annotated[int | None, Option(help="decay: 1 or 2 exponentials.")] = None,
    model: Annotated[str, Option(help="The model whose video is the starting point.")] = "auto",
    device: options.Device = None,
    overwrite: options.Overwrite = False,
    **rig_arguments: Any,
) -> None:
    """Fit a physical model to a streak image: a speed, a phase or a lifetime, with its error."""
    import unfold
    from unfold.analysis.regions import parse_region
    from unfold.analysis.scene_fit import check_scene_options
    from unfold.io.overwrite import check_outputs

    outputs, regions = outputs or [], [parse_region(text) for text in region] if region else None
    scene_options: dict[str, Any] = {"exponent": exponent, "regions": regions, "components": components}
    check_scene_options(scene, scene_options)
    _check_suffixes(outputs, (".json", ".html", *_FIGURE_SUFFIXES))
    check_outputs(outputs, [streak, *rig_arguments.values()], overwrite)
    result = unfold.reconstruct(streak, model=model, device=device, **rig_arguments)
    check_outputs(outputs, result.input_files, overwrite)  # also the images that a rig file names
    scene_fit = unfold.fit_scene(result, scene, **scene_options)
    typer.echo(f"{streak}: {result.summary()}\n\n{scene_fit.summary()}")
    for output in outputs:
        _save_fit(output, result, scene_fit, regions or [], overwrite)
        typer.echo(f"wrote {output}")


def plot(
    result: Annotated[Path, Argument(help="A result directory, or a video that `reconstruct` saved.")],
    figure: Annotated[str, Argument(help="montage, xt, arrival, lifetime, peak, arrival_error or lifetime_error.")],
    output: Annotated[Path, Option("--output", "-o", help="A .pdf, .svg or .png file.")],
    frames: Annotated[str | None, Option(metavar="I,J,...", help="montage: the frames to show.")] = None,
    line: Annotated[str | None, Option(metavar="ROW,COLUMN,ROW,COLUMN", help="xt: its start and end.")] = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Draw a figure for a paper from a saved result."""
    from unfold.analysis import figures
    from unfold.analysis.color_scale import MAP_TITLES
    from unfold.inference.result import load_result
    from unfold.io.overwrite import check_outputs

    if figure not in ("montage", "xt", *MAP_TITLES):
        raise InputError(f"unknown figure {figure!r}; choose from montage, xt, {', '.join(MAP_TITLES)}")
    for option, value, owner in ("--frames", frames, "montage"), ("--line", line, "xt"):
        if value is not None and figure != owner:
            raise InputError(f"{option} applies to the figure {owner} only")
    _check_suffixes([output], _FIGURE_SUFFIXES)
    video_path = _find_video(result)
    check_outputs([output], [video_path], overwrite)
    loaded = load_result(video_path)
    if figure == "montage":
        drawing = figures.plot_montage(loaded, _parse_numbers(frames, int, "--frames"))
    elif figure == "xt":
        drawing = figures.plot_space_time(loaded, _parse_numbers(line, float, "--line"))
    else:
        drawing = figures.plot_map(loaded, figure, _load_map(video_path, loaded, figure))
    figures.save_figure(drawing, output)
    typer.echo(f"wrote {output}")


def _check_suffixes(paths: Sequence[Path], suffixes: Sequence[str]) -> None:
    for path in paths:
        if path.suffix.lower() not in suffixes:
            raise InputError(f"cannot write {path.name}: its extension must be one of {' '.join(suffixes)}")


def _save_fit(path: Path, result: "Result", fit: "SceneFit", regions: Sequence[Any], overwrite: bool) -> None:
    import unfold
    from unfold.io.atomic import write_text

    if path.suffix.lower() == ".html":
        unfold.write_report(result, path, regions, overwrite, fit)
    elif path.suffix.lower() == ".json":
        keys = "scene", "describes_shot", "reduced_chi_squared", "warnings", "parameters", "errors", "units", "times"
        content = {"format": 1} | {key: getattr(fit, key) for key in (*keys, "time_unit")} | {"record": result.record}
        write_text(path, json.dumps(content, indent=1, default=lambda array: array.tolist()))
    else:
        from unfold.analysis.figures import plot_fit, save_figure

        save_figure(plot_fit(fit), path)


def _find_video(path: Path) -> Path:
    if not path.is_dir():
        return path
    for name in _RESULT_NAMES:
        if (path / name).is_file():
            return path / name
    raise InputError(f"{path} holds none of {', '.join(_RESULT_NAMES)}")


def _load_map(video_path: Path, result: "Result", name: str) -> "TimeMaps":
    """Return the video's maps, but with `name` from the result directory, where it was made with the streak image."""
    import unfold

    maps, map_path = unfold.time_maps(result), video_path.with_name(f"{name}.tif")
    if video_path.name in _RESULT_NAMES and map_path.is_file():
        saved: dict[str, Any] = {name: unfold.read_image(map_path).pixels}
        return maps._replace(**saved)
    if name.endswith("_error"):
        raise InputError(f"{name} needs a result directory with its maps; {video_path} alone has no streak image")
    return maps


def _parse_numbers(text: str | None, convert: Callable[[str], Any], option: str) -> list[Any] | None:
    try:
        return None if text is None else [convert(item) for item in text.split(",")]
    except ValueError:
        raise InputError(f"{option} takes numbers that are separated by commas, not {text!r}") from None


COMMANDS: tuple[Callable[..., None], ...] = (fit, plot)
