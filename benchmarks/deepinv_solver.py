"""PnP-ADMM in deepinv 0.5 with the published FFDNet. deepinv has no CUP physics, so it gets our x-step."""

from pathlib import Path

import deepinv
import numpy as np
import torch
from torch import Tensor

import unfold
from unfold.initializers.back_projection import BackProjection
from unfold.numerics.backend import get_fastest_precision

RHO, FIRST_SIGMA, LAST_SIGMA = 0.01, 60 / 255, 8 / 255  # the defaults of `ModelConfig`


class DeepinvSolver:
    """With `tuned`, the weights are channels-last, and the denoiser runs in bfloat16 if the CPU has it."""

    def __init__(self, weights: Path, tuned: bool) -> None:
        self.network = load_ffdnet(weights)
        self.use_bfloat16 = tuned and get_fastest_precision(torch.device("cpu")) == torch.bfloat16
        if tuned:
            self.network.to(memory_format=torch.channels_last)

    @torch.inference_mode()
    def reconstruct(self, streak: np.ndarray, mask: np.ndarray, iteration_count: int) -> np.ndarray:
        """Return the video (T, H, W) of a noise-free streak image of a scene in 0..1, at a shear of 1."""
        operator = unfold.CUPOperator([unfold.View(torch.from_numpy(mask))], len(streak) - len(mask) + 1)
        measurement = torch.from_numpy(streak)[None]
        shot = unfold.Shot.of(operator, measurement)
        initial = BackProjection().compute_video(shot) * shot.scale
        admm = deepinv.optim.ADMM(
            deepinv.optim.L2(),
            deepinv.optim.PnP(self.denoise),
            stepsize=1 / RHO,
            sigma_denoiser=np.geomspace(FIRST_SIGMA, LAST_SIGMA, iteration_count).tolist(),
            max_iter=iteration_count,
            custom_init=lambda *_: {"est": (initial, torch.zeros_like(initial))},
        )
        return admm(measurement[None], unfold.to_deepinv_physics(operator))[0].numpy()

    def denoise(self, video: Tensor, sigma: float) -> Tensor:
        """Denoise the frames of `video` (1, T, H, W) as one batch."""
        with torch.autocast("cpu", torch.bfloat16, enabled=self.use_bfloat16):
            denoised = self.network(video.transpose(0, 1), sigma)
        return denoised.transpose(0, 1).to(video.dtype)


def load_ffdnet(path: Path) -> torch.nn.Module:
    """Load KAIR's file. Its first layer has one noise channel; deepinv's has four equal ones, of which one is used."""
    network = deepinv.models.FFDNet(pretrained=None, orthogonal_init=False).eval().requires_grad_(False)
    published = torch.load(path, weights_only=True).values()
    for parameter, tensor in zip(network.parameters(), published, strict=True):
        parameter.zero_()[tuple(map(slice, tensor.shape))] = tensor
    return network
