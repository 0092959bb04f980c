"""Running an experiment: every model on every scene and condition, to tables and figures."""

import io
import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

from tqdm import tqdm

import unfold
from unfold.config.data import MaskConfig
from unfold.config.experiment import Experiment
from unfold.data.canvas import RandomSampler
from unfold.data.masks import sample_mask
from unfold.errors import InputError, wrap_memory_errors
from unfold.evaluation.candidates import Candidate, list_candidates
from unfold.evaluation.convergence import History, plot_convergence, record_history, tabulate_convergence
from unfold.evaluation.meter import Meter
from unfold.evaluation.metrics import compute_frame_psnr, compute_psnr, compute_ssim
from unfold.evaluation.plots import plot_frames
from unfold.evaluation.scenes import list_scenes, load_scene
from unfold.evaluation.scores import Score, plot_compression, summarize_scores, tabulate_scores
from unfold.evaluation.simulation import Simulation, create_rig, simulate_shot
from unfold.evaluation.tables import TABLE_FILES, write_tables
from unfold.inference.reconstruction import reconstruct
from unfold.inference.runtime import choose_device, get_cached_model
from unfold.io.atomic import lock_directory
from unfold.io.overwrite import InputFiles
from unfold.io.result_directory import ResultDirectory
from unfold.weights.identity import compute_model_identity, list_model_files

_GREY_MASK = MaskConfig(element=(3, 3), open=(0.4, 0.4), grey=1)
_MANIFEST_NAME = "about-scores.json"
_COMPRESSION_FIGURE, _CONVERGENCE_FIGURE = "depth.png", "convergence.png"
_NAME_PATTERN = r"scores\.(csv|md|tex)|(depth|convergence|frames-[\w.-]+)\.png"


class _Measurements(NamedTuple):
    scores: list[Score]
    frame_figures: dict[str, bytes]  # a PNG per scene label, of its first condition
    histories: dict[str, History]  # per model label, on the first shot


def run_experiment(experiment: Experiment, output: Path, overwrite: bool = False, inputs: Iterable[Path] = ()) -> str:
    """Write the tables and figures to the directory `output`, and return the tables in Markdown.

    `inputs` are further files that must not be replaced, such as the experiment's own.
    """
    scenes = list_scenes(experiment.scenes)
    candidates = list_candidates(experiment.models, experiment.weights)
    figure_names = _name_frame_figures(list(scenes))
    names = [*TABLE_FILES, *figure_names.values()]
    if len(experiment.frames) > 1:
        names.append(_COMPRESSION_FIGURE)
    if experiment.convergence:
        names.append(_CONVERGENCE_FIGURE)
    model_files = [path for _, model, weights in candidates for path in list_model_files(model, weights)]
    input_files = InputFiles([*inputs, *scenes.values(), *experiment.mask, *model_files])
    directory = ResultDirectory(output, _MANIFEST_NAME, _NAME_PATTERN)
    directory.check_update(names, (), input_files, overwrite)

    metadata = _describe_experiment(experiment, candidates)
    scores, frame_figures, histories = _measure_models(experiment, scenes, candidates)
    summaries = summarize_scores(scores)
    with lock_directory(output):
        directory.check_update(names, (), input_files, overwrite)
        with directory.update(names, (), metadata) as staging:
            for label, png in frame_figures.items():
                (staging / figure_names[label]).write_bytes(png)
            if _COMPRESSION_FIGURE in names:
                plot_compression(staging / _COMPRESSION_FIGURE, scores)
            if _CONVERGENCE_FIGURE in names:
                plot_convergence(staging / _CONVERGENCE_FIGURE, histories)
                summaries.append(tabulate_convergence(histories))
            return write_tables(staging, tabulate_scores(scores), summaries)


def _name_frame_figures(labels: Sequence[str]) -> dict[str, str]:
    """Return a file name per scene label. They are numbered if two would be equal, ignoring case."""
    stems = [re.sub(r"[^\w.-]", "_", label) for label in labels]
    if len({stem.casefold() for stem in stems}) < len(stems):
        stems = [f"{number}-{stem}" for number, stem in enumerate(stems, 1)]
    return {label: f"frames-{stem}.png" for label, stem in zip(labels, stems, strict=True)}


def _describe_experiment(experiment: Experiment, candidates: Sequence[Candidate]) -> dict[str, Any]:
    return {
        "version": unfold.__version__,
        "experiment": experiment.model_dump(mode="json"),
        "models": {label: compute_model_identity(model, weights) for label, model, weights in candidates},
    }


def _measure_models(
    experiment: Experiment, scenes: Mapping[str, str], candidates: Sequence[Candidate]
) -> _Measurements:
    """Reconstruct each shot with each model, one call of `reconstruct` at a time."""
    for _, model, weights in candidates:  # fail before the work, and keep loading out of the times
        if model != "auto":
            get_cached_model(model, weights, choose_device(), "auto")
    compute_quality = compute_frame_psnr if experiment.psnr == "frames" else compute_psnr
    measurements = _Measurements([], {}, {})
    cases = list(product(scenes, experiment.frames, experiment.mask, experiment.peak))
    for label, frame_count, mask, peak in tqdm(cases, desc="shots", disable=None, delay=1):
        with wrap_memory_errors(f"evaluate {scenes[label]}"):
            shot, data_range = _simulate_case(experiment, scenes[label], frame_count, mask, peak)
            videos = {"truth": shot.truth}
            for model_label, model, weights in candidates:
                with Meter() as meter:
                    result = reconstruct(shot.streak, rig=shot.rig, model=model, weights=weights, progress=False)
                score = Score(
                    model=model_label,
                    scene=label,
                    frames=frame_count,
                    mask=mask,
                    peak=peak,
                    compression=shot.truth.size / shot.streak.size,
                    psnr=compute_quality(result.video, shot.truth, data_range),
                    ssim=compute_ssim(result.video, shot.truth, data_range),
                    seconds=meter.seconds,
                    megabytes=meter.megabytes,
                    ran=result.model,
                    weights=weights,
                )
                measurements.scores.append(score)
                videos[f"{score.label}: {score.psnr:.2f} dB"] = result.video
                if experiment.convergence and score.label not in measurements.histories:
                    measurements.histories[score.label] = record_history(result)
            if label not in measurements.frame_figures:
                png = io.BytesIO()
                plot_frames(png, videos, data_range)
                measurements.frame_figures[label] = png.getvalue()
    return measurements


def _simulate_case(
    experiment: Experiment, scene: str, frame_count: int, mask_name: str, peak: float | None
) -> tuple[Simulation, float]:
    """Return the shot, and the data range of its scores, in the units of its truth."""
    truth = load_scene(scene, frame_count, experiment.seed)
    if not truth.max() > 0:
        raise InputError(f"{scene} is black")
    grey_mask = sample_mask(RandomSampler(experiment.seed), truth.shape[1], truth.shape[2], _GREY_MASK)
    mask = {"binary": None, "grey": grey_mask}.get(mask_name, mask_name)
    shot = simulate_shot(truth, create_rig(truth, mask, experiment.seed), peak, seed=experiment.seed)
    data_range = max(1, truth.max()) if experiment.psnr == "frames" else truth.max()
    return shot, float(data_range * shot.truth.max() / truth.max())
