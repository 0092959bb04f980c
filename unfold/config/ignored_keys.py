"""Config keys that have no effect, given the values of other keys."""

from collections.abc import Iterator
from functools import reduce

from unfold.config.model import ModelConfig
from unfold.config.schema import Config
from unfold.config.train import TrainConfig
from unfold.config.train_keys import Rule, find_inactive_train_keys, find_superseded_keys

_UNTRAINED_DENOISERS = ("tv", "bm3d", "tikhonov", "sure", "ksvd", "msbtd")
_VIDEO_NETWORKS = ("spacetime", "unet")


def find_ignored_keys(config: Config, superseded: bool = False) -> dict[str, str]:
    """Return the reason for each dotted key that differs from its default, but has no effect.

    With `superseded`, also for the keys that a config may well inherit, such as `data.scenes` with `data.videos`.
    """
    rules = [*_find_inactive_model_keys(config.model), *find_inactive_train_keys(config)]
    if superseded:
        rules += find_superseded_keys(config)
    defaults = Config(train=TrainConfig())
    return {
        key: reason for keys, reason in rules for key in keys if _get_value(config, key) != _get_value(defaults, key)
    }


def _find_inactive_model_keys(model: ModelConfig) -> Iterator[Rule]:
    if model.solver == "twist":
        yield ["model.dual_step", "model.noise_weight", "model.mirrors"], "with model.solver twist"
    if model.denoiser in _UNTRAINED_DENOISERS:
        yield ["model.shared"], f"with model.denoiser {model.denoiser}, which has no weights"
    if model.denoiser in (*_UNTRAINED_DENOISERS, *_VIDEO_NETWORKS):
        yield ["model.turns"], f"with model.denoiser {model.denoiser}; it applies to ffdnet, dncnn and ircnn"
    if model.sketch:
        yield ["model.warm_up", "model.guess_grain", "model.sketch_from"], "with model.sketch"
    elif model.warm_up:
        yield ["model.guess_grain"], "with model.warm_up"
    if not model.sketch and model.sketch_from is None:
        yield ["model.steady_component"], "without model.sketch or model.sketch_from"
    if all(len(values) == 1 for values in (model.rho, model.sigma, model.dual_step, model.noise_weight)):
        yield ["model.hold"], "while every schedule is a single value"


def _get_value(config: Config, dotted_key: str) -> object:
    return reduce(getattr, dotted_key.split("."), config)
