"""The `demo`, `models` and `fetch` commands."""

from itertools import count
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from unfold.cli import options
from unfold.errors import InputError


def run_demo(
    output: Annotated[Path | None, Option("--output", "-o", help="A PNG file; by default a new one in demo/.")] = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Simulate a shot, reconstruct it, and draw the result."""
    from unfold.evaluation import demo
    from unfold.io.overwrite import check_outputs

    default_paths = (Path("demo", f"demo-{number}.png" if number > 1 else "demo.png") for number in count(1))
    output = output or next(path for path in default_paths if overwrite or not path.exists())
    if output.suffix.lower() != ".png":
        raise InputError(f"cannot write {output}: the demo's figure is a .png file")
    check_outputs([output], [], overwrite)
    typer.echo(f"{demo.run_demo(output)}\nwrote {output}")


def list_models() -> None:
    """List the models."""
    from unfold.config.loading import CONFIGS, load_config

    typer.echo(f"{'auto':18}The shipped model that suits the shot")
    for path in sorted(CONFIGS.glob("*.yaml"), key=lambda path: path.stem):
        config = load_config(path)
        if config.model.weights or config.train is None:
            typer.echo(f"{path.stem:18}{config.description}")


def fetch_data(
    names: Annotated[
        list[str] | None, Argument(help="Data sets, or manifest files. With none, they are listed.")
    ] = None,
    output: Annotated[
        Path | None, Option("--output", "-o", help="Each gets a directory in this one; data by default.")
    ] = None,
) -> None:
    """Download data sets and published weights, by checksum."""
    from unfold.io.fetch import download_files, list_shipped_manifests, load_manifest

    if output is not None and not names:
        raise InputError(f"--output needs a data set to download: {', '.join(list_shipped_manifests())}")
    manifests = {name: load_manifest(name) for name in names or list_shipped_manifests()}
    for name, manifest in manifests.items():
        typer.echo(f"{name}: {manifest.description}\n  licence: {manifest.licence}")
        if names:
            directory = (output or Path("data")) / Path(name).stem
            download_files(manifest, directory)
            typer.echo(f"  in {directory}")
