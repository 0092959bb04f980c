"""Reading and calibrating the files of `data.pairs` and `data.shots`."""

import re
import warnings
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor

from unfold.calibration.pipeline import calibrate_measurement
from unfold.calibration.rig import Rig
from unfold.data import videos
from unfold.data.files import FileCache, list_sources
from unfold.data.measured import MeasuredShot, ShotFile
from unfold.data.splits import compute_digest
from unfold.errors import InputError, InputWarning
from unfold.io.limits import format_shape
from unfold.io.read import IMAGE_SUFFIXES, as_array, read_video, split_name
from unfold.numerics.tensors import to_tensor
from unfold.physics.operator import CUPOperator

# The last of these words in a path gives the file's role.
_ROLE = re.compile(r"(?P<before>.*)(?P<role>streak|truth)s?(?P<after>.*)", re.IGNORECASE | re.DOTALL)
_CONTAINER_SUFFIXES = {".mat", ".npz", ".h5", ".hdf5", ".hdf"}
# Of the streak image's energy. A matching truth explains nearly all of it; an unrelated one, rarely this much.
_MIN_EXPLAINED_FRACTION = 0.8
_MAX_ELEMENT_SIZE = 16
_DECORRELATED_FRACTION = 0.75  # of the largest mean squared difference, which unrelated elements have


def index_shots(paths: Iterable[str], key: str, rig: Rig) -> list[ShotFile]:
    """Calibrate each streak image once, so that those that cannot be used are named now."""
    cache = FileCache(partial(_read_shot, key, rig, {}))
    names = list_sources(paths, key, IMAGE_SUFFIXES, excluded=rig.input_files)
    return [
        ShotFile(name, compute_digest(cache.get(name).streak.numpy()), [name], cache)
        for name in _select_usable(names, cache)
    ]


def index_pairs(paths: Iterable[str], key: str, rig: Rig) -> list[ShotFile]:
    """Do the same for streak images with their true videos. Pairs that share a video share a digest."""
    suffixes = IMAGE_SUFFIXES | videos.SUFFIXES
    truths = _match_pairs(list_sources(paths, key, suffixes, excluded=rig.input_files), key)
    cache = FileCache(partial(_read_shot, key, rig, truths))
    usable = _select_usable(list(truths), cache)
    return [ShotFile(name, compute_digest(read_video(truths[name])), [name, truths[name]], cache) for name in usable]


def _select_usable(names: Sequence[str], cache: FileCache[MeasuredShot]) -> list[str]:
    """Leave out the shots that fail, with a warning each. If half of them fail, the rig is wrong: raise the error."""
    errors = {}
    for name in names:
        try:
            cache.get(name)
        except InputError as error:
            errors[name] = str(error)
            if 2 * len(errors) >= len(names):
                raise
    for message in errors.values():
        warnings.warn(f"{message}; this shot is left out", InputWarning, stacklevel=2)
    return [name for name in names if name not in errors]


def _match_pairs(names: Sequence[str], key: str) -> dict[str, str]:
    """Return the truth of each streak image: the file whose path has `truth` for `streak`, or its own file."""
    groups: dict[str, dict[str, str]] = defaultdict(dict)
    for name in names:
        match = _ROLE.fullmatch(str(Path(name).with_suffix("")))
        pattern, role = (f"{match['before']}*{match['after']}", match["role"].lower()) if match else (name, "streak")
        if role in groups[pattern]:
            raise InputError(f"{key}: {groups[pattern][role]} and {name} are both the {role} of one pair")
        groups[pattern][role] = name
    truths = {}
    for group in groups.values():
        name = group.get("streak") or group["truth"]
        if len(group) == 2:
            truths[name] = group["truth"]
        elif split_name(name)[0].suffix.lower() in _CONTAINER_SUFFIXES:
            truths[f"{name}:streak"] = f"{name}:truth"
        else:
            raise InputError(f"{key}: {name} has no partner; the paths of a pair differ in the word streak or truth")
    return truths


def _read_shot(key: str, rig: Rig, truths: dict[str, str], name: str) -> MeasuredShot:
    try:
        return _calibrate_shot(name, truths.get(name), rig)
    except InputError as error:
        cause = str(error).partition("; pass --no-check-mask")[0]  # an option of `reconstruct` only
        raise InputError(f"{key}: {cause}" if name in cause else f"{key}: {name}: {cause}") from None


def _calibrate_shot(name: str, truth_name: str | None, rig: Rig) -> MeasuredShot:
    video = None if truth_name is None else as_array(read_video(truth_name, rig.frames), truth_name)
    if video is not None:
        rig = rig.model_copy(update={"frames": len(video)})
    measurement = calibrate_measurement(name, rig, None, None, True)
    shot, data = measurement.shot(torch.device("cpu")), measurement.views[0].deblur()
    streak, operator = shot.streak * shot.scale, shot.operator
    valid = torch.ones_like(streak) if operator.valid is None else operator.valid
    view, noise = operator.views[0], (data.detector, data.noise_correlation)
    measured = MeasuredShot(streak, valid, view, operator.frames, *noise, _estimate_element_size(view.mask[0]))
    if video is None:
        return measured
    if video.shape != tuple(measurement.video_shape):
        shapes = format_shape(video.shape), format_shape(tuple(measurement.video_shape))
        raise InputError(f"{truth_name} is {shapes[0]}, but the video of this streak image is {shapes[1]}")
    truth = measurement.to_solver_grid(to_tensor(video))[None]
    if measurement.full_sweep is not None:
        truth = _align_in_time(truth, operator, streak)
    predicted, observed = operator(truth).double(), streak.double()
    correlation = (predicted * observed).sum()
    counts_per_unit = correlation / predicted.square().sum()
    if not (counts_per_unit > 0 and counts_per_unit * correlation >= _MIN_EXPLAINED_FRACTION * observed.square().sum()):
        raise InputError(f"{truth_name} does not explain this streak image; check the pairing and the orientation")
    return measured._replace(truth=(truth * float(counts_per_unit)).contiguous())


def _align_in_time(truth: Tensor, operator: CUPOperator, streak: Tensor) -> Tensor:
    """Delay `truth` so that it best matches `streak`, whose time window was estimated from the whole sensor."""
    predicted, limit, shear = operator(truth), operator.frames // 2, operator.views[0].shear
    delay = max(range(-limit, limit + 1), key=lambda k: float((predicted.roll(round(k * shear), 1) * streak).sum()))
    return F.pad(truth, (0, 0, 0, 0, delay, -delay))


def _estimate_element_size(mask: Tensor) -> int:
    """Return the smallest distance across the sweep at which the mask's values are nearly unrelated."""
    distances = range(1, min(_MAX_ELEMENT_SIZE + 1, mask.shape[1]))
    differences = [float((mask[:, distance:] - mask[:, :-distance]).square().mean()) for distance in distances]
    threshold = _DECORRELATED_FRACTION * max(differences, default=0)
    return next((distance for distance, value in enumerate(differences, 1) if value >= threshold), 1)
