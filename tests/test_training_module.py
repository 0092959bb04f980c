"""`UnfoldingModule` and `ShotDataModule` with a user's own `Trainer`."""

import pytest
import pytorch_lightning as pl
import torch
from training_helpers import IGNORE_LIGHTNING_ADVICE, load_tiny_config, read_weights, run_training

import unfold

pytestmark = IGNORE_LIGHTNING_ADVICE


class StepRecorder(pl.Callback):
    def __init__(self):
        self.seeds, self.rates = [], []

    def on_train_batch_start(self, trainer, module, batch, batch_idx):
        self.seeds.append(batch.exposures[0].seed)
        self.rates.append(trainer.optimizers[0].param_groups[0]["lr"])


def make_trainer(**options):
    quiet = {
        "logger": False,
        "enable_checkpointing": False,
        "enable_progress_bar": False,
        "enable_model_summary": False,
    }
    return pl.Trainer(accelerator="cpu", **quiet | options)


def fit_module(config, trainer, **options):
    module = unfold.UnfoldingModule(unfold.build_model(config), **options)
    trainer.fit(module, unfold.ShotDataModule(config))
    return module


@pytest.mark.skipif(
    torch.cuda.is_available(), reason="the command line would train on the GPU, which rounds differently"
)
@pytest.mark.parametrize("overrides", [{}, {"train__learn_mask": True, "train__optimizer": "adam"}], ids=str)
def test_own_trainer_gives_the_weights_of_the_command_line(overrides):
    expected = read_weights(run_training(**overrides).checkpoint)
    torch.manual_seed(123)
    module = fit_module(load_tiny_config(**overrides), make_trainer(max_epochs=1))
    unfold.save_model(module.model, "mine.safetensors")
    assert torch.equal(read_weights("mine.safetensors"), expected)


def test_epochs_have_new_batches_and_share_one_schedule():
    recorder = StepRecorder()
    fit_module(load_tiny_config(), make_trainer(max_epochs=3, accumulate_grad_batches=2, callbacks=[recorder]))
    assert len(set(recorder.seeds)) == 18
    assert 0 < recorder.rates[-1] < recorder.rates[9] < max(recorder.rates)


def test_checkpoint_resumes_with_the_next_batches():
    config, whole, resumed = load_tiny_config(train__workers=1, train__steps=3), StepRecorder(), StepRecorder()
    saver = pl.callbacks.LambdaCallback(
        on_train_epoch_end=lambda trainer, _: trainer.save_checkpoint(f"epoch={trainer.current_epoch}.ckpt")
    )
    expected = fit_module(config, make_trainer(max_epochs=2, callbacks=[whole, saver]))
    module = unfold.UnfoldingModule(unfold.build_model(config))
    make_trainer(max_epochs=2, callbacks=[resumed]).fit(module, unfold.ShotDataModule(config), ckpt_path="epoch=0.ckpt")
    assert (resumed.seeds, resumed.rates) == (whole.seeds[3:], whole.rates[3:])
    torch.testing.assert_close(module.state_dict(), expected.state_dict(), atol=0, rtol=0)


def test_loss_optimizer_and_scheduler_are_arguments():
    config, recorder, losses = load_tiny_config(train__steps=3), StepRecorder(), []

    def compute_loss(estimate, target, shot):
        losses.append((shot.operator(estimate) - shot.streak).abs().mean())
        return losses[-1]

    trainer = make_trainer(max_epochs=1, limit_val_batches=0, callbacks=[recorder])
    fit_module(
        config,
        trainer,
        loss_fn=compute_loss,
        optimizer=lambda parameters: torch.optim.SGD(parameters, 0.1),
        scheduler=lambda optimizer: torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.5),
    )
    assert recorder.rates == [0.1, 0.05, 0.025]
    assert trainer.callback_metrics["train/loss"] == losses[2]

    recorder = StepRecorder()
    trainer = make_trainer(max_epochs=2, callbacks=[recorder])
    fit_module(config, trainer, optimizer=lambda parameters: torch.optim.Adam(parameters, 1e-3))
    assert recorder.rates == [1e-3] * 6


def test_checkpoint_loads_as_module_and_as_model():
    config, trainer = load_tiny_config(train__loss__kind="l1"), make_trainer(max_steps=2)
    module, data = fit_module(config, trainer), unfold.ShotDataModule(config)
    trainer.save_checkpoint("mine.ckpt")
    loaded = unfold.UnfoldingModule.load_from_checkpoint("mine.ckpt")
    assert loaded.hparams["config"]["train"]["loss"]["kind"] == "l1"
    assert unfold.ShotDataModule.load_from_checkpoint("mine.ckpt").config == config
    torch.testing.assert_close(unfold.load_model("mine.ckpt").state_dict(), module.model.state_dict(), atol=0, rtol=0)

    scores = trainer.test(module, data, verbose=False)[0]
    assert trainer.test(loaded, data, verbose=False)[0] == scores
    assert trainer.validate(loaded, data, verbose=False)[0]["val/psnr"] != scores["test/psnr"]
    (video,), (batch,) = trainer.predict(loaded, data), data.test_dataloader()
    shot, _ = batch.simulate()
    torch.testing.assert_close(shot.operator(video) / shot.scale, shot.streak, atol=0.3, rtol=0)


class ConvolutionStage(unfold.Stage):
    def __init__(self, **options):
        super().__init__()
        self.convolution = torch.nn.Conv3d(1, 1, 3, padding=1)

    def forward(self, inputs, state):
        self.update = self.convolution(inputs.video[:, None])[:, 0]
        return unfold.StageOutput(inputs.video + 0.1 * self.update)


@pytest.mark.parametrize("denoiser", ["spacetime", "convolution"])
@pytest.mark.parametrize(
    ("precision", "dtype"),
    [("bf16-mixed", torch.bfloat16), ("bf16-true", torch.bfloat16), ("64-true", torch.float64)],
)
def test_trainer_precision_applies_to_the_stages(precision, dtype, denoiser):
    unfold.register_stage("convolution", ConvolutionStage)
    config = load_tiny_config(model__denoiser=denoiser, model__sketch=True, train__precision="float32")
    trainers = [make_trainer(max_steps=2, precision=each) for each in ("32-true", precision)]
    module = [fit_module(config, trainer) for trainer in trainers][1]
    exact, loss = (float(trainer.callback_metrics["train/loss"]) for trainer in trainers)
    assert loss != exact
    assert loss == pytest.approx(exact, rel=0.05)
    assert denoiser == "spacetime" or module.model.stages[0].update.dtype == dtype
