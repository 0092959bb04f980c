"""Stopping and resuming a run, and the safety of its directory."""

import os
import shutil
import signal
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from training_helpers import IGNORE_LIGHTNING_ADVICE, call_at_step, load_tiny_config, read_weights, run_training

from unfold import InputError
from unfold.config.loading import to_yaml
from unfold.io.atomic import lock_directory
from unfold.training.module import UnfoldingModule
from unfold.weights.checkpoint import read_header

pytestmark = IGNORE_LIGHTNING_ADVICE
posix_only = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
RELEASED_RUN = Path(__file__).parent / "fixtures" / "0.1.0-run"  # stopped at step 10 of 14


@pytest.fixture(scope="module")
def expected_weights(tmp_path_factory):
    """Those of a run that was never stopped."""
    return read_weights(run_training(directory=tmp_path_factory.mktemp("uninterrupted")).checkpoint)


def test_crashed_run_resumes_to_the_same_weights(monkeypatch, expected_weights):
    with monkeypatch.context() as patch:
        call_at_step(patch, 4, lambda: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            run_training()
    assert not run_training().initial_scores
    assert torch.equal(read_weights("run"), expected_weights)
    run_training(directory="other", train__seed=1)
    assert not torch.equal(read_weights("other"), expected_weights)


@pytest.mark.parametrize(
    "overrides",
    [{}, {"train__accumulate": 2, "train__ema": 0.6, "train__workers": 1}, {"train__minibatches": 2}],
    ids=str,
)
def test_training_resumes_after_time_limit(overrides):
    run_training(directory="uninterrupted", **overrides)
    assert run_training(train__minutes=1e-6, **overrides).steps_left == 5
    assert run_training(**overrides).steps_left == 0
    assert torch.equal(read_weights("run"), read_weights("uninterrupted"))


def test_finished_run_continues_with_more_steps_and_another_learning_rate():
    run_training(directory="uninterrupted", train__scheduler="constant")
    run_training(train__scheduler="constant", train__steps=2)
    run_training(train__scheduler="constant")
    weights = read_weights("run")
    assert torch.equal(weights, read_weights("uninterrupted"))
    run_training(train__scheduler="constant", train__steps=8, train__learning_rate=1e-9)
    torch.testing.assert_close(read_weights("run"), weights, atol=1e-6, rtol=0)


def test_run_of_the_first_release_resumes_from_its_own_config(cli):
    shutil.copytree(RELEASED_RUN, "run")
    before = torch.load("run/state.ckpt", weights_only=True)
    cli("train", "run/config.yaml", "--set", "train.output=run", "--set", "train.minutes=null")
    after = torch.load("run/state.ckpt", "cpu", weights_only=True)
    assert (before["global_step"], after["global_step"]) == (10, 14)
    assert Path("run/config.yaml").read_bytes() == (RELEASED_RUN / "config.yaml").read_bytes()
    for key, tensor in before["state_dict"].items():
        torch.testing.assert_close(after["state_dict"][key], tensor, atol=0.02, rtol=0)


@posix_only
def test_sigterm_saves_and_exits_with_failure(cli, monkeypatch, expected_weights):
    Path("run.yaml").write_text(to_yaml(load_tiny_config()))
    handler = signal.getsignal(signal.SIGTERM)
    with monkeypatch.context() as patch:
        call_at_step(patch, 3, lambda: os.kill(os.getpid(), signal.SIGTERM))
        assert "SIGTERM" in cli("train", "run.yaml", fails=True)
    assert signal.getsignal(signal.SIGTERM) is handler
    assert read_header(Path("runs/run/model.safetensors")).steps == 4
    cli("train", "run.yaml")
    assert torch.equal(read_weights("runs/run"), expected_weights)


@posix_only
@pytest.mark.parametrize("directory", ["run", "."])
def test_sigusr1_under_slurm_requeues_and_leaves_no_stale_weights(monkeypatch, expected_weights, directory):
    slurm = {"NTASKS": "1", "JOB_ID": "7", "JOB_NAME": "job", "PROCID": "0", "LOCALID": "0", "NODEID": "0"}
    for name, value in slurm.items():
        monkeypatch.setenv(f"SLURM_{name}", value)
    Path("bin").mkdir()
    Path("bin/scontrol").write_text(f'#!/bin/sh\necho "$@" > request\n/bin/cp {directory}/state.ckpt requeued.ckpt\n')
    Path("bin/scontrol").chmod(0o755)
    monkeypatch.setenv("PATH", str(Path("bin").resolve()))
    shutil.copy(RELEASED_RUN / "state.ckpt", "hpc_ckpt_1.ckpt")
    call_at_step(monkeypatch, 1, lambda: os.kill(os.getpid(), signal.SIGUSR1))
    run_training(directory=directory)
    assert Path("request").read_text().split() == ["requeue", "7"]
    assert read_header(Path("requeued.ckpt")).steps == 2
    assert list(Path().rglob("hpc_*")) == [Path("hpc_ckpt_1.ckpt")]
    assert torch.equal(read_weights(directory), expected_weights)


def test_directory_of_another_run_is_rejected():
    run_training(train__steps=1)
    with pytest.raises(InputError, match=r"other settings \(model.iterations is 2, not 3\)"):
        run_training(model__iterations=3)
    Path("run/state.ckpt").unlink()
    with pytest.raises(InputError, match="no state"):
        run_training()


def test_directory_of_a_running_run_is_rejected():
    with lock_directory(Path("run")), pytest.raises(InputError, match="another process"):
        run_training()
    assert not list(Path("run").iterdir())


def test_training_never_replaces_its_inputs(cli):
    text = to_yaml(load_tiny_config()) + "# my notes\n"
    Path("config.yaml").write_text(text)
    assert "is the input" in cli("train", "config.yaml", "--set", "train.output=.", fails=True)
    assert "belongs to no" in cli("train", "quick", "--set", "train.output=.", fails=True)
    assert Path("config.yaml").read_text() == text

    checkpoint = run_training(train__steps=1).checkpoint
    contents = checkpoint.read_bytes()
    with pytest.raises(InputError, match="is the input"):
        run_training(train__init="run/../run/model.safetensors")
    assert checkpoint.read_bytes() == contents


def test_run_without_a_checkpoint_can_restart_with_other_settings(monkeypatch, expected_weights):
    with monkeypatch.context() as patch:
        call_at_step(patch, 0, lambda: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            run_training(data__batch=1)
    run_training()
    assert torch.equal(read_weights("run"), expected_weights)


def test_finished_run_writes_its_model_again(expected_weights):
    first = run_training()
    first.checkpoint.unlink()
    assert run_training().scores == first.scores
    assert torch.equal(read_weights("run"), expected_weights)


def test_diverging_run_stops_and_keeps_its_last_good_model(monkeypatch):
    training_step = UnfoldingModule.training_step

    def diverge(module, batch, batch_idx):
        return training_step(module, batch) * (1 if module.global_step < 4 else np.nan)

    monkeypatch.setattr(UnfoldingModule, "training_step", diverge)
    with pytest.raises(InputError, match="diverged"):
        run_training()
    assert read_header(Path("run/model.safetensors")).steps == 3
    assert not read_weights("run").isnan().any()
