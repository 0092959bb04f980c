"""Weights in KAIR's and IPOL's layouts, against plain torch networks."""

from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from simulator import psnr
from torch import nn

import unfold
from unfold import InputError
from unfold.data.scenes import sample_scene
from unfold.denoisers.network import FrameNetwork
from unfold.inference import precision
from unfold.weights.catalog import load_network
from unfold.weights.checkpoint import METADATA_KEY
from unfold.weights.identity import compute_model_identity
from unfold.weights.lookup import CHECKPOINTS

IMAGE, SIGMA = torch.rand(1, 1, 12, 10, generator=torch.Generator().manual_seed(0)), torch.tensor(25 / 255)


def make_network(inputs, outputs, dilations=(1, 1, 1), epsilon=None):
    """Return a stack of convolutions, with batch norms of this `epsilon` in its inner layers."""
    layers, widths = [], [inputs, *[8] * (len(dilations) - 1), outputs]
    for index, dilation in enumerate(dilations):
        layers.append(nn.Conv2d(*widths[index : index + 2], 3, padding=dilation, dilation=dilation, bias=not epsilon))
        if epsilon and 0 < index < len(dilations) - 1:
            layers.append(nn.BatchNorm2d(8, eps=epsilon))
            layers[-1].running_mean.normal_(std=0.1)
            layers[-1].running_var.uniform_(1e-3, 1e-2)
        layers.append(nn.ReLU())
    return nn.Sequential(*layers[:-1]).eval()


def save_and_load(name, state, path="net.pth", **options):
    torch.save(state, path)
    return load_network(name, path, options)


def test_kair_ffdnet_has_noise_map_last_and_predicts_image():
    network, inputs = make_network(5, 4), torch.cat([F.pixel_unshuffle(IMAGE, 2), SIGMA.expand(1, 1, 6, 5)], 1)
    loaded = save_and_load("ffdnet", network.state_dict(prefix="model."))
    torch.testing.assert_close(loaded(IMAGE, SIGMA), F.pixel_shuffle(network(inputs), 2))


def test_ipol_ffdnet_has_noise_map_first_and_predicts_noise():
    network = make_network(5, 4, epsilon=1e-5)
    inputs = torch.cat([SIGMA.expand(1, 1, 6, 5), F.pixel_unshuffle(IMAGE, 2)], 1)
    loaded = save_and_load("ffdnet", network.state_dict(prefix="module.intermediate_dncnn.itermediate_dncnn."))
    torch.testing.assert_close(loaded(IMAGE, SIGMA), IMAGE - F.pixel_shuffle(network(inputs), 2))


@pytest.mark.parametrize(
    ("path", "options", "sigma"),
    [
        ("dncnn_15.pth", {}, 15),
        ("DnCNN_50 (1).pth", {}, 50),
        ("dncnn_25.pth", {"level": 40}, 40),
        ("net.pth", {"level": 10}, 10),
        ("dncnn_gray_blind.pth", {}, 7),
        ("dncnn3.pth", {}, 45),
        ("net.pth", {"blind": True}, 7),
    ],
)
def test_kair_dncnn_runs_unscaled_at_its_level(path, options, sigma):
    network = make_network(1, 1, epsilon=1e-4)
    loaded = save_and_load("dncnn", network.state_dict(prefix="model."), path, **options)
    Path("mine.yaml").write_text(f"extends: pnp-dncnn\nmodel: {{options: {options}}}")
    for denoiser in (loaded, unfold.load_model("mine.yaml", path).stages[0].denoiser):
        torch.testing.assert_close(denoiser(IMAGE, torch.tensor(sigma / 255)), IMAGE - network(IMAGE))


def test_dncnn_level_is_required_and_is_part_of_identity():
    state = make_network(1, 1).state_dict(prefix="model.")
    with pytest.raises(InputError, match="noise level"):
        save_and_load("dncnn", state, "dncnn_1000_G.pth")
    for name in ("dncnn_15.pth", "dncnn_50.pth"):
        Path(name).write_bytes(Path("dncnn_1000_G.pth").read_bytes())
    assert compute_model_identity("pnp-dncnn", "dncnn_15.pth") != compute_model_identity("pnp-dncnn", "dncnn_50.pth")


def test_dncnn_in_deepinv_layout_is_rejected():
    layers = nn.ModuleDict({"in_conv": nn.Conv2d(1, 8, 3), "out_conv": nn.Conv2d(8, 1, 3)})
    with pytest.raises(InputError, match="KAIR's or IPOL's layout"):
        save_and_load("dncnn", layers.state_dict(), level=2)


def test_kair_ircnn_selects_network_by_sigma():
    networks = [make_network(1, 1, (1, 2, 3, 4, 3, 2, 1)) for _ in range(25)]
    loaded = save_and_load("ircnn", {str(index): network.state_dict() for index, network in enumerate(networks)})
    torch.testing.assert_close(loaded(IMAGE, torch.tensor(24 / 255)), IMAGE - networks[11](IMAGE))


class MaliciousPickle:
    def __reduce__(self):
        return Path.touch, (Path("executed"),)


def test_foreign_and_damaged_weights_are_rejected_and_run_no_code():
    torch.save({"weight": MaliciousPickle()}, "malicious.pth")
    torch.save({METADATA_KEY: "{}", "hyper_parameters": MaliciousPickle()}, "malicious.ckpt")
    torch.save(nn.Linear(2, 2).state_dict(), "other.pth")
    Path("truncated.safetensors").write_bytes((CHECKPOINTS / "ffdnet.safetensors").read_bytes()[:-9])
    for name in ("malicious.pth", "malicious.ckpt", "other.pth", "truncated.safetensors"):
        with pytest.raises(InputError, match=name):
            unfold.denoise(IMAGE[0, 0], sigma=0.1, weights=name)
        with pytest.raises(InputError, match=name):
            unfold.load_model(name)
    assert not Path("executed").exists()


@pytest.fixture
def _native_bfloat16(monkeypatch):
    monkeypatch.setattr(precision, "get_fastest_precision", lambda device: torch.bfloat16)


@pytest.mark.usefixtures("_native_bfloat16")
@pytest.mark.parametrize(("offset", "expected"), [(0, "bfloat16"), (64, "float32")])
def test_auto_precision_avoids_bfloat16_for_terms_that_cancel(offset, expected):
    class OffsetNetwork(FrameNetwork):
        def denoise_frames(self, frames, sigma):
            return (frames.to(self.precision) + offset - offset).float()

    network = OffsetNetwork()
    precision.configure_precision(network, torch.device("cpu"), "auto")
    assert precision.get_precision(network) == expected


@pytest.mark.usefixtures("_native_bfloat16")
@pytest.mark.parametrize("name", ["ffdnet_gray.pth", "ffdnet_gray_ipol.pth"])
def test_auto_precision_keeps_psnr_of_published_weights(shared, rng, name):
    clean = sample_scene("still", (1, 64, 64), 1)[0].numpy()
    noisy = clean + rng.normal(0, 0.04, clean.shape)
    exact, automatic = (
        psnr(unfold.denoise(noisy, sigma=0.04, weights=shared / "weights" / name, precision=dtype), clean)
        for dtype in ("float32", "auto")
    )
    assert automatic > exact - 0.1 > psnr(noisy, clean) + 2
