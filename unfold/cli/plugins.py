"""The option `--import`, which runs a user's Python file so that it can register stages, denoisers and losses."""

import importlib.util
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated

from typer import Option

from unfold.errors import InputError

ImportFiles = Annotated[
    list[Path] | None,
    Option(
        "--import", metavar="FILE.py", help="Run this file first, for the stages, denoisers or losses it registers."
    ),
]


def import_files(paths: Iterable[Path] | None) -> None:
    """Import each file as a module. Like a script, it can import the files beside it, and its errors pass through."""
    for path in paths or ():
        spec = importlib.util.spec_from_file_location(f"cup_unfold_import_{path.stem}", path)
        if not path.is_file() or spec is None or spec.loader is None:
            raise InputError(f"--import takes an existing .py file, not {path}")
        sys.path.append(str(path.parent.resolve()))
        sys.modules[spec.name] = module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
