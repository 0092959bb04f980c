"""Keys of `train` and `data` that have no effect, given the values of other keys."""

from collections.abc import Iterator

from unfold.config.data import DataConfig
from unfold.config.schema import Config

# Dotted keys, and why they have no effect.
Rule = tuple[list[str], str]

_RANDOM_MASK_KEYS = ["data.mask.element", "data.mask.open", "data.mask.grey", "data.mask.fine"]
_GEOMETRY_KEYS = ["data.shear", "data.whole_shear", "data.blur"]
_OPTICS_KEYS = ["data.optics_blur", "data.optics_blurred", "data.whole_sensor_probability", "data.skew"]
_VIEW_KEYS = ["data.unsheared", "data.second_view", "data.headroom"]


def find_inactive_train_keys(config: Config) -> Iterator[Rule]:
    """Yield the rules for keys that a user would state only if they were meant to act."""
    train, data = config.train, config.data
    if train is None:
        return
    if train.job != "denoiser":
        yield ["train.sigma"], "unless train.job is denoiser"
    if train.job != "matched":
        yield ["train.window"], "unless train.job is matched"
    if train.job in ("denoiser", "matched"):
        yield ["train.strip"], f"with train.job {train.job}"
    if train.job == "denoiser":
        yield ["train.loss.stages", "train.recompute"], "with train.job denoiser"
    if train.job != "self-supervised":
        yield ["train.equivariance"], "unless train.job is self-supervised"
    if train.optimizer == "adam":
        yield ["train.weight_decay"], "with train.optimizer adam; use adamw"
    if train.scheduler.kind not in ("step", "exponential"):
        yield ["train.scheduler.interval", "train.scheduler.factor"], f"with train.scheduler {train.scheduler.kind}"
    if not data.videos:
        yield ["data.augment"], "without data.videos"
    if data.get_file_source() is None and train.job != "self-supervised":  # that job demands data.shots
        yield ["data.split"], "without data.videos, data.pairs or data.shots"


def find_superseded_keys(config: Config) -> Iterator[Rule]:
    """Yield the rules for keys that a config may well inherit, so that only an override of them is a mistake."""
    train, data = config.train, config.data
    if train is None:
        return
    if train.scheduler.kind != "linear":
        yield ["train.decay"], f"with train.scheduler {train.scheduler.kind}"
    if "psnr" not in train.loss.get_weights():
        yield ["train.loss.floor"], "without the loss psnr"
    if train.job == "denoiser":
        camera_keys = ["data.mask", "data.noise", "data.rig", *_GEOMETRY_KEYS, *_OPTICS_KEYS, *_VIEW_KEYS]
        yield camera_keys, "with train.job denoiser, which simulates no camera"
    if not train.learn_mask:
        yield ["data.mask.tile"], "without train.learn_mask"
    yield from _find_superseded_data_keys(data)


def _find_superseded_data_keys(data: DataConfig) -> Iterator[Rule]:
    source = data.get_file_source()
    if source is not None:
        yield ["data.scenes", "data.folder"], f"with data.{source[0]}"
    if data.rig or data.mask.file:
        yield [*_RANDOM_MASK_KEYS, *_OPTICS_KEYS], "with a measured mask (data.rig or data.mask.file)"
    if data.rig:
        yield _GEOMETRY_KEYS, "with data.rig, which sets it"
    if data.pairs or data.shots:
        simulation_keys = ["data.noise", "data.mask.misalignment", *_GEOMETRY_KEYS, *_VIEW_KEYS]
        yield simulation_keys, "on measured shots; describe the rig in data.rig"
        yield ["data.shapes", "data.size_step", "data.batch_voxels"], "on measured shots"
        if data.pairs:
            yield ["data.height"], "with data.pairs, whose streak images keep all their rows"
        return
    if not data.whole_sensor_probability:
        yield ["data.skew"], "without data.whole_sensor_probability"
    if data.shapes:
        size_keys = ["data.height", "data.width", "data.size_step"]
        yield size_keys if data.videos else ["data.frames", *size_keys], "with data.shapes; set that to []"
    if data.batch_voxels:
        yield ["data.batch"], "with data.batch_voxels; set that to null"
