"""The operator as a torch module: moving it, learning its geometry, and its checks of layouts."""

import pytest
import torch
from torch import nn

from unfold import CUPOperator, InputError, View

T, H, W = 4, 5, 7


def make_operator(mask, shear=0.7, **arguments):
    support = torch.ones(H, W, dtype=mask.dtype).triu(-3)
    return CUPOperator([View(mask, shear), View(torch.ones_like(support), 0)], T, support=support, **arguments)


def apply_all(operator, dtype=torch.float64):
    """Return the outputs of the operator's methods for fixed inputs."""
    generator = torch.Generator().manual_seed(0)
    video = torch.rand(2, *operator.video_shape, generator=generator, dtype=dtype)
    streak = torch.rand(2, *operator.psi.shape[1:], generator=generator, dtype=dtype)
    weighted = operator.with_voxel_variance(video).prox(video, streak, 0.3)
    return operator(video), operator.adjoint(streak), operator.prox(video, streak, 0.3), operator.flat_field(), weighted


@pytest.mark.parametrize("shear", [0.7, torch.tensor(0.75)])
def test_to_converts_operator_inside_parent_module(shear):
    mask = torch.rand(H, W)
    parent = nn.ModuleList([make_operator(mask, shear)]).to(torch.float64)
    expected = apply_all(make_operator(mask.double(), float(shear)))
    torch.testing.assert_close(apply_all(parent[0]), expected, rtol=1e-12, atol=1e-12)


def test_load_state_dict_replaces_mask():
    source, target = (make_operator(torch.rand(H, W).double()) for _ in range(2))
    target.load_state_dict(source.state_dict())
    torch.testing.assert_close(apply_all(target), apply_all(source))


def test_operator_follows_its_parameters_across_optimizer_steps():
    mask, shear = nn.Parameter(torch.rand(H, W).double()), nn.Parameter(torch.tensor(0.8).double())
    operator = make_operator(mask, shear)
    initial, optimizer = mask.detach().clone(), torch.optim.Adam(operator.parameters(), 0.01)
    for _ in range(3):
        optimizer.zero_grad()
        sum(output.square().sum() for output in apply_all(operator)).backward()
        optimizer.step()
    assert not torch.equal(mask, initial)
    assert shear.item() != 0.8
    expected = make_operator(mask.detach().clone(), shear.item())
    torch.testing.assert_close(
        apply_all(operator.crop(slice(2, 6))), apply_all(expected.crop(slice(2, 6))), atol=1e-5, rtol=0
    )
    torch.testing.assert_close(apply_all(operator.requires_grad_(False)), apply_all(expected), atol=1e-5, rtol=0)


@pytest.mark.parametrize("shear", [1, 0.7, -1.3])
@pytest.mark.parametrize("row_counts", [None, [H + 1, H], [H + 6, H]])
def test_tensor_shear_matches_float_shear(shear, row_counts):
    mask = torch.rand(H, W).double()
    actual = make_operator(mask, torch.tensor(shear, dtype=torch.float64), row_counts=row_counts)
    torch.testing.assert_close(apply_all(actual), apply_all(make_operator(mask, shear, row_counts=row_counts)))


@pytest.mark.parametrize("shear", [0.7, -1.3])
def test_gradient_of_shear_matches_finite_differences(shear):
    mask, shear = torch.rand(H, W).double(), torch.tensor(shear, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(lambda value: apply_all(make_operator(mask, value)), shear, fast_mode=True)


def test_shear_is_recovered_by_gradient_descent():
    mask, video = torch.rand(16, 8), torch.rand(1, 6, 1, 1) * torch.hann_window(16)[:, None].expand(16, 8)
    streak, shear = CUPOperator([View(mask, 1.08)], 6)(video), nn.Parameter(torch.tensor(0.97))
    operator = CUPOperator([View(mask, shear)], 6, row_counts=[streak.shape[1]])
    optimizer = torch.optim.Rprop(operator.parameters())
    for _ in range(40):
        optimizer.zero_grad()
        (operator(video) - streak).square().sum().backward()
        optimizer.step()
    assert operator.views[0].shear == pytest.approx(1.08, abs=1e-3)


@pytest.mark.parametrize("shear", [1, 0.7, torch.tensor(0.7)])
def test_methods_read_no_values_on_the_host(shear):
    """On the meta device, any operation that would synchronize a GPU raises."""
    operator = make_operator(torch.rand(H, W), shear).to("meta")
    video = torch.empty(2, T, H, W, device="meta")
    assert operator.with_voxel_variance(video).prox(video, operator(video), 0.1).is_meta


def test_boolean_mask_equals_float_mask():
    mask, video = torch.rand(H, W) > 0.5, torch.rand(1, T, H, W)
    torch.testing.assert_close(*(CUPOperator([View(m, 0.5)], T)(video) for m in (mask, mask.float())))


@pytest.mark.parametrize("shape", [(T, H, W), (1, H, W, T), (1, 1, T, H, W), (1, T, H, 1), (T, 1, H, W)])
def test_wrong_video_layout_is_rejected(shape):
    operator = CUPOperator(torch.rand(H, W), T)
    with pytest.raises(InputError, match=r"video must have the layout \(B, T, H, W\) = \(B, 4, 5, 7\)"):
        operator(torch.rand(shape))


@pytest.mark.parametrize("shape", [(8, W), (1, W, 8), (1, 1, 8, W), (1, 1, W)])
def test_wrong_streak_layout_is_rejected(shape):
    operator = CUPOperator(torch.rand(H, W), T)
    for call in (operator.adjoint, lambda streak: operator.prox(torch.rand(1, T, H, W), streak, 0.1)):
        with pytest.raises(InputError, match=r"streak must have the layout \(B, L, W\) = \(B, 8, 7\)"):
            call(torch.rand(shape))
