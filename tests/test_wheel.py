"""The wheel builds without a network, and holds everything that the package reads."""

import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

ROOT = Path(__file__).parents[1]
DATA_DIRECTORIES = ("checkpoints", "configs", "datasets")  # installed inside the package


def build_wheel():
    """Build from a copy, so that the checkout gets no build/ directory and contributes no stale one."""
    for name in ("unfold", *DATA_DIRECTORIES):
        shutil.copytree(ROOT / name, Path("source", name), ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, "source")
    command = [sys.executable, "-c", "from setuptools import build_meta; build_meta.build_wheel('../dist')"]
    subprocess.run(command, cwd="source", check=True, capture_output=True)
    (wheel,) = Path("dist").glob("*.whl")
    return wheel


def list_files(directory, pattern):
    paths = (ROOT / directory).glob(pattern)
    return {path.relative_to(ROOT).as_posix() for path in paths if path.is_file() and "__pycache__" not in path.parts}


def test_wheel_holds_the_package_and_its_data():
    with zipfile.ZipFile(build_wheel()) as wheel:
        names = set(wheel.namelist())
        wheel.extractall("installed")
    data_files = list_files("configs", "**/*.yaml") | list_files("datasets", "*.yaml")
    data_files |= list_files("checkpoints", "*.safetensors") | list_files("checkpoints", "*.md")
    assert list_files("unfold", "**/*") | {f"unfold/{name}" for name in data_files} <= names
    assert all(name.startswith(("unfold/", "cup_unfold-")) for name in names)
    assert not [name for name in names if name.startswith("unfold/checkpoints/") and name.endswith(".yaml")]
    assert "cup-unfold = unfold.cli:run" in next(Path("installed").glob("*/entry_points.txt")).read_text()

    code = "from unfold.config.loading import find_config; print(find_config('pnp-tv'))"
    found = subprocess.run([sys.executable, "-c", code], cwd="installed", check=True, capture_output=True, text=True)
    assert Path(found.stdout.strip()) == Path("installed/unfold/configs/pnp-tv.yaml").resolve()
