import numpy as np
import pytest
import torch
from simulator import add_noise, make_decaying_discs, make_mask, make_moving_spot, psnr, simulate_streak

import unfold
from unfold import CUPOperator, InputError, ModelConfig, Shot, VideoEstimate
from unfold.data.scenes import sample_scene
from unfold.inference.holdout import split_shot


def make_noisy_shot(truth, rng):
    mask = make_mask(truth.shape[1:], element=2, blur=0.6)
    return add_noise(simulate_streak(truth, mask), rng) - 100.0, mask


def test_long_sequence_gets_cup_lab():
    mask = make_mask((16, 16))
    assert unfold.reconstruct(simulate_streak(make_moving_spot(32, 16, 16), mask), mask).model == "cup-lab"


@pytest.mark.parametrize("is_noisy", [False, True])
def test_auto_is_near_the_best_candidate(is_noisy, rng):
    if is_noisy:
        truth = 1000 * make_decaying_discs(11, 40)[0][6:]
        streak, mask = make_noisy_shot(truth, rng)
    else:
        truth, mask = sample_scene("layers", (6, 40, 40), 1).numpy(), make_mask((40, 40))
        streak = simulate_streak(truth, mask)
    names = ("twist", "pnp-tv", "cup-fast", "cup-lab", "cup-short", "pnp-matched")
    scores = [psnr(unfold.reconstruct(streak, mask, name).video, truth) for name in names]
    assert max(scores) > min(scores) + 2
    assert psnr(unfold.reconstruct(streak, mask).video, truth) > max(scores) - 1


def test_cup_lab_does_not_win_a_clean_shot_by_its_prediction_alone():
    # cup-lab predicts the held-out pixels of this scene better than cup-short does.
    truth, mask = sample_scene("sample", (22, 48, 48), 9).numpy(), make_mask((48, 48), element=2)
    streak = simulate_streak(truth, mask)
    auto, lab = (psnr(unfold.reconstruct(streak, mask, name).video, truth) for name in ("auto", "cup-lab"))
    assert auto > lab + 1


def test_scale_does_not_change_the_choice(rng):
    streak, mask = make_noisy_shot(400 * make_moving_spot(14, 24, 24), rng)
    expected, actual = (unfold.reconstruct(streak * scale, mask) for scale in (1, 3e-4))
    assert actual.model == expected.model
    assert psnr(actual.video / 3e-4, expected.video) > 45


def test_held_out_pixels_do_not_reach_the_solver():
    operator = CUPOperator(torch.rand(30, 20), 6)
    shot = Shot.of(operator, operator(torch.rand(1, 6, 30, 20)))
    split = split_shot(shot)
    altered = split_shot(shot._replace(streak=shot.streak + 5 * split.held_out))
    model = unfold.build_model(ModelConfig(denoiser="tv", iterations=3))
    assert split.held_out.float().mean() == pytest.approx(1 / 11, abs=0.02)
    torch.testing.assert_close(model(altered.visible_shot), model(split.visible_shot))


def test_only_held_out_columns_reveal_an_error_behind_the_mask():
    mask = torch.tensor(make_mask((40, 33))).float()
    operator = CUPOperator(mask, 6)
    shot = Shot.of(operator, operator(torch.ones(1, 6, 40, 33)))

    def fill_observed_pixels(visible_shot):
        return (visible_shot.operator.adjoint(torch.ones_like(shot.streak)).sum(1) > 0).expand(
            1, 6, -1, -1
        ) / shot.scale

    runs, columns = (split_shot(shot, flag).compute_error(fill_observed_pixels) for flag in (False, True))
    assert runs < 0.5 * columns


def test_only_the_true_video_predicts_held_out_pixels():
    operator, truth = CUPOperator(torch.rand(30, 20), 6), torch.rand(1, 6, 30, 20)
    shot = Shot.of(operator, operator(truth))
    errors = []
    for video in (truth, truth.flip(1)):
        estimate = VideoEstimate(video / shot.scale)
        model = unfold.build_model(ModelConfig(iterations=1), lambda w, _: w, lambda _, estimate=estimate: estimate)
        errors.append(split_shot(shot).compute_error(model))
    assert errors[0] < 1e-6 * errors[1]


@pytest.mark.parametrize("model", ["cup-fast", "cup-best"])
def test_short_models_reject_long_shots(model):
    mask = make_mask((16, 16))
    with pytest.raises(InputError, match="24 frames"):
        unfold.reconstruct(simulate_streak(make_moving_spot(24, 16, 16), mask), mask, model)


def test_video_with_several_times_the_recorded_intensity_is_rejected():
    truth, mask = make_decaying_discs(16, 24)[0], make_mask((24, 24))
    model = unfold.build_model(ModelConfig(iterations=1), lambda video, sigma: 4 * video)
    assert 4 * np.mean(truth) < 0.5 * truth.max()  # the mean brightness alone would not reveal it
    with pytest.raises(InputError, match="diverged"):
        unfold.reconstruct(simulate_streak(truth, mask), mask, model)
