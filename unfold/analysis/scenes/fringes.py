"""Interference fringes whose phase varies in time, as in VISAR."""

import math

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from unfold.analysis.scenes.base import (
    Grid,
    Parameter,
    Preview,
    Quantity,
    Scene,
    Values,
    compute_illumination,
    compute_monomials,
    make_illumination,
    make_intensity,
)

_CANDIDATE_COUNT = 3  # peaks of the reconstruction's spatial spectrum
_SPECTRUM_SIDE = 256
_MIN_FRINGE_COUNT = 1.2  # across the field; anything coarser is illumination
_CURVATURE_PRIOR = 0.2  # fringes at the edge of the field
_PHASOR_ROUGHNESS = 0.3  # of the peak intensity, per frame²: a turning phasor is rough
_PHASE_ROUGHNESS = 0.01  # fringes per frame²
_MIN_VISIBLE_INTENSITY = 0.5  # of its typical value; the phase of dimmer frames is not reported


class Fringes(Scene):
    """intensity(t) · illumination(y, x) · (1 + contrast · cos 2π(carrier(y, x) - phase(t)))."""

    def __init__(self, field_shape: tuple[int, ...], parameters: dict[str, Parameter]) -> None:
        self.field_shape, self.parameters = field_shape, parameters

    def render(self, grid: Grid, values: Values) -> Tensor:
        """Return the fringes as three patterns with a weight in each frame."""
        # The carrier is a polynomial in fringes, of which the linear part counts fringes over half of the field.
        coefficients = torch.cat([values["wave_vector"], values["curvature"]])
        carrier = 2 * math.pi * torch.tensordot(coefficients, compute_monomials(grid, self.field_shape), 1)
        patterns = torch.stack([torch.ones_like(carrier), carrier.cos(), carrier.sin()])
        patterns *= compute_illumination(grid, self.field_shape, values["illumination"])
        return torch.tensordot(torch.stack([values["intensity"], *self.compute_phasor(values)], 1), patterns, 1)

    def compute_phasor(self, values: Values) -> tuple[Tensor, Tensor]:
        """Return the amplitudes (T,) of the carrier's cosine and sine."""
        amplitude, angle = values["contrast"] * values["intensity"], 2 * math.pi * values["phase"]
        return amplitude * angle.cos(), amplitude * angle.sin()

    def report(self, values: Values) -> dict[str, Quantity]:
        """Return the phase at the field's center, which stays constant before and after the visible frames."""
        row_frequency, column_frequency = 2 * values["wave_vector"] / torch.tensor(self.field_shape)
        first, *_, last = _find_visible_frames(self.parameters["intensity"].value).tolist() * 2
        phase = values["phase"][torch.arange(len(values["phase"])).clamp(first, last)]
        return {
            "shift": Quantity(phase[-1] - phase[0], "fringes"),
            "period": Quantity(1 / torch.hypot(row_frequency, column_frequency), "length"),
            "direction": Quantity(torch.atan2(row_frequency, column_frequency).rad2deg(), "degrees"),
            "contrast": Quantity(values["contrast"]),
            "phase": Quantity(phase, "fringes", is_per_frame=True),
            "intensity": Quantity(values["intensity"], "counts", is_per_frame=True),
        }


class _LinearFringes(Fringes):
    """Fringes with a free phasor in each frame. That is linear, so the fit cannot end a whole fringe off."""

    def compute_phasor(self, values: Values) -> tuple[Tensor, Tensor]:
        return values["cosine"], values["sine"]

    def refine(self, values: Values) -> Fringes:
        visible = _find_visible_frames(values["intensity"])
        cosine, sine = values["cosine"][visible], values["sine"][visible]
        turns = np.unwrap(torch.atan2(sine, cosine).numpy()) / (2 * math.pi)
        phase = torch.from_numpy(np.interp(np.arange(len(values["sine"])), visible, turns))
        carrier = ("wave_vector", "curvature", "illumination")
        parameters = {name: self.parameters[name]._replace(value=values[name]) for name in carrier}
        parameters["contrast"] = Parameter(torch.hypot(cosine, sine).sum() / values["intensity"][visible].abs().sum())
        parameters["intensity"] = make_intensity(values["intensity"])
        parameters["phase"] = Parameter(phase, 0.2, roughness=_PHASE_ROUGHNESS)
        return Fringes(self.field_shape, parameters)


def find_fringes(preview: Preview) -> list[Scene]:
    """Return a starting point for each of the strongest spatial frequencies of the reconstruction."""
    video = preview.video
    intensity = video.mean((1, 2))
    deviations = video - intensity[:, None, None]
    power = torch.fft.fft2(deviations[:: math.ceil(len(video) / 24)], (_SPECTRUM_SIDE,) * 2).abs().square().sum(0)
    frequencies = torch.fft.fftfreq(_SPECTRUM_SIDE)
    rows, columns = torch.meshgrid(frequencies * video.shape[1], frequencies * video.shape[2], indexing="ij")
    is_peak = power == F.max_pool2d(F.pad(power[None], (1,) * 4, "circular"), 3, 1)[0]
    # k and -k are the same fringes. This half-plane gives horizontal and vertical ones a stable, positive direction.
    is_candidate = is_peak & (rows + 1.5 * columns > 0) & (torch.hypot(rows, columns) > _MIN_FRINGE_COUNT)

    scenes: list[Scene] = []
    for index in (power * is_candidate).flatten().topk(_CANDIDATE_COUNT).indices:
        wave_vector = torch.stack([rows.flatten()[index], columns.flatten()[index]]) / 2
        carrier = (
            2 * math.pi * torch.tensordot(wave_vector, compute_monomials(preview.grid, preview.field_shape)[:2], 1)
        )
        parameters = {
            "wave_vector": Parameter(wave_vector, 0.2),
            "curvature": Parameter(torch.zeros(3), 0.2, prior=_CURVATURE_PRIOR),
            "illumination": make_illumination(),
            "intensity": make_intensity(intensity),
        }
        peak = parameters["intensity"].scale
        for name, pattern in ("cosine", carrier.cos()), ("sine", carrier.sin()):
            amplitude = 2 * (deviations * pattern).mean((1, 2))
            parameters[name] = Parameter(amplitude, peak, roughness=_PHASOR_ROUGHNESS * peak)
        scenes.append(_LinearFringes(preview.field_shape, parameters))
    return scenes


def _find_visible_frames(intensity: Tensor | float) -> Tensor:
    intensity = torch.as_tensor(intensity).abs()
    return (intensity >= _MIN_VISIBLE_INTENSITY * intensity.quantile(0.75)).nonzero()[:, 0]
