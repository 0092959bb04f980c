"""`train.minibatches`: one batch is simulated and initialized, and then serves several optimizer steps.

The spline fit runs four times as many tensor operations as the stages, whatever the batch size. A GPU waits for each.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from lightning_utilities.core.apply_func import apply_to_collection
from torch import Tensor
from torch.utils.data import Dataset

from unfold.config.train import TrainConfig
from unfold.data.batch import Batch
from unfold.initializers.base import VideoEstimate
from unfold.solvers.base import Solver
from unfold.training.tasks import Prediction, Task, predict_from_initial


class Minibatch(NamedTuple):
    """Part `part_index` of `part_count` of a batch. `batch` is None if an earlier minibatch has delivered it."""

    batch: Batch | None
    part_index: int
    part_count: int


class MinibatchDataset(Dataset[Minibatch]):
    """Each item of `batches` as `part_count` consecutive items."""

    def __init__(self, batches: Dataset[Batch], part_count: int) -> None:
        self.batches, self.part_count = batches, part_count

    def __getitem__(self, key: Any) -> Minibatch:
        """`key` is the index of the item, and whether it is the first: a resumed run may start within a batch."""
        index, is_first = key
        batch_index, part_index = divmod(index, self.part_count)
        batch = self.batches[batch_index] if is_first or not part_index else None
        return Minibatch(batch, part_index, self.part_count)


def mark_first(indices: range) -> Iterator[tuple[int, bool]]:
    """Return the keys of a `MinibatchDataset`."""
    return ((index, index == indices.start) for index in indices)


class InitializedBatch:
    """The shots of a batch, with their truth and their initial estimates."""

    @torch.no_grad()
    def __init__(self, model: Solver, batch: Batch) -> None:
        self.task = Task.from_batch(batch)
        self.initial = model.render_initial(self.task.shot)

    def predict_part(self, model: Solver, part_index: int, part_count: int, config: TrainConfig) -> Prediction:
        """Solve every `part_count`th shot. The shots of a batch with fewer than that are used again."""
        first = part_index % len(self.task.truth)

        def select(tensor: Tensor) -> Tensor:
            return tensor if len(tensor) == 1 else tensor[first::part_count].contiguous()

        fields = self.task, self.initial.video, self.initial.uncertainty
        task, video, uncertainty = apply_to_collection(fields, Tensor, select)
        shot = task.shot._replace(operator=task.shot.operator.map_images(select, select))
        return predict_from_initial(model, task._replace(shot=shot), VideoEstimate(video, uncertainty), config)
