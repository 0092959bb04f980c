"""Reconstructing one shot into a file, or into a directory that always holds one consistent result."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from unfold.analysis.regions import Region
from unfold.analysis.report import REPORT_FILES
from unfold.calibration.rig import assemble_rig, list_rig_files
from unfold.calibration.settings import RigSettings
from unfold.cli.fingerprint import Fingerprinter
from unfold.errors import InputError, wrap_memory_errors
from unfold.inference.reconstruction import reconstruct
from unfold.inference.result import Result
from unfold.io.atomic import lock_directory, remove_stale_files
from unfold.io.overwrite import InputFiles, check_outputs
from unfold.io.result_directory import ResultDirectory
from unfold.weights.identity import compute_model_identity, list_model_files

MANIFEST_NAME = "about.json"
_NAME_PATTERN = "|".join([r"video\.\w+", *map(re.escape, REPORT_FILES)])
_VIEW_ARGUMENTS = ("unsheared", "second_streak")


@dataclass(frozen=True)
class ReconstructionRequest:
    """The options of the `reconstruct` command, which are the same for all shots."""

    arguments: dict[str, Any]  # of `unfold.reconstruct`
    video_names: Sequence[str]  # in a directory, such as video.tif
    report: bool
    regions: Sequence[Region]
    comment: str
    truth: str | None
    plugins: Sequence[Path]
    overwrite: bool

    def get_rig_arguments(self) -> tuple[Any, Any, Any]:
        """Return the mask, the rig file and the settings, as `assemble_rig` takes them."""
        settings = {key: value for key, value in self.arguments.items() if key in RigSettings.__annotations__}
        return self.arguments.get("mask"), self.arguments.get("rig"), settings

    def list_inputs(self) -> list[object]:
        """Return every file that is read, other than the streak images."""
        return [
            self.truth,
            *self.plugins,
            *(self.arguments.get(key) for key in ("rig", *_VIEW_ARGUMENTS)),
            *list_rig_files(*self.get_rig_arguments()),
            *list_model_files(self.arguments["model"], self.arguments["weights"]),
        ]


class ResultWriter:
    """Reconstructs the shots `sources` according to `request`, and writes over none of their inputs."""

    def __init__(self, request: ReconstructionRequest, sources: Iterable[str]) -> None:
        self._request, arguments = request, request.arguments
        rig = assemble_rig(*request.get_rig_arguments())
        self._inputs = InputFiles([*sources, *request.list_inputs()])
        settings = {
            "rig": dict(rig),
            "model": compute_model_identity(arguments["model"], arguments["weights"]),
            "precision": arguments["precision"],
            "check_mask": arguments["check_mask"],
            "comment": request.comment,
        }
        self._fingerprinter = Fingerprinter(settings)
        self._regions = [list(region) for region in request.regions]

    def write_file(self, source: str, path: Path) -> Result:
        """Reconstruct `source` into the video file `path`."""
        self._inputs.check_outputs([path])
        if path.name in ResultDirectory(path.parent, MANIFEST_NAME, _NAME_PATTERN).list_files():
            raise InputError(
                f"{path} exists already, as part of the result in {path.parent}; choose another name, or replace that "
                f"whole result with --output {path.parent} --overwrite"
            )
        check_outputs([path], [], self._request.overwrite)
        with wrap_memory_errors(f"reconstruct {source}"):
            result = self._reconstruct(source)
            with lock_directory(path.parent):
                remove_stale_files(path.parent)
                result.save(path, self._request.overwrite)
        return result

    def write_directory(self, source: str, path: Path) -> Result | None:
        """Reconstruct `source` into the directory `path`. Return None if it holds the complete result already."""
        directory = ResultDirectory(path, MANIFEST_NAME, _NAME_PATTERN)
        views = (self._request.arguments.get(key) for key in _VIEW_ARGUMENTS)
        fingerprint = self._fingerprinter.compute_fingerprint([source, *views, *map(str, self._request.plugins)])
        if not self._plan_update(directory, fingerprint)[0]:
            return None
        with wrap_memory_errors(f"reconstruct {source}"):
            result = self._reconstruct(source)
            with lock_directory(path):
                missing, kept = self._plan_update(directory, fingerprint)  # another process may have written since
                if not missing:
                    return None
                regions = directory.read_manifest().get("regions") if kept & set(REPORT_FILES) else self._regions
                metadata = {"fingerprint": fingerprint, "regions": regions} | result.record
                with directory.update(missing, kept, metadata) as staging:
                    self._write_files(result, staging, missing)
        return result

    def _plan_update(self, directory: ResultDirectory, fingerprint: str) -> tuple[set[str], set[str]]:
        """Return the names of the files to write and to keep, or raise `InputError` if that is not allowed."""
        request, manifest = self._request, directory.read_manifest()
        kept = set() if request.overwrite else directory.list_files()
        error = f"{directory.path / MANIFEST_NAME} exists already, for a result"
        if kept and manifest.get("fingerprint") != fingerprint:
            raise InputError(f"{error} of other inputs, settings, weights or version; pass --overwrite to replace it")
        if request.report and kept & set(REPORT_FILES) and manifest.get("regions") != self._regions:
            raise InputError(f"{error} with another --region; pass --overwrite to replace it")
        missing = {*request.video_names, *(REPORT_FILES if request.report else ())} - kept
        if missing:
            directory.check_update(missing, kept, self._inputs, request.overwrite)
        return missing, kept

    def _reconstruct(self, source: str) -> Result:
        result = reconstruct(source, **self._request.arguments)
        result.record["comment"] = self._request.comment
        for region in self._request.regions:
            region.trace(result.video[:1])  # rejects a region outside the field before anything is written
        return result

    def _write_files(self, result: Result, staging: Path, names: set[str]) -> None:
        for name in names.intersection(self._request.video_names):
            result.save(staging / name)
        if names.intersection(REPORT_FILES):
            from unfold.analysis.report import write_report_files  # Matplotlib is slow to import

            write_report_files(result, staging, self._request.regions)
