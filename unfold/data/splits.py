"""The division of a data set's files into training, validation and test files."""

import hashlib
from collections.abc import Sequence
from typing import Literal, Protocol, TypeVar, get_args

import numpy as np

from unfold.config.data import SplitConfig
from unfold.errors import InputError

Split = Literal["train", "validation", "test"]
SPLITS: tuple[Split, ...] = get_args(Split)


class DataFile(Protocol):
    """One item of a data set, with the `name` that the user knows it by and the `digest` of its values."""

    name: str
    digest: bytes


File = TypeVar("File", bound=DataFile)


def compute_digest(values: np.ndarray) -> bytes:
    """Return a hash of the values, whatever type they are stored in."""
    return hashlib.sha256(np.ascontiguousarray(values, np.float32).data).digest()


def split_files(
    files: Sequence[File], config: SplitConfig, key: str, min_validation_count: int = 1
) -> dict[Split, list[File]]:
    """Divide the `files` of the config key `key`, with none for validation if `min_validation_count` is 0.

    The division depends on the values alone: copies of a file share its split, and names and order do not matter.
    """
    digests = sorted(
        {file.digest for file in files}, key=lambda d: hashlib.sha256(b"%d %b" % (config.seed, d)).digest()
    )
    test_count = max(1, round(config.test * len(digests))) if config.test else 0
    validation_count = min_validation_count and max(min_validation_count, round(config.validation * len(digests)))
    training_count = len(digests) - test_count - validation_count
    if training_count < 1:
        raise InputError(
            f"{key}: data.split holds out {test_count + validation_count} files, which leaves none of "
            f"{len(digests)} different ones for training; add files, or lower data.split.test"
        )
    split_by_digest = dict.fromkeys(digests[:test_count], "test") | dict.fromkeys(digests[-training_count:], "train")
    ordered = sorted(files, key=lambda file: file.digest)
    return {
        split: [file for file in ordered if split_by_digest.get(file.digest, "validation") == split] for split in SPLITS
    }
