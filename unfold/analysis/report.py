"""The report on a result, and its maps and traces as files."""

from collections.abc import Sequence
from os import PathLike
from pathlib import Path

import numpy as np

from unfold.analysis.color_scale import MAP_TITLES
from unfold.analysis.fit_result import SceneFit
from unfold.analysis.maps import analyze_shot
from unfold.analysis.regions import Region, find_brightest_regions
from unfold.analysis.time_axis import TimeAxis
from unfold.inference.result import Result
from unfold.io.atomic import write_text
from unfold.io.overwrite import check_outputs
from unfold.io.write_image import write_image

REPORT_FILES = (*(f"{name}.tif" for name in MAP_TITLES), "traces.csv", "report.html")


def write_report(
    result: Result,
    path: str | PathLike[str],
    regions: Sequence[Sequence[int]] = (),
    overwrite: bool = False,
    fit: SceneFit | None = None,
) -> None:
    """Write one HTML page with the video, its maps and their errors, time traces, and how it was made.

    Args:
        result: A reconstruction.
        path: The file to write. It needs no network to be viewed.
        regions: Rectangles (top, left, height, width) in pixels to trace. By default, a few bright spots.
        overwrite: Whether to replace an existing file. An input of `result` is never replaced.
        fit: A result of `fit_scene`, to show as well.

    Raises:
        InputError: The file exists already or is an input, or a region is not inside the field.
    """
    from unfold.analysis.report_page import render_page  # imports Matplotlib, which is slow

    check_outputs([Path(path)], result.input_files, overwrite)
    rectangles, traces = _trace_regions(result, regions)
    write_text(Path(path), render_page(result, analyze_shot(result), rectangles, traces, fit))


def write_report_files(result: Result, directory: Path, regions: Sequence[Region]) -> None:
    """Write the `REPORT_FILES` into `directory`."""
    from unfold.analysis.report_page import render_page

    rectangles, traces = _trace_regions(result, regions)
    analysis, pixel_size = analyze_shot(result), result.record["geometry"].get("pixel_size")
    for name in MAP_TITLES:
        unit = "counts" if name == "peak" else analysis.maps.unit
        write_image(directory / f"{name}.tif", getattr(analysis.maps, name), unit, pixel_size)
    axis = TimeAxis.from_times(result.times, len(result.video))
    table, header = np.column_stack([axis.times, *traces.values()]), ",".join([f"time ({axis.unit})", *traces])
    np.savetxt(directory / "traces.csv", table, "%.8g", ",", header=header, comments="")
    write_text(directory / "report.html", render_page(result, analysis, rectangles, traces))


def _trace_regions(result: Result, regions: Sequence[Sequence[int]]) -> tuple[list[Region], dict[str, np.ndarray]]:
    rectangles = [Region(*region) for region in regions] or find_brightest_regions(result.video.max(0))
    labeled = {"whole field": Region(0, 0, *result.video.shape[1:])}
    for number, region in enumerate(rectangles, 1):
        labeled[f"{number}: {region.height} x {region.width} at row {region.top} column {region.left}"] = region
    return rectangles, {label: region.trace(result.video) for label, region in labeled.items()}
