"""The data sets of a config, for training, validation and test."""

from functools import cached_property
from typing import Any

from torch.utils.data import Dataset

from unfold.config.data import FILE_KEYS, DataConfig
from unfold.config.loading import get_validation_data
from unfold.config.schema import Config
from unfold.data.measured import MeasuredShots
from unfold.data.shots import SimulatedShots
from unfold.data.splits import SPLITS, Split, split_files
from unfold.data.videos import VideoShots, index_videos
from unfold.errors import InputError
from unfold.training.measured_files import index_pairs, index_shots
from unfold.training.rig import apply_rig, read_rig


class DataSources:
    """The settings and the files of each split. The files are read when they are first needed."""

    def __init__(self, config: Config) -> None:
        data, validation = config.data, get_validation_data(config)
        self._has_own_validation = validation.get_file_source() != data.get_file_source()
        # Test shots come from the training source, with the other settings of validation.
        test_keys = (*FILE_KEYS, "frames", "rig") if self._has_own_validation else ()
        test = validation.model_copy(update={key: getattr(data, key) for key in test_keys})
        self.settings: dict[Split, DataConfig] = {"train": data, "validation": validation, "test": test}

    @cached_property
    def files(self) -> dict[Split, list[Any]]:
        """The `VideoFile` or `ShotFile` items of each split that does not use generated scenes."""
        data, validation = self.settings["train"], self.settings["validation"]
        files: dict[Split, list[Any]] = {}
        source = data.get_file_source()
        if source is not None:
            # Without truth, a gain is judged by its scatter between the shots.
            min_validation_count = 0 if self._has_own_validation else 2 if data.shots else 1
            files = split_files(_index_files(data, "data"), data.split, f"data.{source[0]}", min_validation_count)
        if self._has_own_validation:
            files.pop("validation", None)
            if validation.get_file_source() is not None:
                digests = {file.digest: file.name for split in files.values() for file in split}
                files["validation"] = _index_files(validation, "validation")
                for file in files["validation"]:
                    if file.digest in digests:
                        raise InputError(f"the validation file {file.name} equals the data file {digests[file.digest]}")
        return files

    def list_names(self) -> dict[str, list[str]]:
        """Return the names of each split's files."""
        return {split: sorted(file.name for file in self.files[split]) for split in SPLITS if split in self.files}

    def list_inputs(self) -> list[object]:
        """Return the paths of all files that the data is read from."""
        rigs = filter(None, map(read_rig, self.settings.values()))
        sources = [source for split in self.files.values() for file in split for source in file.sources]
        return [*sources, *(path for rig in rigs for path in rig.input_files)]

    def build_dataset(self, split: Split, seed: int, rank: int) -> Dataset[Any]:
        """Return the batches of `split`, indexed by step."""
        data = self.settings[split]
        if data.pairs or data.shots:
            return MeasuredShots(data, seed, self.files[split], split=split, rank=rank)
        rig = read_rig(data)
        data, mask = (data, None) if rig is None else apply_rig(data, rig)
        if data.videos:
            return VideoShots(data, seed, self.files[split], split=split, rank=rank, mask=mask)
        return SimulatedShots(data, seed, split=split, rank=rank, mask=mask)


def _index_files(data: DataConfig, section: str) -> list[Any]:
    source, rig = data.get_file_source(), read_rig(data)
    assert source is not None
    key, paths = f"{section}.{source[0]}", source[1]
    if data.videos:
        return index_videos(paths, key, rig.quarter_turns if rig else 0)
    if rig is None:
        raise InputError(f"{key} needs data.rig, or data.mask.file for a rig with the default settings")
    if data.frames is not None:
        if data.frames[0] != data.frames[1]:
            raise InputError(f"with {key}, {section}.frames is one number, not the range {list(data.frames)}")
        rig = rig.model_copy(update={"frames": data.frames[0]})
    return (index_pairs if data.pairs else index_shots)(paths, key, rig)
