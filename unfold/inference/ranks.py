"""Sharing independent jobs between the processes that `torchrun` starts."""

import os
from collections.abc import Sequence
from typing import TypeVar

Job = TypeVar("Job")


def shard_for_rank(jobs: Sequence[Job]) -> Sequence[Job]:
    """Return the jobs of this process: all of them, outside `torchrun`."""
    return jobs[int(os.environ.get("RANK", 0)) :: int(os.environ.get("WORLD_SIZE", 1))]


def get_local_rank() -> int:
    """Return the index of this process on its machine, which is that of its GPU."""
    return int(os.environ.get("LOCAL_RANK", 0))
