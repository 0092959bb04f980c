"""The files that `cup-unfold evaluate` and `cup-unfold ablate` take."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, NonNegativeInt, PositiveFloat, PositiveInt

from unfold.config.base import Section


def _to_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _label_models(models: Any) -> Any:
    """Convert models, each `MODEL` or `LABEL=MODEL`, to a mapping from labels. A path may contain `=` too."""
    if isinstance(models, dict):
        return models
    labelled: dict[str, str] = {}
    for name in map(str, _to_list(models)):
        match = None if Path(name).exists() else re.fullmatch(r"([^=/\\]+)=(.+)", name)
        label, model = match.groups() if match else (name, name)
        if labelled.setdefault(label, model) != model:
            raise ValueError(f"the label {label} is given to two models")
    return labelled


_SEVERAL = (BeforeValidator(_to_list), Field(min_length=1))


class Experiment(Section):
    """Every model on every scene, for each combination of `frames`, `mask` and `peak`."""

    format: Literal[1] = 1
    description: str = ""
    scenes: Annotated[list[str], *_SEVERAL]
    models: Annotated[dict[str, str], BeforeValidator(_label_models), Field(min_length=1)] = {"auto": "auto"}
    weights: str | None = None
    frames: Annotated[list[PositiveInt], *_SEVERAL] = [8]
    mask: Annotated[list[str], *_SEVERAL] = ["binary"]  # binary, grey, or a file
    peak: Annotated[list[PositiveFloat | None], *_SEVERAL] = [None]  # counts; none for shots without noise
    psnr: Literal["frames", "film"] = "frames"
    convergence: bool = False
    seed: Annotated[int, Field(ge=0, lt=2**63)] = 0


class Study(Section):
    """One training run of `base` for each point of the `grid`, and each seed."""

    format: Literal[1] = 1
    description: str = ""
    base: str
    settings: dict[str, Any] = {}  # for every run, with dotted keys
    grid: Annotated[dict[str, Annotated[list[Any], *_SEVERAL]], Field(min_length=1)]
    seeds: Annotated[list[NonNegativeInt], *_SEVERAL] = [0, 1]


def is_experiment(name: str) -> bool:
    """Return whether an argument of `evaluate` names an experiment, and not a scene."""
    return Path(name).suffix.lower() in (".yaml", ".yml") or (
        name.startswith("experiments/") and not Path(name).exists()
    )
