"""The shots of a config, for Lightning."""

from collections.abc import Callable, Iterator
from typing import Any

import pytorch_lightning as pl
from torch.utils.data import DataLoader, DistributedSampler

from unfold.config.loading import validate_config
from unfold.config.schema import Config
from unfold.config.train import TrainConfig
from unfold.data.splits import Split
from unfold.errors import InputError
from unfold.training.minibatches import MinibatchDataset, mark_first
from unfold.training.sources import DataSources


class _StepSampler(DistributedSampler[Any]):
    """`length` indices from `get_start()` on. Lightning leaves the batches of a `DistributedSampler` to the ranks."""

    def __init__(
        self, length: int, get_start: Callable[[], int], to_keys: Callable[[range], Iterator[Any]] = iter
    ) -> None:
        self._length, self._get_start, self._to_keys = length, get_start, to_keys

    def __iter__(self) -> Iterator[Any]:
        start = self._get_start()
        return self._to_keys(range(start, start + self._length))

    def __len__(self) -> int:
        return self._length


class ShotDataModule(pl.LightningDataModule):
    """Training, validation and test shots, as the `data` and `validation` sections of a config describe them.

    An epoch has `train.steps` × `train.accumulate` batches. No batch repeats, in a later epoch or on another rank, and
    a resumed run continues the same sequence. Validation and test shots do not depend on `train.seed`. `predict` uses
    the test shots.

    Args:
        config: From `load_config`.
        worker_init_fn: Passed to the training `DataLoader`.

    Attributes:
        config: As given.
    """

    def __init__(self, config: Config, worker_init_fn: Callable[[int], None] | None = None) -> None:
        super().__init__()
        self.config = validate_config(Config, config, "config")  # `load_from_checkpoint` passes a mapping
        self.save_hyperparameters({"config": self.config.model_dump(mode="json")}, logger=False)
        self.sources = DataSources(self.config)
        self._settings = self.config.train or TrainConfig()
        self._worker_init_fn = worker_init_fn
        self._restored_batch_count = 0

    def list_files(self) -> dict[str, list[str]]:
        """Return the file names under `train`, `validation` and `test`; a split of generated scenes has no entry."""
        return self.sources.list_names()

    def train_dataloader(self) -> DataLoader[Any]:
        """Return the training batches."""
        settings = self._settings
        dataset, is_split = (
            self.sources.build_dataset("train", settings.seed, self._get_rank()),
            settings.minibatches > 1,
        )
        return DataLoader(
            MinibatchDataset(dataset, settings.minibatches) if is_split else dataset,
            batch_size=None,
            sampler=_StepSampler(
                settings.steps * settings.accumulate, self._count_batches, mark_first if is_split else iter
            ),
            num_workers=settings.workers,
            worker_init_fn=self._worker_init_fn,
            pin_memory=self.trainer is not None and self.trainer.strategy.root_device.type == "cuda",
        )

    def val_dataloader(self) -> DataLoader[Any]:
        """Return `train.validation_batches` batches, or up to that many batches' worth of validation files."""
        return self._build_held_out_loader("validation")

    def test_dataloader(self) -> DataLoader[Any]:
        """Return one batch for each test file, or `train.validation_batches` batches of generated scenes."""
        return self._build_held_out_loader("test")

    def predict_dataloader(self) -> DataLoader[Any]:
        """Return the test batches."""
        return self.test_dataloader()

    def state_dict(self) -> dict[str, Any]:
        """Return the position in the sequence of batches, which is needed before Lightning restores its loop."""
        return {"batch_count": self._count_batches()}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Restore the position.

        Args:
            state_dict: From `state_dict`.
        """
        self._restored_batch_count = state_dict["batch_count"]

    def teardown(self, stage: str) -> None:
        """Forget the restored position, which a later `Trainer` does not share.

        Args:
            stage: Unused.
        """
        self._restored_batch_count = 0

    def _build_held_out_loader(self, split: Split) -> DataLoader[Any]:
        batch_count, files = self._settings.validation_batches, self.sources.files.get(split)
        if files is None:
            dataset = self.sources.build_dataset(split, 0, self._get_rank())
            return DataLoader(dataset, batch_size=None, sampler=_StepSampler(batch_count, lambda: 0))
        if not files:
            raise InputError("there are no test files, since data.split.test is 0")
        file_count = (
            len(files) if split == "test" else min(len(files), batch_count * self.sources.settings[split].batch)
        )
        # Each rank scores all the files, so that no file counts twice and the score does not depend on the rank count.
        dataset = self.sources.build_dataset(split, 0, rank=0)
        return DataLoader(dataset, batch_size=None, sampler=_StepSampler(file_count, lambda: 0))

    def _count_batches(self) -> int:
        return max(self._restored_batch_count, self.trainer.fit_loop.total_batch_idx + 1 if self.trainer else 0)

    def _get_rank(self) -> int:
        return self.trainer.global_rank if self.trainer else 0
