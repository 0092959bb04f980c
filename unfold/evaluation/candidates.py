"""The models that an experiment compares, each with its label and the weights that apply to it."""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from unfold.config.loading import load_config
from unfold.denoisers.registry import NETWORKS
from unfold.errors import InputError


class Candidate(NamedTuple):
    """One model of an experiment."""

    label: str
    model: str
    weights: str | None  # those that replace the model's own


def list_candidates(models: Mapping[str, str], weights: str | None) -> list[Candidate]:
    """Return a candidate for each label and model in `models`.

    A single model always takes `weights`. Of several, only those with a generic denoiser do: a trained model keeps
    the weights that it is being compared for.
    """
    if weights is None or len(models) == 1:
        return [Candidate(label, model, weights) for label, model in models.items()]
    candidates = [
        Candidate(label, model, weights if _uses_generic_denoiser(model) else None) for label, model in models.items()
    ]
    if not any(candidate.weights for candidate in candidates):
        raise InputError(
            f"the weights {weights} apply to none of {', '.join(models)}: of several models, only those with a generic "
            "denoiser (such as pnp-ffdnet) take them"
        )
    return candidates


def _uses_generic_denoiser(model: str) -> bool:
    if model == "auto":  # with weights, it selects pnp-ffdnet
        return True
    if Path(model).suffix.lower() == ".safetensors":
        return False
    config = load_config(model)
    return config.train is None and config.model.denoiser in NETWORKS and config.model.weights in (None, *NETWORKS)
