"""The wall time and peak memory of a block of code."""

import threading
import time
from typing import Self

import psutil
import torch

from unfold.inference.memory import release_freed_memory

_SAMPLING_INTERVAL_SECONDS = 0.05


class Meter:
    """A context manager that measures its block.

    Attributes:
        seconds: The wall time.
        total_megabytes: The peak of resident memory, plus the GPU's.
        megabytes: The same, less the resident memory at the start.
    """

    seconds = megabytes = total_megabytes = 0.0

    def __enter__(self) -> Self:
        release_freed_memory()
        self._process, self._stopped = psutil.Process(), threading.Event()
        self._peak_bytes = self._initial_bytes = self._process.memory_info().rss
        if torch.cuda.is_initialized():
            torch.cuda.reset_peak_memory_stats()
        self._sampler = threading.Thread(target=self._sample_until_stopped)
        self._sampler.start()
        self._start_time = time.perf_counter()
        return self

    def __exit__(self, *_: object) -> None:
        self.seconds = time.perf_counter() - self._start_time
        self._stopped.set()
        self._sampler.join()
        self._sample_memory()
        gpu_bytes = torch.cuda.max_memory_allocated() if torch.cuda.is_initialized() else 0
        self.total_megabytes = (self._peak_bytes + gpu_bytes) / 1e6
        self.megabytes = self.total_megabytes - self._initial_bytes / 1e6

    def _sample_until_stopped(self) -> None:
        while not self._stopped.wait(_SAMPLING_INTERVAL_SECONDS):
            self._sample_memory()

    def _sample_memory(self) -> None:
        self._peak_bytes = max(self._peak_bytes, self._process.memory_info().rss)
