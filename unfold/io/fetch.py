"""Downloads, pinned by the checksums in a manifest."""

import sys
from importlib.resources import files
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field, HttpUrl

from unfold.config.base import Section
from unfold.config.loading import read_yaml, validate_config
from unfold.errors import InputError, format_cause
from unfold.io.atomic import atomic_write

MANIFESTS = Path(str(files("unfold.datasets")))
PlainName = Annotated[str, Field(pattern=r"^\w[\w. -]*$")]  # so that no manifest writes outside its directory


class RemoteFile(Section):
    """One download."""

    url: HttpUrl
    sha256: Annotated[str, Field(pattern="^[0-9a-fA-F]{64}$")]


class Manifest(Section):
    """A data set: its files by their local names."""

    format: Literal[1] = 1
    description: str
    licence: str
    files: dict[PlainName, RemoteFile]


def list_shipped_manifests() -> list[str]:
    """Return the names of the manifests in datasets/."""
    return sorted(path.stem for path in MANIFESTS.glob("*.yaml"))


def load_manifest(name: str) -> Manifest:
    """Load a manifest file, or a shipped manifest by its name."""
    for path in (Path(name), MANIFESTS / f"{name}.yaml"):
        if path.is_file():
            return validate_config(Manifest, read_yaml(path), path)
    raise InputError(f"no manifest is called {name}; there are {', '.join(list_shipped_manifests())}")


def download_files(manifest: Manifest, directory: Path) -> None:
    """Download the missing files. Existing files are never replaced, and must have the right checksum."""
    import pooch

    # Not `pooch.retrieve`: it logs to stderr, and leaves files that only their owner can read.
    download = pooch.HTTPDownloader(progressbar=sys.stderr.isatty())
    for name, remote in manifest.files.items():
        path, checksum = directory / name, remote.sha256.lower()
        if path.exists():
            if pooch.file_hash(str(path)) != checksum:
                raise InputError(f"{path} does not match the manifest's checksum; move it away first")
            continue
        with atomic_write(path) as temporary_path:
            try:
                download(str(remote.url), str(temporary_path), None)
            except OSError as error:
                raise InputError(f"cannot download {remote.url} to {path}: {format_cause(error)}") from error
            if pooch.file_hash(str(temporary_path)) != checksum:
                raise InputError(f"{remote.url} does not match its checksum, and was not kept")
