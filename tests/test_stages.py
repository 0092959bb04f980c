import numpy as np
import pytest
import torch
import torch.nn.functional as F
from random_shots import make_random_shot, randomize_weights

from unfold import CUPOperator, InputError, ModelConfig, Shot, VideoEstimate, load_model
from unfold.denoisers.network import FrameNetwork
from unfold.numerics.convolution import Conv3d
from unfold.solvers.build import build_model
from unfold.stages.patches import depth_to_space, merge_positions, space_to_depth, split_positions

UNROLLED = {"iterations": 3, "shared": False, "learn": ["rho", "sigma", "dual_step"]}
STAGES = {
    "spacetime": {"denoiser": "spacetime", "options": {"width": 8, "cell": [2, 4, 4], "detail": True}},
    "unet": {"denoiser": "unet", "options": {"widths": [8, 8], "blocks": [2, 1], "strides": [[2, 2, 2]]}},
}


@pytest.fixture(params=STAGES)
def model(request):
    return randomize_weights(build_model(ModelConfig(**UNROLLED, **STAGES[request.param])))


def test_unshared_stages_have_their_own_weights():
    separate, shared = (build_model(ModelConfig(iterations=3, shared=each, **STAGES["unet"])) for each in (False, True))
    assert len(list(separate.stages.parameters())) == 3 * len(list(shared.stages.parameters()))


@pytest.mark.parametrize("shears", [(1,), (0.75, 0), (1, -1)])
def test_gradient_checkpointing_gives_the_same_gradients(model, shears):
    shot, gradients = make_random_shot(shears=shears), []
    for is_enabled in (False, True):
        model.gradient_checkpointing = is_enabled
        model.zero_grad()
        model(shot).square().sum().backward()
        gradients.append(torch.cat([parameter.grad.flatten() for parameter in model.parameters()]))
    torch.testing.assert_close(*gradients)
    assert model.rho.log_values.grad.all()
    assert model.sigma.log_values.grad.all()


@pytest.mark.parametrize("seed", range(6))
def test_inference_equals_the_training_pass_at_any_size(model, seed):
    shot = make_random_shot(*np.random.default_rng(seed).integers(1, 12, 3).tolist())
    expected = model(shot)
    with torch.inference_mode():
        torch.testing.assert_close(model(shot), expected, atol=1e-4, rtol=1e-4)


def test_network_result_does_not_depend_on_other_shots_in_the_batch(model):
    shot = make_random_shot()
    single = Shot.of(shot.operator, (shot.streak * shot.scale)[1:])
    torch.testing.assert_close(model(shot)[1:], model(single), atol=1e-4, rtol=1e-4)


def test_unet_rejects_inconsistent_level_counts():
    with pytest.raises(InputError, match="3 widths, 2 blocks and 1 strides"):
        build_model(ModelConfig(denoiser="unet", options={"widths": [8, 8, 8]}))


@pytest.mark.parametrize("patch_size", [(1, 2, 2), (4, 4, 4), (2, 1, 3)])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_patch_transforms_are_inverted(patch_size, dtype):
    video, features = torch.rand(2, 5, 7, 9).to(dtype), torch.rand(2, 3, 5, 7, 9).to(dtype)
    assert torch.equal(depth_to_space(space_to_depth(video, patch_size), patch_size, video.shape), video)
    assert torch.equal(split_positions(merge_positions(features, patch_size), patch_size, features.shape), features)


def test_space_to_depth_is_pixel_unshuffle_with_its_gradient():
    video = torch.rand(1, 3, 4, 6, dtype=torch.float64, requires_grad=True)
    assert torch.equal(space_to_depth(video, (1, 2, 2))[0], F.pixel_unshuffle(video[0, :, None], 2).transpose(0, 1))
    assert torch.autograd.gradcheck(lambda values: space_to_depth(values, (2, 2, 2)), video, fast_mode=True)


@pytest.mark.parametrize("depth", [1, 2, 3])
def test_bfloat16_weight_gradients_match_float32_at_every_depth(depth):
    conv, features = Conv3d(32, 32, (3, 3, 1)), torch.randn(2, 32, depth, 8, 8).to(memory_format=torch.channels_last_3d)
    expected, actual = (
        torch.autograd.grad(conv(values).square().sum(), conv.weight)[0] for values in (features, features.bfloat16())
    )
    assert (actual - expected).norm() < 0.02 * expected.norm()


def test_chunks_do_not_change_the_result(monkeypatch):
    model = randomize_weights(build_model(ModelConfig(**UNROLLED, **STAGES["spacetime"], sketch=True)))
    shot = make_random_shot(frames=11)
    expected = model(shot)
    monkeypatch.setattr("unfold.stages.spacetime.VOXELS_PER_CHUNK", 600)
    torch.testing.assert_close(model(shot), expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("denoiser", ["spacetime", "unet"])
@pytest.mark.parametrize("axes", [(3,), (1, 2)])
@pytest.mark.parametrize("mirrors", [True, False])
def test_self_ensemble_is_equivariant_to_flips(denoiser, axes, mirrors):
    model = randomize_weights(build_model(ModelConfig(**UNROLLED, denoiser=denoiser, mirrors=mirrors)), 0.05).eval()

    @torch.no_grad()
    def reconstruct_video(video, mask):
        operator = CUPOperator(mask[0, 0], 5)
        return model(Shot.of(operator, operator(video)))

    # The back-projection is symmetric only if the streak image halves without a remainder.
    video, mask = torch.rand(1, 5, 12, 8), torch.rand(1, 1, 12, 8)
    flipped = reconstruct_video(video.flip(axes), mask.flip(axes))
    assert torch.allclose(flipped, reconstruct_video(video, mask).flip(axes), atol=1e-4) == mirrors


class RecordingDenoiser(FrameNetwork):
    def __init__(self):
        super().__init__()
        self.inputs = []

    def forward(self, video, sigma):
        self.inputs.append(video[0, 0].numpy().copy())
        return video


def test_frame_network_sees_all_eight_orientations():
    shot, plain, cycled = make_random_shot(), RecordingDenoiser(), RecordingDenoiser()
    videos = [build_model(ModelConfig(iterations=8, turns=each is cycled), each)(shot) for each in (plain, cycled)]
    torch.testing.assert_close(*videos)
    orientations = [
        (quarter_turns, is_transposed)
        for original, actual in zip(plain.inputs, cycled.inputs, strict=True)
        for quarter_turns in range(4)
        for is_transposed in (False, True)
        if np.array_equal(np.rot90(original.T if is_transposed else original, quarter_turns), actual)
    ]
    assert len(set(orientations)) == len(orientations) == 8


def test_custom_denoiser_keeps_its_orientation():
    shot, ramp = make_random_shot(), torch.linspace(0.5, 1, 7)
    configs = [ModelConfig(iterations=4, turns=turns) for turns in (True, False)]
    torch.testing.assert_close(*(build_model(config, lambda video, _: video * ramp)(shot) for config in configs))


def test_added_convolution_equals_the_sum_also_for_a_slice_of_a_batch():
    conv, features = Conv3d(8, 16, (3, 1, 3)), torch.randn(2, 8, 4, 6, 5).to(memory_format=torch.channels_last_3d)
    for target in torch.randn(2, 16, 4, 6, 5), torch.randn(2, 16, 6, 6, 5):
        target = target.to(memory_format=torch.channels_last_3d)[:, :, :4]
        expected = target + F.conv3d(features, conv.weight, conv.bias, padding=(1, 0, 1))
        with torch.no_grad():
            torch.testing.assert_close(conv.add_output(target, features), expected, atol=1e-5, rtol=1e-5)


@pytest.mark.parametrize("normalize_peak", [False, True])
def test_cup_lab_stays_bounded_on_a_flash_far_above_the_scale_of_its_shot(normalize_peak):
    model, truth = load_model("cup-lab"), torch.zeros(1, 40, 40, 24)
    for stage in model.stages:
        stage.normalize_peak = normalize_peak
    truth[:, 16:22, 12:24, 8:16] = 1
    operator = CUPOperator((torch.rand(40, 24) < 0.5).float(), 40)
    shot = Shot.of(operator, operator(truth), scale_factor=0.1)
    with torch.no_grad():
        video = model(shot, VideoEstimate(truth / shot.scale, torch.full((1, 2), 0.1))) * shot.scale
    assert (video - truth).abs().mean() < (0.5 if normalize_peak else 1e4) * truth.mean()
