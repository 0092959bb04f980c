"""The model from which a training run starts."""

from collections.abc import Mapping
from typing import Any

import torch

from unfold.config.loading import is_overridden, load_config
from unfold.config.model import ModelConfig
from unfold.config.schema import Config
from unfold.config.train import TrainConfig
from unfold.denoisers.network import Denoiser
from unfold.errors import InputError
from unfold.initializers.base import Initializer
from unfold.solvers import build
from unfold.solvers.base import Solver
from unfold.weights.catalog import check_option_overrides, with_weights
from unfold.weights.lookup import CHECKPOINTS, Name, find_model_weights, find_weights


def load_training_config(name: Name, overrides: Mapping[str, Any]) -> Config:
    """Call `load_config`, reject the overrides that training would discard, and resolve `train.init`."""
    config = load_config(name, overrides)
    train = config.train
    if train is None:
        raise InputError(f"{name} has no `train` section")
    states_weights = is_overridden("model.weights", overrides)
    if not train.init and get_initial_weights(config):
        # In a file, `model.weights` is relative to that file, and `train.init` to the working directory.
        path = None if states_weights else find_model_weights(name)
        init = config.model.weights if path is None or path.parent == CHECKPOINTS else str(path)
        config = config.model_copy(update={"train": train.model_copy(update={"init": init})})
    elif states_weights and config.model.weights not in (None, train.init):
        raise InputError("model.weights has no effect in training; set train.init to start from those weights")
    check_option_overrides(config, overrides)
    return config


def build_model(
    config: Config | ModelConfig, denoiser: Denoiser | None = None, initializer: Initializer | None = None
) -> Solver:
    """Return a model to train. `load_model` returns a trained one.

    Args:
        config: A whole config gives the model from which `train.py` starts: that of `train.init`, or else random
            weights from `train.seed`. Its `model` section alone gives random weights from torch's global generator.
        denoiser: Replaces the denoiser or stage that the config names, and so `train.init`.
        initializer: Replaces the initializer that the config describes.

    Raises:
        InputError: The config names an unknown network or option, or weights that are missing or do not fit.
    """
    if isinstance(config, ModelConfig):
        return build.build_model(config, denoiser, initializer)
    train, initial_weights = config.train or TrainConfig(), get_initial_weights(config)
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(train.seed)
        if initial_weights and denoiser is None:
            model = with_weights(config.model, find_weights(initial_weights))
            model.initializer = initializer or model.initializer
            return model
        model = build.build_model(config.model, denoiser, initializer)
    if _needs_trained_network(train) and denoiser is None and list(model.stages.parameters()):
        key = "train.freeze_denoiser" if train.freeze_denoiser else "train.job self-supervised"
        raise InputError(f"{key} needs a trained network, not random weights: set train.init")
    return model


def get_initial_weights(config: Config) -> str | None:
    """Return `train.init` or, for a network that will not learn from true videos, `model.weights`."""
    train = config.train or TrainConfig()
    return train.init or (config.model.weights if _needs_trained_network(train) else None)


def _needs_trained_network(train: TrainConfig) -> bool:
    return train.freeze_denoiser or train.job == "self-supervised"
