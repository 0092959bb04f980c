"""The Lightning module around a solver: loss, optimizer and logging."""

import math
from collections.abc import Callable, Iterable
from typing import Any, cast

import pytorch_lightning as pl
import torch
from lightning_utilities.core.apply_func import apply_to_collection
from pytorch_lightning.loggers import TensorBoardLogger
from torch import Tensor
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler, ReduceLROnPlateau
from torch.utils.hooks import RemovableHandle

from unfold.config.loading import validate_config
from unfold.config.model import ModelConfig
from unfold.config.schema import Config
from unfold.config.train import TrainConfig
from unfold.data.batch import Batch
from unfold.data.measured import MeasuredShot
from unfold.denoisers.network import set_precision
from unfold.evaluation.metrics import compute_psnr, compute_ssim
from unfold.physics.shot import Shot
from unfold.solvers.admm import UnrolledADMM
from unfold.solvers.base import Solver
from unfold.training import self_supervised
from unfold.training.checks import check_trainable
from unfold.training.datamodule import ShotDataModule
from unfold.training.learned_mask import LearnedMask
from unfold.training.losses import Loss, adapt_loss, build_loss
from unfold.training.minibatches import InitializedBatch, Minibatch
from unfold.training.optimizer import build_optimizer
from unfold.training.precision import configure_precision, use_full_precision
from unfold.training.reporting import log_frames
from unfold.training.scheduler import ConfigScheduler
from unfold.training.tasks import TASKS, Prediction, prepare_shot
from unfold.weights.checkpoint import METADATA_KEY, Header
from unfold.weights.restoring import build_untrained

AnyBatch = Batch | list[MeasuredShot]
_LOGGED_IMAGE_COUNT = 4
_MAX_SCORED_VALUE = 1e6  # keeps the scores of a diverged estimate finite


class UnfoldingModule(pl.LightningModule):
    """Trains a solver on the batches of a `ShotDataModule`, with any `Trainer`.

    It logs `train/loss`, and `loss`, `psnr` (dB) and `ssim` under `val/` and `test/`. For shots without truth, it logs
    `held_out` (dB) in place of the last two. Its checkpoints are accepted wherever a model is.

    Args:
        model: From `build_model` or `load_model`. It is trained in place.
        config: A config or its `train` section. By default, the config of the `ShotDataModule`.
        loss_fn: Replaces `train.loss.kind`. It takes `(estimate, target)` or `(estimate, target, shot)`, where the
            videos are (B, T, H, W) on the scale of the `Shot`, and returns a scalar.
        optimizer: Takes the trainable parameters and returns an optimizer. It replaces the configured one, with its
            schedule and its gradient clipping.
        scheduler: Takes the optimizer and returns a scheduler, which advances at every step, or a Lightning
            `lr_scheduler` dictionary. A `ReduceLROnPlateau` follows `val/loss`, once per epoch.

    Attributes:
        model: The solver, for `save_model` and `reconstruct`.
    """

    def __init__(
        self,
        model: Solver,
        config: Config | TrainConfig | None = None,
        *,
        loss_fn: Callable[..., Tensor] | None = None,
        optimizer: Callable[[Iterable[Tensor]], Optimizer] | None = None,
        scheduler: Callable[[Optimizer], LRScheduler | dict[str, Any]] | None = None,
    ) -> None:
        super().__init__()
        if isinstance(model, dict):  # from `load_from_checkpoint`
            model = build_untrained(validate_config(ModelConfig, model, "model"))
        self.model, self.loss_fn = model.train(), loss_fn
        self.mask: LearnedMask | None = None
        self._build_optimizer, self._build_scheduler = optimizer, scheduler
        self._precision_hooks: list[RemovableHandle] = []
        self._initialized_batch: InitializedBatch | None = None
        self._has_own_data_settings = config is not None and not isinstance(config, TrainConfig)
        self._has_own_train_settings = config is not None
        whole = Config(train=config) if config is None or isinstance(config, TrainConfig) else config
        self._apply_config(validate_config(Config, whole, "config"))

    def setup(self, stage: str) -> None:
        """Take the missing settings from the data module, check them, and set the precision.

        Args:
            stage: `fit`, `validate`, `test` or `predict`.
        """
        data = getattr(self.trainer, "datamodule", None)
        if isinstance(data, ShotDataModule) and not self._has_own_data_settings:
            train = self.settings if self._has_own_train_settings else data.config.train
            self._apply_config(data.config.model_copy(update={"train": train}))
        if stage == "fit":
            self.check_trainable()
        self.teardown(stage)
        self._precision_hooks = configure_precision(self.model, self.trainer, self.settings.precision)

    def teardown(self, stage: str) -> None:
        """Return the model to the precision of its weights.

        Args:
            stage: Unused.
        """
        set_precision(self.model, torch.promote_types(self.dtype, torch.float32))  # type: ignore[arg-type]
        self._initialized_batch = None
        while self._precision_hooks:
            self._precision_hooks.pop().remove()

    def check_trainable(self) -> None:
        """Raise `InputError` if the model, the job, the loss and the data do not fit together."""
        check_trainable(self, self.model, self.config, self.settings)
        self._build_loss()

    def forward(self, shot: Shot) -> Tensor:
        """Return the video (B, T, H, W), on the shot's scale.

        Args:
            shot: From `Shot.of`.
        """
        with use_full_precision(self.device):
            return self.model(shot)

    def training_step(self, batch: Any, batch_idx: int = 0) -> Tensor:
        """Return the loss.

        Args:
            batch: From `ShotDataModule`.
            batch_idx: Unused.
        """
        with use_full_precision(self.device):
            if isinstance(batch, Minibatch):
                loss = self._compute_minibatch_loss(batch)
            else:
                loss = torch.stack([self._compute_training_loss(part) for part in self._list_parts(batch)]).mean()
        # A value in the progress bar would make the host wait for a GPU at every step.
        self.log("train/loss", loss, prog_bar=self.device.type == "cpu", batch_size=1)
        return loss

    def validation_step(self, batch: AnyBatch, batch_idx: int = 0) -> Tensor:
        """Log the scores, and return `psnr` or `held_out` for each shot.

        Args:
            batch: From `ShotDataModule`.
            batch_idx: The first batches are also logged as images.
        """
        return torch.cat([self._score_shots(part, "val", batch_idx) for part in self._list_parts(batch)])

    def test_step(self, batch: AnyBatch, batch_idx: int = 0) -> Tensor:
        """Do the same as `validation_step`, under `test/`.

        Args:
            batch: From `ShotDataModule`.
            batch_idx: The first batches are also logged as images.
        """
        return torch.cat([self._score_shots(part, "test", batch_idx) for part in self._list_parts(batch)])

    def predict_step(self, batch: AnyBatch | Shot, batch_idx: int = 0) -> Tensor:
        """Return the videos (B, T, H, W) in counts, with the sweep running down.

        Args:
            batch: From `ShotDataModule`, or a `Shot`.
            batch_idx: Unused.
        """
        with use_full_precision(self.device):
            shots = [batch] if isinstance(batch, Shot) else [prepare_shot(part)[0] for part in self._list_parts(batch)]
            return torch.cat([self.model(shot) * shot.scale[:, None] for shot in shots])

    def on_validation_epoch_end(self) -> None:
        """Log the schedules."""
        for name, schedule in self.model.get_schedules().items():
            values = {f"{name}/{index:02}": value.float() for index, value in enumerate(schedule(), 1)}
            self.log_dict(values, sync_dist=True)

    def configure_optimizers(self) -> Any:
        """Return the optimizer and its scheduler. A configured schedule spans all of the `Trainer`'s steps."""
        parameters = [parameter for parameter in self.parameters() if parameter.requires_grad]
        if self._build_optimizer is None:
            optimizer = build_optimizer(parameters, self.settings)
        else:
            optimizer = self._build_optimizer(parameters)
        if self._build_scheduler is not None:
            scheduler = self._build_scheduler(optimizer)
        elif self._build_optimizer is None:
            step_count = self.trainer.estimated_stepping_batches
            has_limit = 0 < step_count < math.inf
            scheduler = ConfigScheduler(optimizer, self.settings, int(step_count) if has_limit else self.settings.steps)
        else:
            return optimizer
        if isinstance(scheduler, ReduceLROnPlateau):
            scheduler = {"scheduler": scheduler, "monitor": "val/loss"}
        elif not isinstance(scheduler, dict):
            scheduler = {"scheduler": scheduler, "interval": "step"}
        return {"optimizer": optimizer, "lr_scheduler": scheduler}

    def configure_gradient_clipping(
        self, optimizer: Optimizer, gradient_clip_val: float | None = None, gradient_clip_algorithm: str | None = None
    ) -> None:
        """Clip as the `Trainer` says or, for the configured optimizer, to `train.clip_norm`.

        Args:
            optimizer: Whose gradients to clip.
            gradient_clip_val: The `Trainer`'s limit.
            gradient_clip_algorithm: The `Trainer`'s algorithm.
        """
        if gradient_clip_val is None and self._build_optimizer is None:
            gradient_clip_val = self.settings.clip_norm
        self.clip_gradients(optimizer, gradient_clip_val, gradient_clip_algorithm)

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        """Add the header with which `load_model` reads the checkpoint.

        Args:
            checkpoint: Lightning's.
        """
        checkpoint[METADATA_KEY] = Header(config=self.config, steps=checkpoint["global_step"]).model_dump_json()

    def _apply_config(self, config: Config) -> None:
        self.config = config.model_copy(update={"model": self.model.config})
        self.settings = settings = config.train or TrainConfig()
        stored = self.config.model_dump(mode="json")
        self.save_hyperparameters({"model": stored.pop("model"), "config": stored})
        if isinstance(self.model, UnrolledADMM) and settings.recompute:
            self.model.gradient_checkpointing = True
        if settings.freeze_denoiser:
            self.model.stages.requires_grad_(False)
        knows_data = self._has_own_data_settings or self._trainer is not None
        if settings.learn_mask and self.mask is None and knows_data:
            self.mask = LearnedMask(config.data.mask.tile, sum(config.data.mask.open) / 2, settings.seed)

    def _build_loss(self) -> Loss:
        """Build the loss when it is needed: a checkpoint loads without the file that registers its loss."""
        return build_loss(self.settings.loss) if self.loss_fn is None else adapt_loss(self.loss_fn)

    def _list_parts(self, batch: AnyBatch) -> list[Batch] | list[MeasuredShot]:
        """Return what to solve in one piece: measured shots differ in shape and geometry."""
        if self.dtype in (torch.float16, torch.bfloat16):  # Lightning has converted the batch too
            batch = apply_to_collection(batch, Tensor, Tensor.float)
        if not isinstance(batch, Batch):
            return batch
        return [batch if self.mask is None else batch.replace_mask(self.mask(batch, self.model.alignment))]

    def _compute_training_loss(self, part: Batch | MeasuredShot) -> Tensor:
        settings = self.settings
        if isinstance(part, Batch) or part.truth is not None:
            return self._compute_loss(TASKS[settings.job](self.model, part, settings))
        loss = self_supervised.compute_splitting_loss(self.model, part)
        if not settings.equivariance:
            return loss
        batch = self_supervised.build_equivariant_batch(self.model, part, self.config.data.height[1])
        return loss + settings.equivariance * self._compute_loss(TASKS["unrolled"](self.model, batch, settings))

    def _compute_minibatch_loss(self, minibatch: Minibatch) -> Tensor:
        batch, part_index, part_count = minibatch
        if batch is not None:
            self._initialized_batch = None  # before the next one is allocated
            self._initialized_batch = InitializedBatch(self.model, cast(Batch, self._list_parts(batch)[0]))
        assert self._initialized_batch is not None
        return self._compute_loss(
            self._initialized_batch.predict_part(self.model, part_index, part_count, self.settings)
        )

    def _compute_loss(self, prediction: Prediction) -> Tensor:
        """Return the loss of the result, plus `train.loss.stages` times the mean loss of the earlier iterations."""
        loss, weight = self._build_loss(), self.settings.loss.stages
        estimates = prediction.estimates if weight else prediction.estimates[-1:]
        *earlier, last = (loss(estimate, prediction.truth, prediction.shot) for estimate in estimates)
        return last + weight * torch.stack(earlier).mean() if earlier else last

    def _score_shots(self, part: Batch | MeasuredShot, prefix: str, batch_index: int) -> Tensor:
        with use_full_precision(self.device):
            if isinstance(part, MeasuredShot) and part.truth is None:
                score = self_supervised.compute_held_out_score(self.model, part)
                self.log(f"{prefix}/held_out", score, prog_bar=True, batch_size=1, sync_dist=True)
                self.log(f"{prefix}/loss", -score, batch_size=1, sync_dist=True)
                return score.view(1)
            task = TASKS["denoiser" if self.settings.job == "denoiser" else "unrolled"]
            prediction = task(self.model, part, self.settings)
            loss = self._compute_loss(prediction)
        estimates = prediction.estimates[-1].nan_to_num(0, 0, 0).clamp(0, _MAX_SCORED_VALUE).cpu()
        truths = prediction.truth.cpu()
        pairs = list(zip(estimates.numpy(), truths.numpy(), strict=True))
        psnrs = torch.tensor([compute_psnr(*pair) for pair in pairs], dtype=torch.float32)
        ssim = sum(compute_ssim(estimate, truth, float(truth.max())) for estimate, truth in pairs) / len(pairs)
        scores = {f"{prefix}/psnr": psnrs.mean(), f"{prefix}/ssim": torch.tensor(ssim, dtype=torch.float32)}
        self.log_dict(scores, prog_bar=True, batch_size=len(pairs), sync_dist=True)
        self.log(f"{prefix}/loss", loss, batch_size=len(pairs), sync_dist=True)
        if batch_index < _LOGGED_IMAGE_COUNT and isinstance(self.logger, TensorBoardLogger):
            log_frames(
                self.logger, f"{prefix}/truth above estimate/{batch_index}", truths[0], estimates[0], self.global_step
            )
        return psnrs
