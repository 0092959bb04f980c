"""`train.prune`, and inference with pruned channels."""

import pytest
import torch
from training_helpers import IGNORE_LIGHTNING_ADVICE, read_weights, run_training

import unfold
from unfold.training.pruning import PROBE_STEPS, list_pruned_layers, select_channels

pytestmark = IGNORE_LIGHTNING_ADVICE
SETTINGS = {"model__denoiser": "spacetime", "model__options": {"width": 16}, "train__steps": PROBE_STEPS + 3}


def test_weakest_groups_of_channels_are_removed():
    energies = [torch.arange(16.0).flip(0), torch.full((16,), 0.01), torch.full((16,), 100.0)]
    kept = select_channels(energies, 0.5)
    assert [each.tolist() for each in kept] == [[True] * 8 + [False] * 8, [False] * 16, [True] * 16]


@pytest.mark.parametrize("height", [24, 22])  # an even and an odd number of patches
def test_inference_that_skips_channels_equals_dense_computation(height):
    model = unfold.load_model("cup-fast")
    for count, layer in enumerate(list_pruned_layers(model)):
        layer.weight.data[:, torch.randperm(32)[: 2 * count]] = 0
    operator = unfold.CUPOperator((torch.rand(height, 24) > 0.5).float(), 6)
    shot = unfold.Shot.of(operator, operator(torch.rand(2, 6, height, 24)))
    with torch.no_grad():
        torch.testing.assert_close(model.eval()(shot), model.train()(shot), atol=1e-3, rtol=1e-3)


def test_training_holds_pruned_channels_at_zero_and_resumes():
    model = unfold.load_model(run_training(directory="whole", train__prune=0.5, **SETTINGS).checkpoint)
    is_used = torch.cat([layer.weight.abs().sum((0, 2, 3, 4)) > 0 for layer in list_pruned_layers(model)])
    assert is_used.float().mean() == 0.5
    run_training(train__prune=0.5, train__minutes=1e-6, **SETTINGS)
    run_training(train__prune=0.5, **SETTINGS)
    assert torch.equal(read_weights("run"), read_weights("whole"))


def test_other_networks_are_refused():
    with pytest.raises(unfold.InputError, match="spacetime"):
        run_training("ffdnet", train__prune=0.5)
