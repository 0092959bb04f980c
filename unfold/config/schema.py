"""Every key of a config. docs/configs.md describes them for users."""

import hashlib
from typing import Any, Literal

from unfold.config.base import Section
from unfold.config.data import DataConfig
from unfold.config.model import ModelConfig
from unfold.config.train import TrainConfig


class Config(Section):
    """A model and its training, as `load_config` returns it.

    Attributes:
        format: The version of the file format.
        description: One line, which `cup-unfold models` prints.
        model: The solver, its stages and its schedules.
        data: The training shots.
        validation: The keys of `data` that differ for validation.
        train: The settings of a training run; None for a model that is only used for reconstruction.
    """

    format: Literal[1] = 1
    description: str = ""
    model: ModelConfig = ModelConfig()
    data: DataConfig = DataConfig()
    validation: dict[str, Any] = {}
    train: TrainConfig | None = None

    def digest(self) -> str:
        """Return a short hash of all settings but the description."""
        return hashlib.sha256(
            self.model_dump_json(exclude={"description"}, exclude_defaults=True).encode()
        ).hexdigest()[:12]
