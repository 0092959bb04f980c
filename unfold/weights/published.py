"""Published FFDNet, DnCNN and IRCNN weights, in KAIR's and IPOL's layouts."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_weights

from unfold.config.model import ModelConfig
from unfold.denoisers.registry import find_denoiser
from unfold.errors import InputError

_Layer = tuple[Tensor, Tensor]  # weight and bias

# A state dict does not store the epsilon of its batch norms. KAIR, whose layers are in `model`, sets its own.
_KAIR_EPSILON, _DEFAULT_EPSILON = 1e-4, 1e-5
_BLIND_DNCNN_MAX_LEVEL = 55


def convert_published(state: Any, path: Path, options: Mapping[str, Any]) -> tuple[ModelConfig, dict[str, Tensor]]:
    """Convert the contents `state` of the file `path` to a config and the state dict of its denoiser.

    Of the stated `options`, only a DnCNN's `level` and `blind` are read: its file does not store them.
    """
    try:
        name, architecture, layers = _detect_architecture(state.get("state_dict", state))
        with torch.random.fork_rng(devices=[]):
            network = find_denoiser(name)(**architecture)
        convolutions = [module for module in network.modules() if isinstance(module, nn.Conv2d)]
        for convolution, (weight, bias) in zip(convolutions, layers, strict=True):
            convolution.load_state_dict({"weight": weight, "bias": bias})
    except (AttributeError, LookupError, RuntimeError, TypeError, ValueError) as error:
        raise InputError(f"{path} is not a grey FFDNet, DnCNN or IRCNN in KAIR's or IPOL's layout") from error
    if name == "dncnn":
        architecture |= _get_dncnn_level(path, options)
    return ModelConfig(denoiser=name, options=architecture), network.state_dict()


def _get_dncnn_level(path: Path, options: Mapping[str, Any]) -> dict[str, Any]:
    """Return the options `level` and `blind`, as stated or else from KAIR's file names."""
    name = path.stem.lower()
    if options.get("blind", re.search(r"blind|dncnn3(?!\d)", name)):
        return {"level": options.get("level", _BLIND_DNCNN_MAX_LEVEL), "blind": True}
    if "level" in options:
        return {"level": options["level"]}
    match = re.search(r"dncnn[_-]?([1-9]\d)(?!\d)", name)
    if match is None:
        raise InputError(
            f"{path} does not state the noise level that this DnCNN is trained for: set the option `level` "
            "(model.options.level in a config), or name the file like dncnn_25.pth or dncnn_gray_blind.pth"
        )
    return {"level": int(match[1])}


def _detect_architecture(state: dict) -> tuple[str, dict[str, Any], list[_Layer]]:
    """Return the denoiser's name, its options and its layers, from the keys and shapes of `state`."""
    if all(isinstance(value, dict) for value in state.values()):  # IRCNN: network k is for σ = 2k + 2
        layers = [layer for key in sorted(state, key=int) for layer in _extract_layers(state[key])]
        return "ircnn", {"levels": [2 * k + 2 for k in range(len(state))], "width": len(layers[0][0])}, layers
    if "out_conv.weight" in state:
        raise ValueError("deepinv's DnCNN has the same shapes as KAIR's, but the opposite sign")
    layers = _extract_layers(state)
    weight, bias = layers[0]
    size = {"width": len(weight), "depth": len(layers)}
    if weight.shape[1] == 1:
        return "dncnn", size, layers
    if any("intermediate_dncnn" in key for key in state):  # IPOL: the noise map is the first channel, not the last
        return "ffdnet", size | {"predicts": "noise"}, [(weight.roll(-1, 1), bias), *layers[1:]]
    return "ffdnet", size | {"predicts": "image"}, layers


def _extract_layers(state: dict[str, Tensor]) -> list[_Layer]:
    """Return the convolutions in order, each fused with the batch norm that follows it."""
    layers: list[_Layer] = []
    for key, weight in state.items():
        if not key.endswith("weight"):
            continue
        prefix = key.removesuffix("weight")
        bias = state.get(f"{prefix}bias", torch.zeros(len(weight)))
        if weight.ndim == 1:
            epsilon = _KAIR_EPSILON if re.search(r"\bmodel\.\d+\.$", prefix) else _DEFAULT_EPSILON
            mean, variance = state[f"{prefix}running_mean"], state[f"{prefix}running_var"]
            weight, bias = fuse_conv_bn_weights(*layers.pop(), mean, variance, epsilon, weight, bias)
        layers.append((weight, bias))
    return layers
