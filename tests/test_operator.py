import numpy as np
import pytest
import torch
from scipy.ndimage import gaussian_filter
from simulator import simulate_streak

from unfold import CUPOperator, Detector, Shot, View
from unfold.initializers.back_projection import BackProjection
from unfold.physics.shear import Shear

T, H, W = 4, 5, 7
GEOMETRIES = {
    "plain": {},
    "shear of two": {"shears": [2]},
    "fractional": {"shears": [0.75]},
    "upwards": {"shears": [-1.3]},
    "blur": {"blur": 0.8},
    "excluded pixels": {"valid": True},
    "support": {"support": True},
    "unsheared view": {"shears": [1, 0]},
    "second streak view": {"shears": [1, -1]},
    "everything": {"shears": [0.6, -0.6, 0], "blur": 0.5, "valid": True, "support": True},
}


def make_operator(rng, shears=(1,), blur=0.0, valid=False, support=False):
    """Return the operator, its dense matrix from the NumPy simulator, and its support."""
    masks, in_support = rng.random((len(shears), H, W)), rng.random((H, W)) < (0.7 if support else 2)

    def simulate_views(video):
        images = [
            simulate_streak(video * in_support, m, abs(s), "up" if s < 0 else "down")
            for m, s in zip(masks, shears, strict=True)
        ]
        return np.concatenate(
            [gaussian_filter(i, blur, mode="constant", radius=int(np.ceil(3 * blur))) for i in images]
        )

    is_valid = rng.random(simulate_views(np.zeros((T, H, W))).shape) < (0.8 if valid else 2)
    matrix = np.stack([(simulate_views(unit.reshape(T, H, W)) * is_valid).ravel() for unit in np.eye(T * H * W)], 1)
    operator = CUPOperator(
        [View(torch.tensor(mask), shear, blur) for mask, shear in zip(masks, shears, strict=True)],
        T,
        valid=torch.tensor(is_valid).double() if valid else None,
        support=torch.tensor(in_support).double() if support else None,
    )
    return operator, torch.tensor(matrix), torch.tensor(in_support).expand(T, H, W).flatten()


@pytest.fixture(params=GEOMETRIES)
def geometry(request, rng):
    return make_operator(rng, **GEOMETRIES[request.param])


def sample_video_and_streak(operator, shots=2):
    return torch.rand(shots, T, H, W).double(), torch.rand(shots, *operator.psi.shape[1:]).double()


def test_forward_and_adjoint_match_dense_matrix(geometry):
    operator, matrix, _ = geometry
    x, y = sample_video_and_streak(operator)
    torch.testing.assert_close(operator(x).flatten(1), x.flatten(1) @ matrix.T)
    torch.testing.assert_close(operator.adjoint(y).flatten(1), y.flatten(1) @ matrix)
    torch.testing.assert_close(operator.flat_field().flatten(), matrix.sum(1))


@pytest.mark.parametrize(("steps", "tolerance"), [(80, 1e-6), (None, 0.1)])
@pytest.mark.parametrize("weighted", [False, True])
def test_prox_solves_the_normal_equations(geometry, steps, tolerance, weighted):
    operator, matrix, in_support = geometry
    operator.cg_steps = steps or operator.cg_steps
    z, y = sample_video_and_streak(operator, shots=1)
    rho = 0.3 + torch.rand_like(y) if weighted else torch.full_like(y, 0.3)
    weighted_transpose = matrix.T / rho.flatten()
    exact = (
        torch.linalg.solve(
            weighted_transpose @ matrix + torch.eye(T * H * W), weighted_transpose @ y.flatten() + z.flatten()
        )
        * in_support
    )
    error = operator.prox(z, y, rho if weighted else 0.3).flatten() - exact
    assert error.norm() < tolerance * (exact - z.flatten()).norm()


def test_prox_gradients_of_video_streak_and_rho(geometry):
    operator, _, _ = geometry
    inputs = [value.requires_grad_() for value in (*sample_video_and_streak(operator, 1), torch.tensor(0.4).double())]
    assert torch.autograd.gradcheck(operator.prox, inputs, fast_mode=True)


@pytest.mark.parametrize("shear", [1, 0.7])
def test_prox_gradient_of_mask(shear):
    z, y = sample_video_and_streak(CUPOperator([View(torch.rand(H, W), shear)], T), 1)
    mask = torch.rand(H, W, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(lambda m: CUPOperator([View(m, shear)], T).prox(z, y, 0.2), mask, fast_mode=True)


@pytest.mark.parametrize("seed", range(20))
def test_random_sizes_with_one_mask_per_shot(seed):
    rng = np.random.default_rng(seed)
    shots, frames, height, width = rng.integers(1, [4, 40, 12, 12])
    shear = float(rng.choice([1, 0.1, 3, rng.uniform(0.2, 2)]))
    videos, masks = rng.random((shots, frames, height, width)), rng.random((shots, height, width))
    operator = CUPOperator([View(torch.tensor(masks), shear)], frames)
    streak = operator(torch.tensor(videos))
    np.testing.assert_allclose(
        streak, [simulate_streak(*pair, shear) for pair in zip(videos, masks, strict=True)], atol=1e-9
    )
    y = torch.rand_like(streak)
    torch.testing.assert_close((streak * y).sum(), (torch.tensor(videos) * operator.adjoint(y)).sum())


@pytest.mark.parametrize("shear", [1, -0.7])
def test_shear_with_temporal_basis_equals_shear_of_mixed_frames(shear):
    basis, key_frames = torch.rand(9, 3).tril(), torch.rand(2, 3, H, W)
    fused, plain = Shear(9, H, shear, key_frames, basis), Shear(9, H, shear, key_frames)
    streak = plain.forward(torch.einsum("tk,bkhw->bthw", basis, key_frames))
    torch.testing.assert_close(fused.forward(key_frames), streak)
    torch.testing.assert_close(fused.adjoint(streak), torch.einsum("tk,bthw->bkhw", basis, plain.adjoint(streak)))


def test_zero_residual_gives_finite_gradients():
    operator = CUPOperator([View(torch.rand(H, W), 0.5)], T)
    z = torch.zeros(1, T, H, W, requires_grad=True)
    operator.prox(z, operator(z).detach(), 0.1).sum().backward()
    assert z.grad.isfinite().all()


@pytest.mark.parametrize("smoothing_size", [1, 8])
def test_back_projection_recovers_uniform_scene_through_grey_mask(smoothing_size):
    operator = CUPOperator(torch.rand(30, 31) * (torch.rand(30, 31) < 0.4), 9)
    shot = Shot.of(operator, operator(torch.full((1, 9, 30, 31), 700.0)))
    video = BackProjection(smoothing_size).compute_video(shot) * shot.scale
    assert video.numpy() == pytest.approx(700, rel=0.1 if smoothing_size > 1 else 1e-4)
    assert shot.scale.item() == pytest.approx(770, rel=1e-3)


def test_detector_noise_has_the_stated_mean_and_variance():
    noisy = Detector(gain=16, read_noise=5).add_noise(torch.full((400, 400), 200.0), torch.Generator().manual_seed(0))
    assert noisy.mean().item() == pytest.approx(200, rel=0.005)
    assert noisy.var().item() == pytest.approx(16 * 200 + 25, rel=0.02)
