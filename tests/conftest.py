from pathlib import Path

import numpy as np
import pytest
import torch

from unfold.cli import main

SHARED = Path(__file__).parents[2] / "shared" / "data"


@pytest.fixture(autouse=True)
def _use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)


@pytest.fixture
def shared():
    """Reference data that may lie beside the checkout."""
    if not SHARED.is_dir():
        pytest.skip("needs the reference data")
    return SHARED


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def cli(capsys):
    """Run a command that must succeed and return its output; with `fails`, one that must end in one line of error."""

    def run(*arguments, fails=False):
        with pytest.raises(SystemExit) as ending:
            main([str(argument) for argument in arguments])
        out, err = capsys.readouterr()
        assert bool(ending.value.code) == fails, err
        if fails:
            assert len(err.strip().splitlines()) == 1, err
        return err if fails else out

    return run
