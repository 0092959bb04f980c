import numpy as np
import pytest
import torch
from pytorch_lightning.utilities import move_data_to_device
from simulator import make_decaying_discs, make_mask, psnr, simulate_streak

import unfold
from unfold.config.data import DataConfig
from unfold.data.scenes import sample_scene
from unfold.data.shots import SimulatedShots
from unfold.inference import graphs
from unfold.inference.runtime import choose_device, get_cached_model
from unfold.physics.operator import CUPOperator, View

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
MODELS = ["pnp-tv", "pnp-ffdnet", "cup-fast", "cup-best", "cup-short", "cup-lab"]


def make_shot(model, seed):
    truth = (
        make_decaying_discs(40, 64)[0] * seed
        if model == "cup-lab"
        else sample_scene("layers", (8, 64, 64), seed).numpy()
    )
    mask = np.roll(make_mask((64, 64)), 7 * seed, 1)
    return truth, simulate_streak(truth, mask), mask


@pytest.mark.parametrize("model", [*MODELS, "twist", "pnp-dncnn", "pnp-ircnn", "pnp-ksvd", "pnp-msbtd"])
def test_gpu_psnr_matches_cpu(model):
    truth, streak, mask = make_shot(model, 1)
    exact = unfold.reconstruct(streak, mask, model, device="cpu", precision="float32").video
    assert psnr(unfold.reconstruct(streak, mask, model).video, truth) == pytest.approx(psnr(exact, truth), abs=0.1)


def test_the_operator_keeps_float32_on_a_gpu():
    video, mask = torch.rand(1, 9, 300, 200), torch.rand(300, 200)
    expected, actual = (CUPOperator([View(mask.to(d), 0.7, 1.2)], 9)(video.to(d)).cpu() for d in ("cpu", "cuda"))
    torch.testing.assert_close(actual, expected, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("model", MODELS)
def test_replayed_graph_returns_the_video_of_the_new_shot(model, monkeypatch):
    results = [unfold.reconstruct(*make_shot(model, seed)[1:], model) for seed in (1, 2, 3)]
    solver = get_cached_model(model, None, choose_device(), "auto")  # `Result.solver` is a copy
    assert graphs._latest_graphs[solver][1] is not None
    monkeypatch.setattr(graphs, "_MAX_VOXELS", 0)
    for seed, result in enumerate(results, 1):
        assert psnr(result.video, unfold.reconstruct(*make_shot(model, seed)[1:], model).video) > 60


@pytest.mark.filterwarnings("ignore:Synchronization debug mode")
@pytest.mark.parametrize("model", MODELS)
def test_simulation_and_solver_do_not_synchronize(model):
    config = DataConfig(shear=0.7, unsheared=1, noise={"share": 1, "saturated": 1})
    batch, solver = SimulatedShots(config, 0)[0], unfold.load_model(model).cuda()
    batch = move_data_to_device(batch, torch.device("cuda:0"))
    with torch.no_grad():
        solver(batch.simulate()[0])  # fills the caches of constants
    torch.cuda.set_sync_debug_mode("error")
    try:
        with torch.no_grad():
            video = solver(batch.simulate()[0])
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert video.isfinite().all()
