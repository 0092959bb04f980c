"""`train.prune`: remove the hidden channels of `spacetime` stages that contribute least.

A removed channel keeps its place in the checkpoint, with outgoing weights of exactly 0. Inference skips it.
"""

from typing import Any

import pytorch_lightning as pl
import torch
from torch import Tensor, nn
from torch.utils.hooks import RemovableHandle

from unfold.errors import InputError
from unfold.numerics.backend import VECTOR_CHANNELS
from unfold.stages.spacetime import SpaceTimeBlock

PROBE_STEPS = 20  # of training, over which each channel's contribution is measured


def list_pruned_layers(model: nn.Module) -> list[nn.Conv3d]:
    """Return the convolutions whose input channels can be removed."""
    blocks = (module for module in model.modules() if isinstance(module, SpaceTimeBlock))
    layers = [layer for block in blocks for layer in block.across_time if isinstance(layer, nn.Conv3d)]
    if not layers:
        raise InputError("train.prune needs a model whose denoiser is spacetime")
    return layers


def select_channels(energies: list[Tensor], fraction: float) -> list[Tensor]:
    """Return which channels of each layer to keep, so that about `fraction` of all are removed, in whole groups."""
    rankings = [energy.sort() for energy in energies]
    group_energies = [torch.stack([group.sum() for group in each.values.split(VECTOR_CHANNELS)]) for each in rankings]
    ordered = torch.cat(group_energies).sort().values
    threshold = ordered[min(round(fraction * len(ordered)), len(ordered) - 1)]
    return [
        ranking.indices.argsort() >= VECTOR_CHANNELS * (groups < threshold).sum()
        for ranking, groups in zip(rankings, group_energies, strict=True)
    ]


class ChannelPruning(pl.Callback):
    """Measure the channels during the first `PROBE_STEPS` steps, then hold `fraction` of them at 0."""

    def __init__(self, model: nn.Module, fraction: float) -> None:
        self._layers, self._fraction = list_pruned_layers(model), fraction
        self._energies = [torch.zeros(layer.in_channels) for layer in self._layers]
        self._kept: list[Tensor] = []
        self._hooks: list[RemovableHandle] = []

    def on_train_batch_start(self, trainer: pl.Trainer, *arguments: Any) -> None:
        """Measure this batch, unless the channels are selected."""
        layers = [] if self._kept else self._layers
        self._hooks = [layer.register_forward_pre_hook(self._add_energy) for layer in layers]

    def on_train_batch_end(self, trainer: pl.Trainer, module: pl.LightningModule, *arguments: Any) -> None:
        """Select the channels when it is time, and undo the optimizer's update of the removed ones."""
        for hook in self._hooks:
            hook.remove()
        if not self._kept and trainer.global_step >= min(PROBE_STEPS, trainer.max_steps):
            self._kept = trainer.strategy.broadcast(select_channels(self._energies, self._fraction))
        for layer, kept in zip(self._layers, self._kept, strict=False):
            layer.weight.data *= kept.to(layer.weight).view(-1, 1, 1, 1)

    def state_dict(self) -> dict[str, Any]:
        """Return the measurements and the selection."""
        return {"energies": self._energies, "kept": self._kept}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Restore them."""
        self._energies, self._kept = state_dict["energies"], state_dict["kept"]

    @torch.no_grad()
    def _add_energy(self, layer: nn.Module, inputs: tuple[Tensor]) -> None:
        """Add the mean square that each input channel would give the output if its values were uncorrelated."""
        assert isinstance(layer, nn.Conv3d)
        energy = inputs[0].float().square().mean((0, 2, 3, 4)) * layer.weight.square().sum((0, 2, 3, 4))
        self._energies[self._layers.index(layer)] += energy.cpu()
