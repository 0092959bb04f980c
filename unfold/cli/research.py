"""The `simulate` and `evaluate` commands."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from unfold.cli import options, rig_options
from unfold.cli.plugins import ImportFiles, import_files
from unfold.errors import InputError, wrap_memory_errors

Mask = Annotated[str | None, Option(help="By default, a random one that is half open.")]


def simulate(
    video: Annotated[str, Argument(help="A video, or a generated scene such as generated:pulse.")],
    output: Annotated[
        Path, Option("--output", "-o", help="The directory for streak.tif, mask.tif, truth.tif and rig.yaml.")
    ],
    mask: Mask = None,
    frames: Annotated[int | None, Option(min=1, help="Take only the first frames.")] = None,
    sweep: rig_options.Sweep = None,
    shear: rig_options.Shear = None,
    blur: rig_options.Blur = None,
    offset: Annotated[float | None, Option(help="Pixels that the sweep moves the image across itself.")] = None,
    tilt: Annotated[float | None, Option(help="Degrees from the sensor's axis to the sweep.")] = None,
    rotation: Annotated[float | None, Option(help="Degrees from the static image to the swept one.")] = None,
    magnification: Annotated[float | None, Option(help="Size of the swept image over the static one.")] = None,
    defocus: Annotated[float | None, Option(help="Extra Gaussian blur of the swept mask, in pixels.")] = None,
    frame_interval: Annotated[str | None, Option(help="Time between frames, such as 2ps, for the rig file.")] = None,
    pixel_size: Annotated[str | None, Option(help="The size of one pixel, such as 20um, for the rig file.")] = None,
    peak: Annotated[
        float | None, Option(help="Counts at the brightest pixel. Switches the detector's noise on.")
    ] = None,
    gain: Annotated[float | None, Option(help="With --peak: noise variance per count; 16 by default.")] = None,
    read_noise: Annotated[float | None, Option(help="With --peak: in counts; 5 by default.")] = None,
    dark: Annotated[float, Option(help="The dark level, in counts.")] = 0,
    seed: Annotated[int, Option(min=0, max=2**63 - 1, help="Of the generated scene, the mask and the noise.")] = 0,
    overwrite: options.Overwrite = False,
) -> None:
    """Record a video with a simulated CUP camera."""
    from unfold.evaluation.scenes import load_scene
    from unfold.evaluation.simulation import SIMULATION_FILES, create_detector, create_rig, simulate_shot
    from unfold.io.overwrite import check_outputs

    if peak is None and (gain or read_noise):
        raise InputError("--gain and --read-noise need --peak, which switches the noise on")
    check_outputs([output / name for name in SIMULATION_FILES], [video, mask], overwrite)
    with wrap_memory_errors(f"simulate {video}"):
        truth = load_scene(video, frames, seed)
        rig = create_rig(
            truth,
            mask,
            seed,
            sweep=sweep,
            shear=shear,
            blur=blur,
            offset=offset,
            tilt=tilt,
            rotation=rotation,
            magnification=magnification,
            defocus=defocus,
            dark=dark,
            frame_interval=frame_interval,
            pixel_size=pixel_size,
        )
        simulate_shot(truth, rig, peak, create_detector(gain, read_noise), seed).save(output, overwrite)
    typer.echo(f"wrote {output}. To reconstruct it, run in that directory:")
    typer.echo("cup-unfold reconstruct streak.tif --rig rig.yaml --truth truth.tif -o result")


def evaluate(
    scenes: Annotated[
        list[str], Argument(help="An experiment (a YAML file or a shipped name), or videos and directories of them.")
    ],
    output: Annotated[Path | None, Option("--output", "-o", help="The directory for the tables and figures.")] = None,
    model: Annotated[
        list[str] | None, Option(metavar="[LABEL=]MODEL", help="A model to score; auto by default. Repeatable.")
    ] = None,
    mask: Mask = None,
    frames: Annotated[int | None, Option(min=1, help="Of each scene; 8 by default.")] = None,
    weights: Annotated[
        str | None, Option(help="Other weights for the denoiser. Of several models, trained ones keep their own.")
    ] = None,
    settings: options.Settings = None,
    plugins: ImportFiles = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Score models on scenes: PSNR, SSIM, time and memory, as tables and figures."""
    from unfold.config.experiment import Experiment, is_experiment
    from unfold.config.loading import apply_overrides, find_config, parse_assignments, read_settings, validate_config
    from unfold.evaluation.experiment import run_experiment

    is_file = any(map(is_experiment, scenes))
    if is_file and len(scenes) > 1:
        raise InputError("give one experiment, or only scenes")
    import_files(plugins)
    experiment_files = [find_config(scenes[0])] if is_file else []
    base_settings = read_settings(experiment_files[0]) if is_file else {"scenes": scenes}
    option_values = {"models": model, "mask": mask, "frames": frames, "weights": weights}
    overrides = {key: value for key, value in option_values.items() if value}
    for key, value in parse_assignments(settings or []).items():
        if key in overrides or (key == "scenes" and not is_file):
            raise InputError(f"{key} is given twice: by --set, and by another argument")
        overrides[key] = value
    experiment = validate_config(Experiment, apply_overrides(base_settings, overrides), scenes[0])
    output = output or Path("results", Path(scenes[0]).stem if is_file else "evaluation")
    typer.echo(run_experiment(experiment, output, overwrite, [*experiment_files, *(plugins or [])]))
    typer.echo(f"wrote {output}")
