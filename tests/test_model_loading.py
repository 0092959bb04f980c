"""Which weights, schedules and options a model gets from its config, its checkpoint and the caller's arguments."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml
from simulator import make_mask, make_moving_spot, simulate_streak

import unfold
from unfold.config.loading import to_yaml
from unfold.errors import InputError, InputWarning
from unfold.weights.catalog import check_option_overrides, with_weights
from unfold.weights.checkpoint import METADATA_KEY, Header, read_tensors, save_checkpoint
from unfold.weights.identity import compute_model_identity, hash_weights, list_model_files
from unfold.weights.lookup import CHECKPOINTS
from unfold.weights.saving import export_float16, save_model, write_model

MASK = make_mask((16, 16))
STREAK = simulate_streak(make_moving_spot(4, 16, 16), MASK)
SMALL = {"options": {"width": 4, "depth": 3}, "iterations": 3, "rho": 0.05, "sigma": 20, "learn": ["rho", "sigma"]}


def make_trained_model(**settings):
    """Return a small model whose every parameter differs from its initial value."""
    model = unfold.build_model(unfold.ModelConfig(**SMALL | settings))
    for parameter in model.parameters():
        parameter.data += 0.05 * torch.randn_like(parameter)
    return model.eval()


def write_config(path, **settings):
    Path(path).parent.mkdir(exist_ok=True)
    Path(path).write_text(yaml.safe_dump(settings))
    return path


def reconstruct(model, **arguments):
    return unfold.reconstruct(STREAK, MASK, model, check_mask=False, gain=0, read_noise=0, **arguments)


def assert_equal_states(actual, expected):
    torch.testing.assert_close(actual.state_dict(), expected.state_dict(), rtol=0, atol=0)


@pytest.fixture
def trained():
    model = make_trained_model(weights="trained.safetensors")
    save_model(model, "trained.safetensors")
    write_config("trained.yaml", model=SMALL | {"weights": "trained.safetensors"})
    return model


@pytest.mark.parametrize("name", ["trained.safetensors", "trained.yaml"])
def test_saved_model_equals_trained_model(trained, name):
    assert_equal_states(unfold.load_model(name), trained)
    loaded, original = reconstruct(name, precision="float32"), reconstruct(trained)
    np.testing.assert_array_equal(loaded.video, original.video)
    assert loaded.record["weights_sha256"] == original.record["weights_sha256"] != hash_weights(make_trained_model())


def test_checkpoint_stores_fixed_schedules():
    model = make_trained_model(learn=[])
    model.rho.log_values.fill_(-1)
    save_model(model, "fixed.safetensors")
    assert hash_weights(unfold.load_model("fixed.safetensors")) == hash_weights(model)


@pytest.mark.parametrize("learn", [[], ["rho", "sigma"]])
def test_stated_schedule_overrides_learned_schedule(trained, learn):
    model = unfold.load_model(write_config("mine.yaml", extends="trained.yaml", model={"rho": 5, "learn": learn}))
    torch.testing.assert_close(model.rho(), torch.full((3,), 5.0))
    torch.testing.assert_close(model.sigma(), trained.sigma() if learn else torch.full((3,), 20.0))


def test_model_initialized_without_learned_schedules_survives_saving(trained):
    model = with_weights(unfold.ModelConfig(**SMALL | {"learn": []}), Path("trained.safetensors")).eval()
    save_model(model, "tuned.safetensors")
    torch.testing.assert_close(model.rho(), torch.full((3,), 0.05))
    np.testing.assert_array_equal(reconstruct("tuned.safetensors", precision="float32").video, reconstruct(model).video)


def test_further_iterations_repeat_last_stage_and_schedule_value():
    source = make_trained_model(shared=False)
    save_model(source, "source.safetensors")
    model = with_weights(source.config.model_copy(update={"iterations": 4}), Path("source.safetensors"))
    assert_equal_states(model.stages[3], source.stages[2])
    torch.testing.assert_close(model.rho(), source.rho()[[0, 1, 2, 2]])


def test_weights_argument_replaces_only_networks(trained):
    model = unfold.load_model("pnp-ffdnet", weights="trained.safetensors")
    assert_equal_states(model.stages, trained.stages)
    torch.testing.assert_close(model.sigma(), unfold.load_model("pnp-ffdnet").sigma())


@pytest.mark.parametrize("name", ["trained.safetensors", "trained.yaml"])
@pytest.mark.parametrize("replacement", [{"weights": "ffdnet"}, {"denoiser": lambda video, sigma: video}])
def test_replacing_denoiser_keeps_learned_schedules(trained, name, replacement):
    torch.testing.assert_close(unfold.load_model(name, **replacement).rho(), trained.rho())


def test_schedules_of_weights_argument_apply_only_to_config_without_checkpoint(trained):
    assert_equal_states(unfold.load_model(write_config("bare.yaml", model=SMALL), "trained.safetensors"), trained)
    save_model(make_trained_model(), "other.safetensors")
    with pytest.warns(InputWarning, match="schedules learned in other.safetensors"):
        model = unfold.load_model("trained.yaml", "other.safetensors")
    torch.testing.assert_close(model.rho(), trained.rho())


def test_stated_option_overrides_checkpoint_unless_tensors_do_not_fit(trained):
    write_config("mine.yaml", extends="trained.yaml", model={"options": {"predicts": "image"}})
    assert unfold.load_model("mine.yaml").stages[0].denoiser.predicts == "image"
    write_config("wide.yaml", extends="trained.yaml", model={"options": {"width": 8}})
    with pytest.warns(InputWarning, match="width must fit"):
        assert_equal_states(unfold.load_model("wide.yaml"), trained)
    overrides = {"model.options.width": 8, "train.init": "trained.safetensors"}
    with pytest.raises(InputError, match=r"model\.options\.width has no effect"):
        check_option_overrides(unfold.load_config("trained.yaml", overrides), overrides)


def test_weights_are_found_beside_config_that_names_them(trained):
    other = make_trained_model()
    write_config("base/model.yaml", model=SMALL | {"weights": "trained.safetensors"})
    save_model(other, "base/trained.safetensors")
    assert_equal_states(unfold.load_model(write_config("mine.yaml", extends="base/model.yaml")), other)


def test_run_config_loads_weights_of_run():
    """The config of a run from release 0.1.0 names the weights of the config that it extends."""
    tuned, run = make_trained_model(weights="ffdnet"), Path("tuned")
    config = unfold.Config(model=tuned.config, train=unfold.TrainConfig())
    run.mkdir()
    (run / "config.yaml").write_text(to_yaml(config))
    (run / "events.out.tfevents.1").touch()
    with pytest.raises(InputError, match=r"model\.safetensors"):
        unfold.load_model(run / "config.yaml")
    write_model(tuned, run / "model.safetensors", Header(config=config))
    assert_equal_states(unfold.load_model(run / "config.yaml"), tuned)
    assert_equal_states(unfold.load_model(write_config("child.yaml", extends="tuned/config.yaml")), tuned)


@pytest.mark.parametrize(
    ("model", "arguments", "cause"),
    [
        (None, {"weights": "ffdnet"}, "no effect on a model object"),
        (None, {"denoiser": lambda video, sigma: video}, "no effect on a model object"),
        (None, {"precision": "nonsense"}, "unknown precision"),
        ("pnp-tv", {"precision": "bfloat16"}, "bfloat16 has no effect"),
        ("pnp-ffdnet", {"weights": "ffdnet", "denoiser": lambda video, sigma: video}, "give one of them"),
    ],
)
def test_argument_without_effect_is_rejected(model, arguments, cause):
    with pytest.raises(InputError, match=cause):
        reconstruct(model or make_trained_model(), **arguments)


def test_model_object_runs_in_stated_precision_and_is_not_modified():
    model = make_trained_model(mirrors=True)
    exact = reconstruct(model)
    np.testing.assert_array_equal(reconstruct(model.train()).video, exact.video)
    rounded = reconstruct(model, precision="bfloat16")
    assert (exact.record["precision"], rounded.record["precision"]) == ("float32", "bfloat16")
    assert 0 < np.abs(rounded.video - exact.video).max() < 0.05 * exact.video.max()
    assert model.training
    assert model.stages[0].denoiser.precision == torch.float32


def test_modifying_solver_of_result_does_not_affect_later_calls():
    first = reconstruct("pnp-tv")
    first.solver.sigma.log_values.fill_(0)
    np.testing.assert_array_equal(reconstruct("pnp-tv").video, first.video)


def test_identity_and_cache_follow_file_content(trained):
    write_config("mine.yaml", extends="trained.yaml")
    identity, video = compute_model_identity("mine.yaml"), reconstruct("mine.yaml").video
    Path("moved").mkdir()
    for path in list_model_files("mine.yaml"):
        shutil.copy(path, "moved")
    save_model(make_trained_model(), "trained.safetensors", overwrite=True)
    assert compute_model_identity("moved/mine.yaml") == identity != compute_model_identity("mine.yaml")
    assert not np.array_equal(reconstruct("mine.yaml").video, video)
    write_config("moved/trained.yaml", model=SMALL | {"weights": "trained.safetensors", "iterations": 2})
    assert compute_model_identity("moved/mine.yaml") != identity
    assert compute_model_identity("auto") != compute_model_identity("auto", "trained.safetensors")
    assert set(CHECKPOINTS.glob("*.safetensors")) < set(list_model_files("auto"))


def test_lightning_checkpoint_is_accepted_as_model_and_as_weights(trained):
    header = Header(config=unfold.Config(model=trained.config)).model_dump_json()
    state = trained.state_dict(prefix="model._orig_mod.") | {"mask.scores": torch.zeros(2)}
    torch.save({METADATA_KEY: header, "state_dict": state}, "last.ckpt")
    assert_equal_states(unfold.load_model("last.ckpt"), trained)
    assert_equal_states(unfold.load_model("pnp-ffdnet", "last.ckpt").stages, trained.stages)


def test_save_model_rejects_what_it_cannot_restore(trained):
    config = unfold.load_config("pnp-tv")
    for model, path, cause in [
        (trained, "trained.safetensors", "exists already"),
        (trained, "model.pt", "must end in .safetensors"),
        (unfold.build_model(config, denoiser=lambda video, sigma: video), "new.safetensors", "register_denoiser"),
        (unfold.build_model(config, initializer=lambda shot: None), "new.safetensors", "custom initializer"),
    ]:
        with pytest.raises(InputError, match=cause):
            save_model(model, path)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"stages.0.denoiser.layers.0.bias": None}, "do not fit"),
        ({"stages.0.denoiser.layers.0.bias": torch.full((4,), torch.nan)}, "NaN"),
        ({"rho.logarithms": torch.zeros(0)}, "invalid schedule"),
    ],
)
def test_damaged_checkpoint_is_rejected(trained, changes, cause):
    tensors = {key: tensor for key, tensor in (trained.state_dict() | changes).items() if tensor is not None}
    save_checkpoint(Path("damaged.safetensors"), tensors, Header(config=unfold.Config(model=trained.config)))
    with pytest.raises(InputError, match=cause):
        unfold.load_model("damaged.safetensors")


def test_float16_export_rounds_only_kernels(trained):
    export_float16(Path("trained.safetensors"), Path("small.safetensors"))
    exact, exported = read_tensors(Path("trained.safetensors")), read_tensors(Path("small.safetensors"))
    expected = {key: tensor.half() if key.endswith("weight") else tensor for key, tensor in exact.items()}
    torch.testing.assert_close(exported, expected, rtol=0, atol=0)
    torch.testing.assert_close(
        unfold.load_model("small.safetensors").state_dict(), trained.state_dict(), atol=1e-3, rtol=0
    )
