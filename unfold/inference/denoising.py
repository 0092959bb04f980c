"""`unfold.denoise`: any of the denoisers, on an image in its own units."""

import math
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from unfold.denoisers.dictionary import DictionaryDenoiser
from unfold.denoisers.network import Denoiser
from unfold.denoisers.noise_level import estimate_sigma
from unfold.denoisers.registry import NETWORKS, construct, find_denoiser
from unfold.errors import InputError
from unfold.inference.precision import PROBE_SIGMA, check_precision, configure_precision
from unfold.inference.runtime import Name, choose_device
from unfold.io.atomic import atomic_write
from unfold.io.limits import format_shape
from unfold.io.overwrite import check_outputs
from unfold.io.read import Source, as_array, as_image, is_path, read_image
from unfold.numerics.filters import compute_local_mean
from unfold.numerics.tensors import to_tensor
from unfold.weights.catalog import load_network

_MAX_SIGMA = 60 / 255  # relative to the image's range; the networks are not trained much beyond it


@torch.inference_mode()
def denoise(
    image: Source,
    denoiser: str | Denoiser = "ffdnet",
    sigma: float | None = None,
    *,
    reference: Source = None,
    save_dictionary: Name | None = None,
    overwrite: bool = False,
    weights: Name | None = None,
    device: str | torch.device | None = None,
    precision: str = "auto",
    **options: Any,
) -> np.ndarray:
    """Remove white noise from an image, or from each frame of a stack.

    Args:
        image: An array, tensor or path of shape (H, W) or (T, H, W), in any units.
        denoiser: A denoiser's name, or a function `denoiser(video, sigma)`.
        sigma: The standard deviation of the noise, in the units of `image`; estimated by default.
        reference: A clean, similar image (H, W) from which `msbtd` or `ksvd` learns its dictionary.
        save_dictionary: A `.safetensors` file for that dictionary, to give as the option `dictionary` later.
        overwrite: Whether `save_dictionary` may replace an existing file.
        weights: A checkpoint or published weights for `ffdnet`, `dncnn` or `ircnn`.
        device: `"cpu"` or `"cuda"`; by default CUDA where it is usable.
        precision: The networks' dtype: `"auto"`, `"float32"` or `"bfloat16"`.
        **options: The arguments of the named denoiser.

    Returns:
        The denoised image in float32, with the shape and units of `image`.

    Raises:
        InputError: The image is not grey, or an argument is invalid or has no effect on the denoiser.
    """
    pixels = as_array(read_image(image).pixels if is_path(image) else image, "the image")
    if pixels.ndim not in (2, 3) or (pixels.ndim == 3 and pixels.shape[-1] in (3, 4)):
        raise InputError(f"the image is {format_shape(pixels.shape)}, not a grey image or a stack (T, H, W) of them")
    if sigma is not None and not 0 <= sigma < math.inf:
        raise InputError(f"sigma must be 0 or more, not {sigma}")
    device = choose_device(device)
    frames = to_tensor(pixels).reshape(-1, *pixels.shape[-2:]).to(device)
    if sigma is None:
        sigma = estimate_sigma(frames)
    smoothed = compute_local_mean(frames, 3)
    offset, scale = float(smoothed.min()), max(float(smoothed.max() - smoothed.min()), sigma / _MAX_SIGMA)
    if precision == "auto" and sigma < PROBE_SIGMA * scale:  # bfloat16's rounding would be comparable to the noise
        precision = "float32"

    method = _create_denoiser(denoiser, weights, device, precision, options)
    if (reference is not None or save_dictionary) and not isinstance(method, DictionaryDenoiser):
        raise InputError(f"the denoiser {denoiser} learns no dictionary from a reference; msbtd and ksvd do")
    if reference is not None and options.get("dictionary"):
        raise InputError("`dictionary` has no effect with `reference`, from which a new one is learned")
    if save_dictionary:
        check_outputs([Path(save_dictionary)], [image, reference, options.get("dictionary")], overwrite)
    if sigma == 0:
        if save_dictionary:
            raise InputError("`save_dictionary` has no effect with a sigma of 0, since nothing is denoised")
        return pixels.astype(np.float32)

    if reference is not None:
        reference_pixels = to_tensor(as_image(reference, "the reference").pixels).to(device)
        method.dictionary = method.learn_dictionary(reference_pixels / scale)
    elif save_dictionary and not method.dictionary:
        method.dictionary = method.learn_dictionary(frames / scale, sigma / scale)
    denoised = method(((frames - offset) / scale)[None], frames.new_tensor(sigma / scale))
    if save_dictionary:
        with atomic_write(Path(save_dictionary)) as temporary_path:
            temporary_path.write_bytes(method.to_bytes(method.dictionary))
    return (denoised * scale + offset).reshape(pixels.shape).cpu().numpy()


def _create_denoiser(
    denoiser: str | Denoiser, weights: Name | None, device: torch.device, precision: str, options: dict[str, Any]
) -> Any:
    if denoiser in NETWORKS and weights is None and not options:
        return _get_shipped_network(denoiser, device, precision)
    if isinstance(denoiser, str) and (denoiser in NETWORKS or weights is not None):
        return _prepare_network(denoiser, device, precision, weights, options)
    check_precision(precision, has_network=False)
    if isinstance(denoiser, str):
        return construct(find_denoiser(denoiser), options)
    if weights is not None or options:
        raise InputError(f"`{next(iter(options), 'weights')}` has no effect on a denoiser that is given as a function")
    return denoiser


def _prepare_network(
    name: str, device: torch.device, precision: str, weights: Name | None = None, options: dict[str, Any] | None = None
) -> nn.Module:
    network = load_network(name, weights, options or {})
    configure_precision(network, device, precision)
    return network


_get_shipped_network = lru_cache(_prepare_network)
