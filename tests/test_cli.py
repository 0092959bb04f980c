import csv
import hashlib
import re
import subprocess
import sys
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import numpy as np
import PIL.Image
import pytest
import scipy.io
import scipy.ndimage
import tifffile
from shot_files import FAST_OPTIONS, MASK, TRUTH, read_tree, write_shot_files
from simulator import make_moving_spot, psnr, simulate_streak

import unfold

RECONSTRUCT = "reconstruct shots/a.tif " + " ".join(FAST_OPTIONS)


@pytest.fixture(autouse=True)
def _inputs():
    write_shot_files()


def run_python(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()


def test_help_imports_neither_torch_nor_numpy():
    assert not {"torch", "numpy"} & set(run_python("import sys, unfold.cli; print(*sys.modules)"))


def test_library_call_imports_little_and_changes_no_process_setting():
    modules = run_python("""
import logging, sys, warnings
import numpy, tifffile, torch, unfold

def get_settings():
    return list(warnings.filters), logging.root.level, list(logging.root.handlers), tifffile.logger().level

def reject_mallopt(event, arguments):
    assert event != "ctypes.dlsym" or arguments[1] != "mallopt"

sys.addaudithook(reject_mallopt)
settings = get_settings()
unfold.reconstruct("shots/a.tif", "mask.npy")
unfold.denoise("mask.npy", "tv")
assert get_settings() == settings
print(*sys.modules)
""")
    assert not {"pytorch_lightning", "torchvision", "matplotlib", "scipy"} & set(modules)


def test_simulate_then_reconstruct_matches_python(cli):
    video = (255 * make_moving_spot(10)).astype(np.uint8)
    truth = video[:8] / 255
    scipy.io.savemat("scene.mat", {"orig": video.transpose(1, 2, 0), "mask": np.ones((40, 48, 8))})
    cli("simulate", "scene.mat", "--frames", 8, "--mask", "mask.npy", "-o", "shot")
    np.testing.assert_allclose(tifffile.imread("shot/streak.tif"), simulate_streak(truth, MASK), atol=1e-5)
    shot = "shot/streak.tif --mask shot/mask.tif --model pnp-tv"
    output = cli(*f"reconstruct {shot} --truth shot/truth.tif -o video.npy".split())
    assert "assumed down" in output
    expected = unfold.reconstruct("shot/streak.tif", MASK, "pnp-tv").video
    np.testing.assert_array_equal(np.load("video.npy"), expected)
    expected_psnr = np.mean(-10 * np.log10(np.mean((expected.clip(0, 1) - truth) ** 2, (1, 2))))
    assert float(re.search(r"PSNR (\S+) dB", output)[1]) == pytest.approx(expected_psnr, abs=0.01)


@pytest.mark.parametrize("sweep", ["down", "right"])
def test_simulated_spot_lands_where_the_geometry_puts_it(cli, sweep):
    offset, tilt, rotation, magnification, frame_index = 1.5, np.radians(4), np.radians(5), 1.1, 12
    position = np.array([-8.0, 6.0])  # row and column, from the field's center
    rows, columns = np.mgrid[:41, :41] - 20
    video = np.zeros((16, 41, 41))
    video[frame_index] = np.exp(-((rows - position[0]) ** 2 + (columns - position[1]) ** 2) / 8)
    np.save("spot.npy", video)
    np.save("open.npy", np.ones((41, 41)))
    geometry = f"--sweep {sweep} --offset 1.5 --tilt 4 --rotation 5 --magnification 1.1"
    cli(*f"simulate spot.npy --mask open.npy {geometry} -o shot".split())

    def rotate_clockwise(vector, angle):
        return np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]]) @ vector

    along, across = np.eye(2) if sweep == "down" else np.eye(2)[::-1]
    deflection = frame_index * rotate_clockwise(along, -tilt) / np.cos(tilt)
    expected = 20 + magnification * rotate_clockwise(position, rotation) + deflection + offset * across
    np.testing.assert_allclose(scipy.ndimage.center_of_mass(tifffile.imread("shot/streak.tif")), expected, atol=0.05)


def test_geometry_passes_through_a_rig_file(cli):
    geometry = "--sweep left --shear 0.5 --dark 90"
    cli(*f"simulate generated:decay:48x40 --frames 17 {geometry} --peak 9000 -o shot".split())
    np.save("open.npy", 90 + tifffile.imread("shot/truth.tif").sum(0) / 3)
    shot = "shot/streak.tif --unsheared open.npy"
    output = cli(*f"calibrate {shot} --mask shot/mask.tif {geometry} --frame-interval 4ns -o rig.yaml".split())
    assert "registration" in output
    cli(*f"reconstruct {shot} --rig rig.yaml --model model.yaml --format h5 --region 2,3,4,5 -o out".split())
    video = unfold.load_result("out/video.h5").video
    expected = unfold.reconstruct(
        "shot/streak.tif", "shot/mask.tif", "model.yaml", sweep="left", shear=0.5, dark=90, unsheared="open.npy"
    )
    assert psnr(video, expected.video) > 40
    traces = np.loadtxt("out/traces.csv", delimiter=",", skiprows=1)
    np.testing.assert_allclose(traces[:, [0, 2]].T, [4e-9 * np.arange(17), video[:, 2:6, 3:8].mean((1, 2))], rtol=1e-5)
    np.testing.assert_array_equal(tifffile.imread("out/peak.tif"), video.max(0))


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        (f"{RECONSTRUCT} -o video.png", "extension"),
        (f"{RECONSTRUCT} -o base.yaml", "not a directory"),
        (f"{RECONSTRUCT} --sweep left -o out", "do not fit"),
        (f"{RECONSTRUCT} --region 0,0,99,99 -o out", "not inside"),
        (f"{RECONSTRUCT} --frame-interval soon -o out", "frame_interval"),
        (f"{RECONSTRUCT} --shear x -o out", "--shear"),
        (f"{RECONSTRUCT} --truth none.tif -o out.tif", "none.tif"),
        (f"{RECONSTRUCT} --format h5 -o out.tif", "--format needs a directory"),
        (f"{RECONSTRUCT} --region 1,1,2,2 -o out.tif", "--region needs a directory"),
        (f"{RECONSTRUCT} --region 1,1,2,2 --no-report -o out", "--no-report"),
        (f"{RECONSTRUCT} --comment text -o out.npy", "--comment"),
        ("reconstruct shots --mask none.tif -o out", "none.tif"),
        ("train quick --set train.stepz=1", "unknown key train.stepz"),
        ("simulate generated:nothing -o out", "nothing"),
        ("simulate generated:pulse:1x4000 --frames 200 --shear 100 -o out", "past the limit"),
        ("simulate generated:pulse:8x8 --offset 20 -o out", "out of an image"),
        ("simulate generated:pulse --gain 4 -o out", "need --peak"),
        ("simulate generated:pulse:8x8 --peak inf -o out", "peak"),
        ("simulate generated:pulse:8x8 --peak 100 --gain nan -o out", "gain"),
        ("evaluate generated:pulse:8x8 --frames 2 --set frames=3", "given twice"),
        ("evaluate generated:pulse --model a=pnp-tv --model a=twist", "two models"),
        ("evaluate generated:pulse:8x8 --mask none.tif", "none.tif"),
        ("denoise mask.npy --set sigma=3 -o out.tif", "argument of the command"),
        ("demo -o demo.jpg", ".png"),
        ("fetch -o data", "needs a data set"),
        ("fetch nothing", "no manifest"),
    ],
)
def test_bad_input_prints_one_line_and_writes_nothing(cli, command, cause):
    before = read_tree()
    assert cause in cli(*command.split(), fails=True)
    assert read_tree() == before


def test_ignored_config_key_prints_one_warning(capsys):
    Path("model.yaml").write_text("model: {denoiser: tv, iterations: 2, turns: true}")
    with pytest.raises(SystemExit, match="0"):
        unfold.cli.main([*RECONSTRUCT.split(), "-o", "out.tif"])
    assert re.fullmatch(r"warning: .*turns.*\n", capsys.readouterr().err)


def test_denoise_improves_a_png(cli, rng):
    clean = 200 * TRUTH[0]
    PIL.Image.fromarray((clean + rng.normal(0, 10, clean.shape)).astype(np.uint8)).save("noisy.png")
    cli("denoise", "noisy.png", "--denoiser", "tv", "--set", "strength=1", "-o", "clean.png")
    denoised, noisy = (unfold.read_image(name).pixels for name in ("clean.png", "noisy.png"))
    assert psnr(denoised, clean) > psnr(noisy, clean) + 5


def test_demo_writes_a_new_figure(cli, monkeypatch):
    monkeypatch.setattr("unfold.evaluation.demo.MODELS", ["cup-lab"])  # pnp-ffdnet takes ten times as long
    Path("demo").mkdir()
    Path("demo/demo.png").write_text("user data")
    assert "cup-lab" in cli("demo")
    with PIL.Image.open("demo/demo-2.png") as figure:
        assert np.std(figure) > 10
    assert Path("demo/demo.png").read_text() == "user data"


def test_models_lists_the_runnable_models(cli):
    assert {"auto", "pnp-ffdnet", "cup-lab", "twist"} <= {line.split()[0] for line in cli("models").splitlines()}


def test_ablation_resumes(cli):
    settings = (
        "{train.steps: 2, train.validation_batches: 1, validation: {height: 16, width: 16}, model.options.width: 4}"
    )
    Path("study.yaml").write_text(f"base: quick\nsettings: {settings}\ngrid: {{model.iterations: [1]}}")
    cli("ablate", "study.yaml", "-o", "out")
    modification_times = {path: path.stat().st_mtime_ns for path in Path("out").rglob("model.safetensors")}
    table = cli("ablate", "study.yaml", "--set", "seeds=[0, 1, 2]", "-o", "out")
    assert len(modification_times) == 2
    assert all(path.stat().st_mtime_ns == time for path, time in modification_times.items())
    scores = [float(row["psnr"]) for row in csv.DictReader(Path("out/scores.csv").read_text().splitlines())]
    assert len(scores) == 3
    assert f"{np.mean(scores):.2f} ± {np.std(scores, ddof=1):.2f}" in table


def test_fetch_keeps_only_files_with_the_right_checksum(cli, monkeypatch):
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    monkeypatch.setattr(SimpleHTTPRequestHandler, "log_message", lambda *_: None)
    Path("served.bin").write_bytes(b"weights")

    def write_manifest(name, content, served="served.bin", file="a.bin"):
        url = f"http://127.0.0.1:{server.server_port}/{served}"
        entry = {"url": url, "sha256": hashlib.sha256(content).hexdigest()}
        Path(f"{name}.yaml").write_text(f"description: test\nlicence: MIT\nfiles: {{{file}: {entry}}}")
        return f"{name}.yaml"

    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=Path.cwd())) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        cli("fetch", write_manifest("good", b"weights"))
        assert "checksum" in cli("fetch", write_manifest("changed", b"other"), fails=True)
        assert "404" in cli("fetch", write_manifest("missing", b"weights", served="nothing"), fails=True)
        assert "files" in cli("fetch", write_manifest("outside", b"weights", file="../../a.bin"), fails=True)
        server.shutdown()
    cli("fetch", "good.yaml")  # the file exists, so no server is needed
    assert [path.read_bytes() for path in Path("data").rglob("*") if path.is_file()] == [b"weights"]
    assert Path("data/good/a.bin").stat().st_mode == Path("served.bin").stat().st_mode
    assert "benchmark" in cli("fetch")
