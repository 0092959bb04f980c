"""The hash that tells whether a stored result is the one that a command asks for."""

import hashlib
import json
from collections.abc import Iterable, Mapping
from functools import cache
from typing import Any

import numpy as np

from unfold.io.hashing import hash_file
from unfold.io.read import split_name


class Fingerprinter:
    """Hashes `settings` with each shot's files. Files count by content, so a moved file is still the same shot."""

    def __init__(self, settings: Mapping[str, Any]) -> None:
        self._settings = json.dumps(settings, sort_keys=True, default=_describe_value)
        self._hash_file = cache(hash_file)  # one HDF5 file may hold all the shots of a batch

    def compute_fingerprint(self, sources: Iterable[str | None]) -> str:
        """Return the SHA-256 of the settings and of the files `sources`, where None is an absent view."""
        descriptions = [None if source is None else self._describe_source(source) for source in sources]
        return hashlib.sha256(json.dumps([self._settings, descriptions]).encode()).hexdigest()

    def _describe_source(self, source: str) -> tuple[str, str | None]:
        path, array_name = split_name(source)
        return self._hash_file(path), array_name


def _describe_value(value: Any) -> object:
    """Return a JSON value for an array or a pydantic model."""
    if isinstance(value, np.ndarray):
        return value.shape, value.dtype.str, hashlib.sha256(value.tobytes()).hexdigest()
    return dict(value)
