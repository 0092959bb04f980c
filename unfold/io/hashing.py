"""Hashes of file content."""

import hashlib
from pathlib import Path

from unfold.errors import wrap_read_errors


def hash_file(path: Path) -> str:
    """Return the SHA-256 of the file, in hexadecimal."""
    with wrap_read_errors(path), path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
