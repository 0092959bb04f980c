"""The `calibrate` command."""

from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from unfold.cli import options
from unfold.cli.rig_options import add_rig_options


@add_rig_options
def calibrate(
    streak: Annotated[list[str], Argument(help="A flat shot (even, steady light), or one or more bright shots.")],
    output: Annotated[Path, Option("--output", "-o", help="The rig file, such as rig.yaml.")],
    overwrite: options.Overwrite = False,
    **rig_arguments: Any,
) -> None:
    """Save a rig file, for later shots and for fine-tuning."""
    import unfold

    rig = unfold.calibrate(streak, **rig_arguments)
    rig.save(output, overwrite)
    for key, value in rig.get_parameters().items():
        if value is None or key in ("format", "standard_errors"):
            continue
        error = f" +/- {rig.standard_errors[key]:g}" if key in rig.standard_errors else ""
        typer.echo(f"{key}: {value}{error}" + (" (assumed: no data can tell its sign)" if key == "sweep" else ""))
    typer.echo(f"wrote {output}")
