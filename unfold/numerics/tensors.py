"""Moving arrays into tensors, and tensors to a device."""

import numpy as np
import torch
from torch import Tensor


def to_tensor(array: np.ndarray) -> Tensor:
    """Return a contiguous float32 copy of `array`."""
    return torch.from_numpy(np.array(array, np.float32, order="C"))


def copy_to_device(values: Tensor, like: Tensor) -> Tensor:
    """Copy CPU `values` to the device and floating-point type of `like`, without synchronizing a CUDA stream."""
    values = values.to(like.dtype) if values.is_floating_point() else values
    return values.pin_memory().to(like.device, non_blocking=True) if like.is_cuda else values.to(like.device)


def compute_ramp(values: Tensor, start: float, stop: float) -> Tensor:
    """Return a weight that changes linearly from 0 at `start` to 1 at `stop`, and is constant beyond them."""
    return ((values - start) / (stop - start)).clamp(0, 1)
