"""The base class and the field types of all config sections."""

from typing import Annotated, Literal

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    NonNegativeFloat,
    PositiveFloat,
)

Fraction = Annotated[float, Field(ge=0, le=1)]
Length = Annotated[int, Field(ge=1, le=4096)]
ScheduleName = Literal["rho", "sigma", "dual_step", "noise_weight"]


def _check_ascending(bounds: tuple[float, float]) -> tuple[float, float]:
    if bounds[0] > bounds[1]:
        raise ValueError("a range is written [lowest, highest]")
    return bounds


# A range [low, high] to sample from; one number sets both bounds.
_RANGE = (BeforeValidator(lambda v: v if isinstance(v, list | tuple) else (v, v)), AfterValidator(_check_ascending))
Lengths = Annotated[tuple[Length, Length], *_RANGE]
Positives = Annotated[tuple[PositiveFloat, PositiveFloat], *_RANGE]
NonNegatives = Annotated[tuple[NonNegativeFloat, NonNegativeFloat], *_RANGE]
Fractions = Annotated[tuple[Fraction, Fraction], *_RANGE]

# One number, or several that are spread over the iterations.
ScheduleValues = Annotated[
    list[NonNegativeFloat], BeforeValidator(lambda v: v if isinstance(v, list | tuple) else [v]), Field(min_length=1)
]


class Section(BaseModel):
    """An immutable section of a config, which rejects unknown keys."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)
