"""The base class of the denoisers that learn a dictionary."""

from os import PathLike
from pathlib import Path

import safetensors
import safetensors.torch
import torch
from torch import Tensor

from unfold.errors import InputError, wrap_read_errors

Dictionary = dict[str, Tensor]
FORMAT = "1"


class DictionaryDenoiser:
    """Codes patches in its `dictionary`. Without one, it learns one from the noisy frames at each call."""

    patch: tuple[int, int]

    def __init__(self, dictionary: str | PathLike[str] | None) -> None:
        self.dictionary = None if dictionary is None else self._read_dictionary(Path(dictionary))

    def learn_dictionary(self, images: Tensor, sigma: float = 0) -> Dictionary:
        """Learn from `images` (..., H, W) on the scale of those to denoise, with noise of `sigma`."""
        return self.fit(images.detach().reshape(-1, *images.shape[-2:]), sigma, torch.Generator().manual_seed(0))

    def __call__(self, video: Tensor, sigma: Tensor) -> Tensor:
        """Denoise `video` (B, T, H, W); see `Denoiser`."""
        return self.code_frames(video, sigma, self.dictionary or self.learn_dictionary(video, float(sigma.mean())))

    def code_frames(self, video: Tensor, sigma: Tensor, dictionary: Dictionary) -> Tensor:
        """Denoise each frame of `video` (..., H, W) with `dictionary`."""
        frames, sigmas = video.flatten(0, -3), sigma.expand(*video.shape[:-2], 1, 1).flatten().tolist()
        dictionary = {name: tensor.to(video) for name, tensor in dictionary.items()}
        denoised = [self.code_image(frame, level, dictionary) for frame, level in zip(frames, sigmas, strict=True)]
        return torch.stack(denoised).view(video.shape)

    def fit(self, images: Tensor, sigma: float, generator: torch.Generator) -> Dictionary:
        """Learn a dictionary from `images` (N, H, W), sampling patches with `generator`."""
        raise NotImplementedError

    def code_image(self, image: Tensor, sigma: float, dictionary: Dictionary) -> Tensor:
        """Denoise `image` (H, W) by sparse coding of its patches in `dictionary`."""
        raise NotImplementedError

    def to_bytes(self, dictionary: Dictionary) -> bytes:
        """Serialize `dictionary` as a safetensors file."""
        tensors = {name: tensor.cpu().contiguous() for name, tensor in dictionary.items()}
        return safetensors.torch.save(tensors, self._get_metadata())

    def _get_metadata(self) -> dict[str, str]:
        return {"format": FORMAT, "denoiser": type(self).__name__.lower(), "patch": "{} x {}".format(*self.patch)}

    def _read_dictionary(self, path: Path) -> Dictionary:
        with wrap_read_errors(path), safetensors.safe_open(path, "pt") as file:
            stored = file.metadata() or {}
            expected = [f"{key} {value}" for key, value in self._get_metadata().items() if stored.get(key) != value]
            if expected:
                raise InputError(f"{path} is not a dictionary with {', '.join(expected)}")
            return safetensors.torch.load(path.read_bytes())
