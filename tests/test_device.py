"""The choice of the device, with simulated GPUs."""

import pytest
import torch

from unfold.errors import InputError, InputWarning
from unfold.inference.runtime import choose_device

ARCHITECTURES = ["sm_75", "sm_80", "sm_86", "sm_90a", "sm_100", "sm_120", "compute_120"]


def simulate_gpu(monkeypatch, capability):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: ARCHITECTURES)
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda device: "Test GPU")
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: capability)


@pytest.mark.parametrize("capability", [(7, 5), (8, 9), (9, 0), (10, 3), (13, 0)])
def test_gpu_with_kernels_is_chosen(monkeypatch, capability):
    simulate_gpu(monkeypatch, capability)
    assert choose_device() == torch.device("cuda:0")


@pytest.mark.parametrize("capability", [(6, 1), (7, 0), (11, 0)])
def test_gpu_without_kernels_is_not_chosen(monkeypatch, capability):
    simulate_gpu(monkeypatch, capability)
    with pytest.warns(InputWarning, match="using the CPU.*no kernels for Test GPU"):
        assert choose_device() == torch.device("cpu")
    with pytest.raises(InputError, match="no kernels for Test GPU"):
        choose_device("cuda")
