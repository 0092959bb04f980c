"""The command line. Commands import what they need when they run, so that `--help` is instant."""

import atexit
import gc
import io
import logging
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import typer

from unfold.cli import analysis, calibrate, denoise, reconstruct, research, resources, train
from unfold.cli.allocator import configure_allocator
from unfold.errors import InputError, InputWarning, wrap_memory_errors

_EXIT_FAILURE, _EXIT_USAGE, _EXIT_INTERRUPTED = 1, 2, 130
_GC_THRESHOLD = 200_000  # with the default, collecting torch's many objects takes a sixth of its import

app = typer.Typer(
    help="Turn one streak-camera image from compressed ultrafast photography back into a video.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
_COMMANDS: dict[str, Callable[..., None]] = {
    "demo": resources.run_demo,
    "reconstruct": reconstruct.reconstruct,
    "calibrate": calibrate.calibrate,
    **{command.__name__: command for command in analysis.COMMANDS},
    "denoise": denoise.denoise,
    "simulate": research.simulate,
    "train": train.train,
    "evaluate": research.evaluate,
    "ablate": train.ablate,
    "models": resources.list_models,
    "fetch": resources.fetch_data,
}
for _name, _command in _COMMANDS.items():
    app.command(_name)(_command)


def main(arguments: list[str] | None = None) -> None:
    """Run one command, then exit. Bad input, a failed write and a lack of memory each print one line."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # a name that the console cannot encode must not end a batch
        sys.stdout.reconfigure(errors="replace")
    logging.getLogger("tifffile").setLevel(logging.CRITICAL)  # the readers report a damaged file themselves
    try:
        with _print_input_warnings(), wrap_memory_errors("run this command"):
            status = app(arguments, prog_name="cup-unfold", standalone_mode=False)
    except InputError as error:
        status = _print_error(str(error), _EXIT_FAILURE)
    except OSError as error:
        status = _print_error(f"{error.filename}: {error.strerror}" if error.filename else str(error), _EXIT_FAILURE)
    except typer.TyperException as error:
        status = _print_error(error.format_message(), _EXIT_USAGE)
    except typer.Abort:
        status = _print_error("interrupted", _EXIT_INTERRUPTED)
    sys.exit(status or 0)


def run(arguments: list[str] | None = None) -> None:
    """Run `main` in a process of its own, after setting up the garbage collector and the allocator."""
    gc.set_threshold(_GC_THRESHOLD)
    atexit.register(gc.freeze)
    configure_allocator()
    main(arguments)


@contextmanager
def _print_input_warnings() -> Iterator[None]:
    """Print each distinct `InputWarning` once, as one line."""
    show_other_warning, printed = warnings.showwarning, set()

    def show_warning(message: Warning | str, category: type[Warning], *arguments: Any, **keywords: Any) -> None:
        if not issubclass(category, InputWarning):
            show_other_warning(message, category, *arguments, **keywords)
        elif str(message) not in printed:
            printed.add(str(message))
            typer.echo(f"warning: {message}", err=True)

    with warnings.catch_warnings(action="always", category=InputWarning):
        warnings.showwarning = show_warning
        yield


def _print_error(message: str, status: int) -> int:
    typer.echo(message if message.startswith("Usage:") else f"error: {message}", err=True)
    return status
