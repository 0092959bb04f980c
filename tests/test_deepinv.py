"""The adapters, against deepinv's own solvers."""

import sys
import warnings

import pytest
import torch
from simulator import make_mask, make_moving_spot, psnr, simulate_streak

import unfold
from unfold.inference.deepinv_adapters import from_deepinv_denoiser, to_deepinv_physics


@pytest.fixture
def deepinv():
    with warnings.catch_warnings(action="ignore"):  # of its own imports
        return pytest.importorskip("deepinv")


@pytest.mark.parametrize("shear", [1, 0.7])
@pytest.mark.parametrize("gamma", [3.0, torch.tensor([0.5, 4.0]).double()])
def test_physics_is_linear_and_its_prox_is_optimal(deepinv, shear, gamma):
    operator = unfold.CUPOperator([unfold.View(torch.rand(5, 7), shear)], 4, support=torch.ones(5, 7).triu())
    physics = to_deepinv_physics(operator).to(torch.float64)
    z, y = torch.rand(2, 4, 5, 7).double(), physics(torch.rand(2, 4, 5, 7).double())
    assert isinstance(physics, deepinv.physics.LinearPhysics)
    assert physics.adjointness_test(z).abs() < 1e-10
    x = physics.prox_l2(z, y, gamma, tol=1e-8)
    gradient = torch.as_tensor(gamma).reshape(-1, 1, 1, 1) * physics.A_adjoint(physics.A(x) - y) + x - z
    assert gradient.abs().max() < 1e-3


@pytest.mark.parametrize("channels", [1, 3])
def test_denoiser_gets_each_frame_with_its_sigma(deepinv, channels):
    network = deepinv.models.DRUNet(channels, channels, nc=(2, 2, 2, 2), nb=1, pretrained=None).eval()
    video, sigma = torch.rand(2, 3, 32, 32), torch.rand(2, 3, 1, 1)
    expected = network(video[1, 2].expand(1, channels, -1, -1), sigma[1, 2].item())[0].mean(0)
    torch.testing.assert_close(from_deepinv_denoiser(network, channels)(video, sigma)[1, 2], expected)


def test_deepinv_denoiser_reconstructs_shot(deepinv):
    truth, mask = make_moving_spot(4, 24, 24), make_mask((24, 24))
    adapted, identity = (
        unfold.reconstruct(simulate_streak(truth, mask), mask, "pnp-tv", denoiser=denoiser).video
        for denoiser in (from_deepinv_denoiser(deepinv.models.TVDenoiser(n_it_max=5)), lambda video, sigma: video)
    )
    assert psnr(adapted, truth) > psnr(identity, truth) + 3


def test_missing_deepinv_gives_one_line_error(monkeypatch):
    monkeypatch.setitem(sys.modules, "deepinv.physics", None)
    with pytest.raises(unfold.InputError, match="pip install deepinv"):
        to_deepinv_physics(unfold.CUPOperator(torch.ones(2, 2), 2))
