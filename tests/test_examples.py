"""The scripts in examples/, with a few steps each."""

import ast
import runpy
import sys
from pathlib import Path

import pytest
from training_helpers import IGNORE_LIGHTNING_ADVICE

import unfold

pytestmark = IGNORE_LIGHTNING_ADVICE
EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.mark.parametrize(
    ("name", "step_count", "output"),
    [("own_videos", 2, "*/video.tif"), ("own_stage", 3, "residual.safetensors"), ("measured_shots", 1, "*/video.tif")],
)
def test_example_runs_with_public_names_only(name, step_count, output, monkeypatch):
    path = EXAMPLES / f"{name}.py"
    source = path.read_text(encoding="utf-8")
    attributes = [node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Attribute)]
    assert {node.attr for node in attributes if ast.unparse(node.value) == "unfold"} <= set(unfold.__all__)
    assert "from unfold" not in source
    monkeypatch.setattr(sys, "argv", [str(path), str(step_count)])
    runpy.run_path(str(path), run_name="__main__")
    assert len(list(Path().glob(output))) == 1
