"""The shipped networks under `torch.compile` and `torch.export`."""

import pytest
import torch

import unfold
from unfold.weights.lookup import CHECKPOINTS

pytestmark = pytest.mark.filterwarnings("ignore:`torch.jit.script_method` is deprecated")  # inside torch 2.11

# Models that differ in their weights alone give the same graph, so one per type of stage is traced.
_CONFIGS = [unfold.load_config(path.stem).model for path in sorted(CHECKPOINTS.glob("*.safetensors"))]
MODELS = {config.denoiser: config for config in _CONFIGS}
SMALL_OPTIONS = {"ffdnet": {"depth": 3}, "dncnn": {"depth": 3}, "ircnn": {"levels": [10, 50]}}


def make_shot():
    operator = unfold.CUPOperator(torch.rand(8, 8).round(), 4)
    return unfold.Shot.of(operator, operator(torch.rand(1, 4, 8, 8)))


@pytest.mark.parametrize("config", MODELS.values(), ids=lambda config: config.weights)
def test_shipped_model_compiles_to_one_graph_and_exports(config):
    changes = {"iterations": 1, "mirrors": False, "options": SMALL_OPTIONS.get(config.denoiser, config.options)}
    model = unfold.build_model(config.model_copy(update=changes)).eval().requires_grad_(False)
    for parameter in model.parameters():  # the last layer of an untrained network is zero
        parameter += 0.01 * torch.randn_like(parameter)
    example, shot = make_shot(), make_shot()
    initial = model.render_initial(shot)
    expected = model(shot, initial)
    torch.compiler.reset()
    torch.testing.assert_close(torch.compile(model, backend="eager", fullgraph=True)(shot, initial), expected)
    exported = torch.export.export(model, (example, model.render_initial(example)))
    torch.testing.assert_close(exported.module()(shot, initial), expected)


def test_flip_ensemble_exports():
    config = unfold.ModelConfig(denoiser="tv", options={"steps": 1}, iterations=1, mirrors=True)
    model, shot = unfold.build_model(config).eval(), make_shot()
    torch.testing.assert_close(torch.export.export(model, (make_shot(),)).module()(shot), model(shot))


def test_compiled_operator_has_gradients_of_video_mask_and_shear():
    video, mask, shear = (
        tensor.requires_grad_() for tensor in (torch.rand(2, 3, 4, 4), torch.rand(4, 4), torch.tensor(0.7))
    )
    operator = unfold.CUPOperator([unfold.View(mask, shear), unfold.View(mask, -1)], 3)
    actual, expected = (
        torch.autograd.grad(function(video).square().sum(), (video, mask, shear))
        for function in (torch.compile(operator, backend="aot_eager", fullgraph=True), operator)
    )
    torch.testing.assert_close(actual, expected)
