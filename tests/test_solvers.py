import numpy as np
import pytest
import torch
from random_shots import make_random_shot
from simulator import make_mask, make_moving_spot, simulate_streak

import unfold
from unfold import (
    CUPOperator,
    DenoiserStage,
    InputError,
    ModelConfig,
    Shot,
    Stage,
    StageOutput,
    State,
    UnrolledADMM,
    VideoEstimate,
    View,
    admm_step,
)
from unfold.denoisers.tv import TotalVariation
from unfold.solvers.build import build_model
from unfold.solvers.step import compute_iterate_change


def get_dense_matrix(operator):
    size = np.prod(operator.video_shape)
    return operator(torch.eye(size).view(size, *operator.video_shape)).flatten(1).T


def test_admm_with_a_ridge_prior_reaches_the_ridge_solution():
    shot, weight, rho = make_random_shot(3, 4, 2), 0.2, 0.5

    class Ridge(Stage):
        def forward(self, inputs, state):
            return StageOutput(inputs.video / (1 + weight / rho))

    model = UnrolledADMM([Ridge()], ModelConfig(iterations=300, rho=rho))
    matrix = get_dense_matrix(shot.operator)
    expected = torch.linalg.solve(matrix.T @ matrix + weight * torch.eye(24), matrix.T @ shot.streak.flatten(1).T)
    torch.testing.assert_close(model(shot).flatten(1), expected.T, atol=1e-4, rtol=0)


@pytest.mark.parametrize("convert", [float, torch.tensor])
def test_admm_step_follows_its_three_equations_for_numbers_and_tensors(convert):
    shot = make_random_shot(3, 4, 2)
    v, u = torch.rand(2, 2, 3, 4, 2) / 4
    stage = DenoiserStage(lambda video, sigma: video * sigma)
    state = admm_step(State(v, v, u), shot, stage, convert(0.5), convert(0.25), convert(1.5))
    matrix = get_dense_matrix(shot.operator)
    target = matrix.T @ shot.streak.flatten(1).T + 0.5 * (v - u).flatten(1).T
    x = torch.linalg.solve(matrix.T @ matrix + 0.5 * torch.eye(24), target).T.view(v.shape)
    expected_v = (0.25 * (x + u)).relu()
    torch.testing.assert_close((state.x, state.v, state.u), (x, expected_v, u + 1.5 * (x - expected_v)))


@pytest.mark.parametrize("shears", [(1,), (0.75,), (1, 0)])
def test_voxel_variance_weights_the_penalty_of_the_x_step(shears):
    shot = make_random_shot(3, 4, 2, shears)
    shot.operator.cg_steps = 40
    z, variance = torch.rand(2, 1, 3, 4, 2) + 0.1
    matrix, penalty = get_dense_matrix(shot.operator), 0.3 / variance.flatten()
    target = matrix.T @ shot.streak[0].flatten() + penalty * z.flatten()
    expected = torch.linalg.solve(matrix.T @ matrix + penalty.diag(), target)
    x = shot.operator.with_voxel_variance(variance).prox(z, shot.streak[:1], 0.3)
    torch.testing.assert_close(x.flatten(), expected, atol=1e-4, rtol=0)


def test_a_subclass_of_the_operator_changes_the_x_step():
    class ConstantStep(CUPOperator):
        def prox(self, z, streak, rho):
            return torch.full_like(z, 0.7)

    operator = ConstantStep(torch.rand(6, 5), 3)
    shot = Shot.of(operator, operator(torch.rand(1, 3, 6, 5)))
    video = build_model(ModelConfig(iterations=2), lambda video, sigma: video)(shot)
    torch.testing.assert_close(video, torch.full_like(video, 0.7))


def test_schedules_are_geometric_or_held():
    assert ModelConfig(iterations=5, sigma=[80, 20, 20]).schedule("sigma") == pytest.approx([80, 40, 20, 20, 20])
    assert ModelConfig(iterations=7, sigma=[50, 25, 12], hold=2).schedule("sigma") == [50, 50, 25, 25, 12, 12, 12]


def test_solver_stops_at_the_first_small_change_after_the_final_sigma():
    config = ModelConfig(iterations=100, rho=1, sigma=[50, 6], hold=10, tolerance=3e-3)
    shot = make_random_shot()
    dark = Shot.of(shot.operator, 0 * shot.streak)
    assert len(list(build_model(config, lambda video, sigma: video * 0).iterate(dark))) == 11
    states = list(build_model(config, TotalVariation()).iterate(make_random_shot()))
    assert compute_iterate_change(*states[-2:]).max() <= 3e-3 < compute_iterate_change(*states[-3:-1]).max()


def test_result_does_not_depend_on_other_shots_in_the_batch():
    model = build_model(ModelConfig(denoiser="tv", iterations=4))
    shot = make_random_shot(shears=(0.7,))
    single = Shot.of(shot.operator, (shot.streak * shot.scale)[1:])
    torch.testing.assert_close(model(shot)[1:], model(single), atol=1e-4, rtol=0)


def test_twist_decreases_its_objective_at_every_step():
    truth, mask = make_moving_spot(), make_mask((40, 48))
    operator = CUPOperator([View(torch.tensor(mask).float())], 8)
    shot = Shot.of(operator, torch.tensor(simulate_streak(truth, mask)).float()[None])
    model = build_model(ModelConfig(solver="twist", denoiser="tv", iterations=30, sigma=10))
    sigma = torch.tensor(10 / 255)
    objectives = [
        (shot.streak - operator(state.v)).square().sum() / 2 + model.tv.penalty(state.v, sigma)
        for state in model.iterate(shot)
    ]
    assert (np.diff(objectives) < 1e-3).all()
    assert objectives[-1] < 0.9 * objectives[0]


@pytest.mark.parametrize(("frames", "equivalent"), [(7, {"warm_up": 3}), (8, {"sketch": True})])
def test_spline_initializer_applies_from_its_frame_count(frames, equivalent):
    shot, settings = make_random_shot(frames), {"denoiser": "tv", "iterations": 2}
    video = build_model(ModelConfig(**settings, warm_up=3, sketch_from=8))(shot)
    torch.testing.assert_close(video, build_model(ModelConfig(**settings, **equivalent))(shot))


def test_custom_initializer_is_cropped_to_each_strip():
    from unfold.inference.strips import solve

    operator = CUPOperator(torch.ones(8, 100), 3)
    truth = torch.rand(1, 3, 8, 100)
    shot = Shot.of(operator, operator(truth))

    def initialize(shot):
        return VideoEstimate(truth / shot.scale)

    model = build_model(ModelConfig(iterations=1), lambda video, sigma: video, initialize)
    torch.testing.assert_close(solve(model, shot, voxels=1000), truth[0], atol=1e-4, rtol=0)


def test_model_rejects_more_frames_than_its_stated_range():
    model, mask = build_model(ModelConfig(denoiser="tv", iterations=1, max_frames=8)), make_mask((16, 16))
    assert len(unfold.reconstruct(simulate_streak(make_moving_spot(8, 16, 16), mask), mask, model).video) == 8
    with pytest.raises(InputError, match=r"9 frames.*8 at most"):
        unfold.reconstruct(simulate_streak(make_moving_spot(9, 16, 16), mask), mask, model)
