from pathlib import Path

import pytest

from unfold.config.experiment import Experiment, Study
from unfold.config.loading import CONFIGS, load_config, parse_assignments, read_settings, to_yaml, validate_config
from unfold.errors import InputError, InputWarning
from unfold.solvers.build import build_model
from unfold.training.ablation import plan_runs


@pytest.mark.parametrize("path", sorted(CONFIGS.glob("*.yaml")), ids=lambda path: path.stem)
def test_shipped_config_loads_without_warning_and_round_trips(path):
    config = load_config(path.stem)
    Path("saved.yaml").write_text(to_yaml(config), encoding="utf-8")
    assert load_config("saved.yaml") == config


def test_shipped_experiments_and_studies_name_existing_configs():
    for path in CONFIGS.glob("experiments/*.yaml"):
        models = validate_config(Experiment, read_settings(path), path).models
        assert all(model == "auto" or (CONFIGS / f"{model}.yaml").exists() for model in models)
    for path in CONFIGS.glob("studies/*.yaml"):
        assert len(plan_runs(validate_config(Study, read_settings(path), path), path, Path())) > 2


def test_overrides_and_extends_change_only_named_keys():
    Path("mine.yaml").write_text("extends: quick\nmodel: {options: {width: 8}}\ndata: {scenes: {pulse: 1}}")
    config = load_config("mine.yaml", parse_assignments(["train.learning_rate=1e-3", "data.frames=[4, 6]"]))
    assert config.model.options == {"width": 8, "blocks": 1}
    assert (config.data.scenes, config.data.frames, config.train.learning_rate) == ({"pulse": 1}, (4, 6), 1e-3)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_config_loads_in_windows_encodings(encoding):
    Path("mine.yaml").write_bytes(
        ("# réglages\r\n" + (CONFIGS / "quick.yaml").read_text().replace("\n", "\r\n")).encode(encoding)
    )
    assert load_config("mine.yaml") == load_config("quick")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("model: {iteratons: 3}", "unknown key model.iteratons"),
        ("validation: {hight: 3}", "unknown key hight"),
        ("model: {options: {widht: 3}}", "unknown key widht"),
        ("model: {options: {width: 100000}}", "width"),
        ("model: {denoiser: 'os:system'}", "unknown denoiser"),
        ("model: {rho: 0}", "rho must be above 0"),
        ("model: {rho: '0,01'}", "model.rho"),
        ("data: {frames: [9, 2]}", "lowest, highest"),
        ("model: {rho: 1}\nmodel: {sigma: 2}", "given twice"),
        ("format: 2", "upgrade"),
        ("extends: bad.yaml", "extends itself"),
        ("model: [1", "cannot read"),
        ("model: !!python/object/apply:os.getcwd []", "cannot read"),
        ("", "no `key: value`"),
    ],
)
def test_invalid_config_gives_one_line_error(text, cause):
    Path("bad.yaml").write_text(text)
    with pytest.raises(InputError, match=cause) as error:
        build_model(load_config("bad.yaml").model)
    assert "\n" not in str(error.value)


@pytest.mark.parametrize(
    ("parent", "key", "value"),
    [
        ("pnp-tv", "turns", True),
        ("pnp-tv", "shared", False),
        ("pnp-tv", "steady_component", True),
        ("quick", "turns", True),
        ("pnp-ffdnet", "guess_grain", 4),
        ("sketch.yaml", "warm_up", 4),
        ("sketch.yaml", "guess_grain", 4),
        ("sketch.yaml", "sketch_from", 4),
        ("sketch.yaml", "hold", 2),
        ("twist", "dual_step", 0.5),
        ("twist", "noise_weight", 1),
        ("twist", "mirrors", True),
        ("twist", "shared", False),
    ],
)
def test_key_without_effect_is_rejected_as_override_and_reported_in_file(parent, key, value):
    Path("sketch.yaml").write_text("model: {sketch: true, sigma: 10}")
    for overrides in ({f"model.{key}": value}, {"model": {key: value}}):
        with pytest.raises(InputError, match=f"model.{key} has no effect"):
            load_config(parent, overrides)
    Path("mine.yaml").write_text(f"extends: {parent}\nmodel: {{{key}: {value}}}")
    with pytest.warns(InputWarning, match=f"mine.yaml: model.{key} has no effect"):
        load_config("mine.yaml")
