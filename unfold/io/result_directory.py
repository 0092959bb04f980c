"""A directory that holds the files of exactly one result, listed in a JSON manifest."""

import json
import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from unfold.io.atomic import check_not_exists, remove_stale_files, staging_directory
from unfold.io.overwrite import InputFiles, check_writable

MANIFEST_FORMAT = 1


@dataclass(frozen=True)
class ResultDirectory:
    """A result's directory. Files that the manifest does not list belong to the user, and are never deleted.

    Attributes:
        path: The directory.
        manifest_name: It must sort before the other file names, so that it moves into the directory first and also
            describes an interrupted update.
        name_pattern: A regular expression for the names that a result can have. Others in a manifest are ignored.
    """

    path: Path
    manifest_name: str
    name_pattern: str

    def read_manifest(self) -> dict[str, Any]:
        """Return the manifest, or an empty dictionary if there is no valid one."""
        try:
            manifest = json.loads((self.path / self.manifest_name).read_bytes())
            return manifest if manifest["format"] == MANIFEST_FORMAT and isinstance(manifest["files"], list) else {}
        except (OSError, ValueError, LookupError, TypeError):
            return {}

    def list_files(self) -> set[str]:
        """Return the names of the stored result's existing files, without the manifest."""
        names = map(str, self.read_manifest().get("files", []))
        return {name for name in names if re.fullmatch(self.name_pattern, name) and (self.path / name).is_file()}

    def check_update(self, names: Collection[str], kept: Collection[str], inputs: InputFiles, overwrite: bool) -> None:
        """Raise `InputError` unless the files `names` may be written, and all stored ones but `kept` deleted."""
        paths = [self.path / name for name in sorted({*names, *self.list_files()} - set(kept))]
        inputs.check_outputs([self.path / self.manifest_name, *paths])
        check_writable(paths)
        check_not_exists(paths if self.read_manifest() else [self.path / self.manifest_name, *paths], overwrite)

    @contextmanager
    def update(self, names: Collection[str], kept: Collection[str], metadata: Mapping[str, Any]) -> Iterator[Path]:
        """Yield a staging directory for the files `names`. Afterwards they and `kept` are the stored result.

        The caller holds `lock_directory`, and has called `check_update` under that lock.
        """
        remove_stale_files(self.path)
        with staging_directory(self.path, obsolete_names={*names, *self.list_files()} - set(kept)) as staging:
            yield staging
            for path in staging.iterdir():
                if path.name not in names:
                    path.unlink()
            manifest = {"format": MANIFEST_FORMAT, "files": sorted({self.manifest_name, *names, *kept}), **metadata}
            (staging / self.manifest_name).write_text(json.dumps(manifest, indent=1))
