"""Tiny training runs."""

from pathlib import Path

import pytest
import torch

from unfold.training.initial_model import load_training_config
from unfold.training.module import UnfoldingModule
from unfold.training.run import train
from unfold.weights.checkpoint import read_tensors

TINY = {
    "model.iterations": 2,
    "model.options.width": 8,
    "data": {"frames": 4, "height": 16, "width": 16, "batch": 2},
    "validation": {"height": 16, "width": 16},
    "train": {"steps": 6, "validate_every": 3, "validation_batches": 1},
}
# Only the command line hides Lightning's advice.
IGNORE_LIGHTNING_ADVICE = pytest.mark.filterwarnings(
    "ignore::lightning_fabric.utilities.warnings.PossibleUserWarning", "ignore:.*LeafSpec"
)


def load_tiny_config(name="quick", **overrides):
    """Keywords are dotted keys, with `__` for the dot."""
    return load_training_config(name, TINY | {key.replace("__", "."): value for key, value in overrides.items()})


def run_training(name="quick", directory="run", **overrides):
    return train(load_tiny_config(name, **overrides), Path(directory), progress=False)


def read_weights(path):
    """Return all tensors of a model file, or of the model in a run's directory, as one vector."""
    tensors = read_tensors(Path(path, "model.safetensors") if Path(path).is_dir() else Path(path))
    return torch.cat([tensor.flatten() for _, tensor in sorted(tensors.items())])


def call_at_step(monkeypatch, step, function):
    """Call `function` at the start of the training step with this index."""
    training_step = UnfoldingModule.training_step

    def patched_step(module, batch, batch_idx):
        if module.global_step == step:
            function()
        return training_step(module, batch, batch_idx)

    monkeypatch.setattr(UnfoldingModule, "training_step", patched_step)
