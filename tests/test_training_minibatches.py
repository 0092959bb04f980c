"""`train.minibatches`, and training shots that are cut from a whole sensor."""

import pytest
import torch
from training_helpers import IGNORE_LIGHTNING_ADVICE, load_tiny_config, run_training

import unfold
from unfold.config.data import DataConfig
from unfold.data.shots import SimulatedShots
from unfold.data.whole_sensor import skew_images
from unfold.solvers.base import Solver
from unfold.training.minibatches import InitializedBatch
from unfold.training.tasks import predict_unrolled

pytestmark = IGNORE_LIGHTNING_ADVICE


def sample_batch(step=0, **settings):
    return SimulatedShots(DataConfig(**{"frames": (20, 20), "height": (48, 48), "batch": 5} | settings), seed=1)[step]


@pytest.mark.parametrize(("part_index", "part_count", "expected"), [(0, 2, [0, 2, 4]), (1, 3, [1, 4]), (6, 8, [1])])
def test_minibatch_is_solved_as_in_its_whole_batch(part_index, part_count, expected):
    batch = sample_batch(whole_sensor_probability=1, skew=(0.05, 0.05), unsheared=1, noise={"defective": 0.5})
    config = load_tiny_config()
    model = unfold.build_model(config)
    whole = predict_unrolled(model, batch, config.train)
    part = InitializedBatch(model, batch).predict_part(model, part_index, part_count, config.train)
    torch.testing.assert_close(part.truth, whole.truth[expected])
    torch.testing.assert_close(part.estimates[-1], whole.estimates[-1][expected], atol=1e-4, rtol=1e-3)


def test_each_batch_is_initialized_once(monkeypatch):
    shot_counts, initialize = [], Solver.initialize
    monkeypatch.setattr(
        Solver,
        "initialize",
        lambda model, shot: shot_counts.extend([len(shot.streak)] * model.training) or initialize(model, shot),
    )
    run_training(train__minibatches=3, data__batch=6, train__steps=7)
    assert shot_counts == [6, 6, 6]


def test_minibatches_are_refused_with_a_learned_mask():
    with pytest.raises(unfold.InputError, match=r"train\.minibatches"):
        run_training(train__minibatches=2, train__learn_mask=True)


def test_whole_sensor_shots_have_a_dark_border_that_follows_their_skew():
    batch = sample_batch(whole_sensor_probability=1, skew=(0.1, 0.1), mask={"open": (1, 1)}, width=(64, 64))
    mask = batch.views[0].mask
    assert mask[:, [0, -1]].max() < 0.5
    assert mask[:, 24, 32].min() > 0.99
    centers = (mask * torch.arange(64)).sum(2) / mask.sum(2)
    assert ((centers[:, 34] - centers[:, 14]) / 20).tolist() == pytest.approx([batch.simulate()[0].skew] * 5, abs=0.003)
    assert abs(batch.skew) == pytest.approx(0.1)
    assert (batch.error_weights[mask < 0.1] < 0.5).all()


def test_skew_moves_a_column_right_by_that_many_pixels_per_row():
    columns = torch.arange(60.0)
    skewed = skew_images((-((columns - 30) ** 2) / 18).exp().expand(2, 41, 60), 0.1)
    centers = (skewed * columns).sum(2) / skewed.sum(2)
    torch.testing.assert_close(centers, (30 + 0.1 * (torch.arange(41.0) - 20)).expand(2, -1), atol=0.06, rtol=0)


def test_some_whole_sensor_shots_have_dark_frames_at_their_ends():
    truth = sample_batch(whole_sensor_probability=1, scenes={"static": 1}, batch=24).truth
    is_dark = truth.amax((2, 3)) == 0
    assert not is_dark[:, 4:-4].any()
    assert 0 < is_dark[:, 0].sum() < 24
    assert 0 < is_dark[:, -1].sum() < 24
