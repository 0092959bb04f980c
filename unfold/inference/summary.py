"""The text that describes a result."""

from typing import Any

import numpy as np

from unfold.io.limits import format_shape
from unfold.io.units import format_time

# Per geometry setting: its nominal value, and the format of any other value.
_GEOMETRY_FORMATS = {
    "tilt": (0, "tilt {:+.2f} degrees"),
    "rotation": (0, "rotation {:+.2f} degrees"),
    "magnification": (1, "magnification {:.3f}"),
    "defocus": (0, "defocus {:.2f} pixels"),
}


def format_summary(shape: tuple[int, ...], times: np.ndarray | None, metadata: dict[str, Any]) -> str:
    """Describe a video of `shape`. Keys that the metadata of an earlier version lacks are skipped."""
    geometry = metadata["geometry"]
    interval = f", {format_time(np.diff(times).mean())} apart" if times is not None and len(times) > 1 else ""
    reason = f" (auto: {metadata['chosen_because']})" if metadata["chosen_because"] else ""
    correlation = geometry.get("noise_correlation")
    lines = [
        f"{shape[0]} frames of {format_shape(shape[1:])}{interval}",
        *(f"warning: {warning}" for warning in metadata.get("warnings", [])),
        f"model: {metadata['model']}{reason}",
        f"sweep: assumed {geometry['sweep']}; if it ran the other way, the video plays backwards",
        f"noise: variance = {geometry['gain']:.3g} x counts + {geometry['read_noise']:.3g}^2"
        + (f", blurred over {correlation:.2g} pixels" if correlation else ""),
    ]
    if geometry["offset"]:
        lines.append(f"offset across the sweep: {geometry['offset']:+g} pixels")
    deviations = [
        template.format(geometry[name])
        for name, (nominal, template) in _GEOMETRY_FORMATS.items()
        if geometry.get(name) not in (None, nominal)
    ]
    if deviations:
        lines.append(f"geometry: {', '.join(deviations)}")
    if metadata.get("background"):
        lines.append(f"background removed: {metadata['background']:+.3g} on average")
    counts = {"saturated": metadata["saturated_pixels"], "defective": metadata.get("defective_pixels")}
    if any(counts.values()):
        lines.append(f"left out: {', '.join(f'{count} {kind} pixels' for kind, count in counts.items() if count)}")
    if metadata.get("unused_settings"):
        lines.append(f"not used for this shot: {', '.join(metadata['unused_settings'])}")
    return "\n".join(lines)
