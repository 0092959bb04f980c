"""The `denoise` command."""

from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from unfold.cli import options
from unfold.cli.plugins import ImportFiles, import_files
from unfold.errors import InputError, wrap_memory_errors


def denoise(
    image: Annotated[str, Argument(help="A grayscale image.")],
    output: Annotated[Path, Option("--output", "-o", help=".tif or .npy keep the values; .png rounds them.")],
    denoiser: Annotated[
        str, Option(help="ffdnet, dncnn, ircnn, tv, tikhonov, sure, ksvd, msbtd, bm3d, or your own.")
    ] = "ffdnet",
    sigma: Annotated[float | None, Option(help="The noise in the image's units; estimated by default.")] = None,
    reference: Annotated[str | None, Option(help="A clean, similar image for msbtd or ksvd to learn from.")] = None,
    dictionary: Annotated[Path | None, Option(help="Use this saved dictionary instead of learning one.")] = None,
    save_dictionary: Annotated[Path | None, Option(help="Save the dictionary, as .safetensors.")] = None,
    weights: options.Weights = None,
    settings: Annotated[
        list[str] | None, Option("--set", metavar="KEY=VALUE", help="An option of the denoiser.")
    ] = None,
    device: options.Device = None,
    plugins: ImportFiles = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Denoise one image."""
    import unfold
    from unfold.config.loading import parse_assignments
    from unfold.io.overwrite import check_outputs
    from unfold.io.write_image import check_image_path, write_image

    arguments: dict[str, Any] = {
        "image": image,
        "denoiser": denoiser,
        "sigma": sigma,
        "reference": reference,
        "save_dictionary": save_dictionary,
        "weights": weights,
        "device": device,
        "overwrite": overwrite,
    }
    if dictionary is not None:
        arguments["dictionary"] = dictionary
    for key, value in parse_assignments(settings or []).items():
        if key in arguments:
            raise InputError(f"--set takes options of the denoiser, but {key} is an argument of the command")
        arguments[key] = value
    check_image_path(output)
    if save_dictionary is not None and save_dictionary.resolve() == output.resolve():
        raise InputError(f"--output and --save-dictionary are both {output}")
    outputs = [path for path in (output, save_dictionary) if path is not None]
    check_outputs(outputs, [image, reference, weights, arguments.get("dictionary"), *(plugins or [])], overwrite)
    import_files(plugins)
    with wrap_memory_errors(f"denoise {image}"):
        write_image(output, unfold.denoise(**arguments))
    typer.echo(f"wrote {output}")
