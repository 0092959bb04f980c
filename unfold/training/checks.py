"""Checks that a model, a job and its data fit together."""

from torch import nn

from unfold.config.loading import get_validation_data
from unfold.config.schema import Config
from unfold.config.train import TrainConfig
from unfold.errors import InputError
from unfold.solvers.base import Solver
from unfold.stages.denoiser import DenoiserStage


def check_trainable(module: nn.Module, model: Solver, config: Config, settings: TrainConfig) -> None:
    """Raise `InputError` unless `settings.job` can train `model`, which `module` holds, on the data of `config`."""
    job, data = settings.job, config.data
    if not any(parameter.requires_grad for parameter in module.parameters()):
        raise InputError("nothing in this model trains: give it a network, or list schedules in model.learn")
    has_one_denoiser = len(model.stages) == 1 and isinstance(model.stages[0], DenoiserStage)
    if job in ("denoiser", "matched") and (not has_one_denoiser or model.config.learn):
        raise InputError(f"train.job {job} trains one shared frame denoiser, such as ffdnet, with model.learn empty")
    if job == "self-supervised" and not data.shots:
        raise InputError("train.job self-supervised needs data.shots: a directory of measured streak images")
    if job != "self-supervised" and (data.shots or get_validation_data(config).shots):
        raise InputError(f"data.shots have no truth, which train.job {job} needs; set train.job=self-supervised")
    if job == "denoiser" and (data.pairs or get_validation_data(config).pairs):
        raise InputError(
            "train.job denoiser uses no streak images; give the true videos as data.videos, not data.pairs"
        )
    if job == "denoiser" and "consistency" in settings.loss.get_weights():
        raise InputError("train.job denoiser has no measurement for the loss `consistency`")
    if settings.minibatches > 1 and (job != "unrolled" or data.pairs or settings.learn_mask):
        raise InputError("train.minibatches needs train.job unrolled, without data.pairs and train.learn_mask")
    if settings.learn_mask and (job == "denoiser" or data.pairs or data.shots):
        raise InputError("train.learn_mask needs simulated shots: not data.pairs, data.shots or train.job denoiser")
