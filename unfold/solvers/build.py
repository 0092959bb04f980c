"""From a config to an untrained solver."""

from unfold.config.model import ModelConfig
from unfold.denoisers.dictionary import DictionaryDenoiser
from unfold.denoisers.network import Denoiser, FrameNetwork
from unfold.denoisers.registry import construct, find_denoiser
from unfold.denoisers.tv import TotalVariation
from unfold.errors import InputError
from unfold.initializers.base import Initializer
from unfold.solvers.admm import UnrolledADMM
from unfold.solvers.base import Solver
from unfold.solvers.twist import TwIST
from unfold.stages.base import Stage
from unfold.stages.denoiser import DenoiserStage, DictionaryStage
from unfold.stages.registry import find_stage_type


def build_model(
    config: ModelConfig, denoiser: Denoiser | None = None, initializer: Initializer | None = None
) -> Solver:
    """Return an untrained solver. `load_model` returns one with its weights.

    Args:
        config: The `model` section of a config.
        denoiser: Replaces the denoiser or stage that the config names.
        initializer: Replaces the initializer that the config describes.

    Raises:
        InputError: If the config names an unknown denoiser, or options that it does not take.
    """
    if config.solver == "twist":
        if denoiser is None and config.denoiser == "tv":
            denoiser = construct(TotalVariation, config.options)
        if not isinstance(denoiser, TotalVariation):
            raise InputError("model.solver twist needs the denoiser tv")
        return TwIST(denoiser, config, initializer)
    stages = [_build_stage(config, denoiser) for _ in range(1 if config.shared else config.iterations)]
    return UnrolledADMM(stages, config, initializer)


def _build_stage(config: ModelConfig, denoiser: Denoiser | None) -> Stage:
    if denoiser is None:
        stage_type = find_stage_type(config.denoiser)
        if stage_type is not None:
            return stage_type.from_config(config)
        denoiser = construct(find_denoiser(config.denoiser), config.options)
    if isinstance(denoiser, DictionaryDenoiser):
        return DictionaryStage(denoiser)
    return DenoiserStage(denoiser, cycle_orientations=config.turns and isinstance(denoiser, FrameNetwork))
