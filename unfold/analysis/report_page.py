"""The HTML of the report."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from unfold.analysis import report_images
from unfold.analysis.assessment import summarize_errors
from unfold.analysis.color_scale import MAP_TITLES, choose_display_unit, scale_fit_images, scale_map
from unfold.analysis.fit_result import SceneFit, format_parameter, is_per_frame
from unfold.analysis.maps import ShotAnalysis
from unfold.analysis.regions import Region
from unfold.analysis.time_axis import TimeAxis
from unfold.inference.result import Result
from unfold.io.units import format_quantity

_MAX_SLIDER_FRAMES = 200
_MAX_FRAME_SIDE = 320


def render_page(
    result: Result,
    analysis: ShotAnalysis,
    regions: Sequence[Region],
    traces: Mapping[str, np.ndarray],
    fit: SceneFit | None = None,
) -> str:
    """Return one self-contained page. All text from the user is escaped."""
    axis = TimeAxis.from_times(result.times, len(result.video))
    unit, size = choose_display_unit(axis.times, axis.unit)
    times, pixel_size = axis.times / size, result.record["geometry"].get("pixel_size")
    maps = {name: scale_map(analysis.maps, name) for name in MAP_TITLES}
    indices = range(0, len(times), -(-len(times) // _MAX_SLIDER_FRAMES))
    frames = [maps["peak"]._replace(values=result.video[index]) for index in indices]

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("unfold.analysis", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    environment.filters |= {
        "image": report_images.encode_image,
        "color_bar": report_images.encode_color_bar,
        "duration": lambda count: f"{count * axis.interval / size:.3g} {unit}",
        "distance": lambda count: (
            f"{count:.1f} pixels" + (f" ({format_quantity(count * pixel_size, 'm')})" if pixel_size else "")
        ),
    }
    page = environment.get_template("report.html").render(
        title=Path(result.record["inputs"]["streak"]).name,
        metadata=result.record,
        warnings=result.warnings + (fit.warnings if fit else []),
        summary=[line for line in result.summary().splitlines() if not line.startswith("warning:")],
        frames=[report_images.encode_image(frame, _MAX_FRAME_SIDE) for frame in frames],
        captions=[f"frame {i}" + (f", {times[i]:.5g} {unit}" if result.times is not None else "") for i in indices],
        brightest=int(np.argmax([frame.values.sum() for frame in frames])),
        reprojection=_compare_reprojection(result),
        fit=_describe_fit(fit, times, unit) if fit else None,
        maps=maps,
        estimator=analysis.maps.estimator,
        regions=regions,
        traces=report_images.encode_traces(times, unit, traces),
        resolution=summarize_errors(result, analysis),
    )
    return page.encode(errors="replace").decode()  # a file name from another code page is not valid text


def _compare_reprojection(result: Result) -> list[Any]:
    if result.measurement is None:
        return []
    data = result.measurement.views[0]
    measured = result.measurement.rig.to_sensor_orientation(np.where(data.valid, data.image, np.nan))
    return scale_fit_images(measured, result.reprojection())


def _describe_fit(fit: SceneFit, times: np.ndarray, time_unit: str) -> dict[str, Any]:
    curves = {
        name: report_images.encode_curve(times, time_unit, values, fit.errors[name], f"{name} ({fit.units[name]})")
        for name, values in fit.parameters.items()
        if is_per_frame(fit, name)
    }
    return {
        "scene": fit.scene,
        "chi_squared": fit.reduced_chi_squared,
        "describes_shot": fit.describes_shot,
        "rows": {name: format_parameter(fit, name) for name in fit.parameters if name not in curves},
        "curves": curves,
        "images": scale_fit_images(fit.measured, fit.predicted),
    }
