"""Named parameters as one vector, and their priors."""

from collections.abc import Mapping

import torch
import torch.nn.functional as F
from torch import Tensor

from unfold.analysis.scenes.base import Parameter, Values

_MAX_KNOT_COUNT = 160  # a function of time in a longer shot is interpolated linearly between this many values
_WEAK_PRIOR = 1e3  # in units of a parameter's scale; it makes an undetermined parameter's error large, not infinite


class ParameterVector:
    """Maps between `Values` and a float64 vector of the free parameters, each in units of its scale."""

    def __init__(self, parameters: Mapping[str, Parameter], frame_count: int) -> None:
        knot_count = min(frame_count, _MAX_KNOT_COUNT)
        self.basis = _resample(torch.eye(knot_count, dtype=torch.float64), frame_count).T.round(decimals=9)  # (T, K)
        self.parameters, self.slices, self._values = parameters, {}, {}
        size = 0
        for name, parameter in parameters.items():
            value = torch.as_tensor(parameter.value, dtype=torch.float64)
            self._values[name] = value if parameter.roughness is None else _resample(value[None], knot_count)[0]
            if parameter.prior:
                self.slices[name] = slice(size, size + self._values[name].numel())
                size = self.slices[name].stop
        self.initial = torch.cat([self._values[name].flatten() / parameters[name].scale for name in self.slices])

        # Each row of the roughness matrix is a second difference in time, in units of its typical size.
        self.prior_precision, rows = torch.empty_like(self.initial), []
        for name, indices in self.slices.items():
            parameter = parameters[name]
            self.prior_precision[indices] = min(parameter.prior / parameter.scale, _WEAK_PRIOR) ** -2
            if parameter.roughness is not None:
                differences = torch.eye(size, dtype=torch.float64)[indices].diff(2, 0)
                rows.append(differences * parameter.scale / parameter.roughness)
        self.roughness = torch.cat([self.initial.new_zeros(0, size), *rows])

    def unpack(self, vector: Tensor, dtype: torch.dtype = torch.float32) -> Values:
        """Return all parameters by name, with functions of time at every frame."""
        values = {}
        for name, parameter in self.parameters.items():
            value = self._values[name]
            if name in self.slices:
                value = vector[self.slices[name]].view(value.shape) * parameter.scale
            values[name] = (value if parameter.roughness is None else self.basis @ value).to(dtype)
        return values


def _resample(rows: Tensor, length: int) -> Tensor:
    return F.interpolate(rows[None], length, mode="linear", align_corners=True)[0]
