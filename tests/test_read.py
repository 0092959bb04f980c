import tracemalloc
import zlib
from contextlib import suppress
from pathlib import Path

import av
import h5py
import imagecodecs
import numpy as np
import pytest
import scipy.io
import tifffile
from camera_files import make_img_bytes, make_mat_object
from PIL import Image

from unfold import InputError, Result, load_result, read_image, read_video
from unfold.io import limits, text_matrix
from unfold.io.footage import read_footage
from unfold.io.read import as_mean_image
from unfold.io.write_image import write_image

PIXELS = np.arange(35, dtype=np.uint16).reshape(5, 7) * 1801
VIDEO = np.arange(60.0).reshape(3, 4, 5)


def write_hdf5(path, arrays, matlab=False):
    with h5py.File(path, "w", userblock_size=512 if matlab else 0) as file:
        for name, array in arrays.items():
            file[name] = array.T if matlab else array


def write_movie(path, video, pixel_format="gray"):
    with av.open(str(path), "w") as container:
        stream = container.add_stream("ffv1", 25, pix_fmt=pixel_format, height=video.shape[1], width=video.shape[2])
        for frame in video:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, format=pixel_format)))
        container.mux(stream.encode())


def write_frames(directory, video, name="frame_{}.tif"):
    Path(directory).mkdir()
    for index, frame in enumerate(video, 8):
        tifffile.imwrite(Path(directory, name.format(index)), frame)


WRITERS = {
    "a.tif": lambda p: tifffile.imwrite(p, PIXELS),
    "lzw.TIFF": lambda p: tifffile.imwrite(p, PIXELS, compression="lzw", byteorder=">"),
    "32 bit.tif": lambda p: tifffile.imwrite(p, PIXELS.astype(np.uint32)),
    "rgb.tif": lambda p: tifffile.imwrite(p, np.dstack([PIXELS] * 3), photometric="rgb"),
    "Prüfung é.PNG": lambda p: Image.fromarray(PIXELS).save(p, "png"),
    "rgb16.png": lambda p: p.write_bytes(imagecodecs.png_encode(np.dstack([PIXELS] * 3))),
    "a.npy": lambda p: np.save(p, PIXELS),
    "~backup.npy": lambda p: np.save(p, PIXELS),
    "a.npz": lambda p: np.savez(p, y=PIXELS, exposure=3, axis=np.arange(5)),
    "v5.mat": lambda p: scipy.io.savemat(p, {"y1": PIXELS, "note": "text", "n": 3}),
    "v4.mat": lambda p: scipy.io.savemat(p, {"y1": PIXELS, "note": "text"}, format="4"),
    "v7.mat": lambda p: scipy.io.savemat(p, {"a": {"n": np.ones(9999), "b": {"y": PIXELS}}}, do_compression=True),
    "struct.mat": lambda p: scipy.io.savemat(p, {"shot": {"y": PIXELS, "gain": 2}}),
    "v73.MAT": lambda p: write_hdf5(p, {"d": PIXELS}, matlab=True),
    "a.h5": lambda p: write_hdf5(p, {"entry/data": PIXELS, "entry/t": np.arange(5)}),
    "a.IMG": lambda p: p.write_bytes(make_img_bytes(PIXELS)),
    "a.csv": lambda p: np.savetxt(p, PIXELS, delimiter=","),
}


@pytest.mark.parametrize("name", WRITERS)
def test_every_format_gives_the_stored_pixels(name):
    WRITERS[name](Path(name))
    np.testing.assert_array_equal(read_image(name).pixels, PIXELS)


@pytest.mark.parametrize("name", [name for name in WRITERS if name != "a.csv"])
@pytest.mark.parametrize("fraction", [0, 0.1, 0.55])
def test_a_truncated_file_is_rejected_in_one_line(name, fraction):
    WRITERS[name](path := Path(name))
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * fraction)])
    with pytest.raises(InputError, match=r"\A[^\n]+\Z"):
        read_image(name)


def test_matlab_videos_have_time_last():
    scipy.io.savemat("v5.mat", {"orig": VIDEO.transpose(1, 2, 0)})
    write_hdf5("v73.mat", {"orig": VIDEO.transpose(1, 2, 0)}, matlab=True)
    np.testing.assert_array_equal(read_video("v5.mat:orig"), VIDEO)
    np.testing.assert_array_equal(read_video("v73.mat", frames=2), VIDEO[:2])


@pytest.mark.parametrize(
    ("name", "write"), [("a.mat", scipy.io.savemat), ("a.h5", write_hdf5), ("a.npz", lambda p, a: np.savez(p, **a))]
)
def test_several_candidates_are_listed_and_can_be_chosen(name, write):
    write(name, {"mask": PIXELS, "y": PIXELS[:3]})
    with pytest.raises(InputError, match=r"mask \(5 x 7\), y \(3 x 7\)"):
        read_image(name)
    assert read_image(f"{name}:y").pixels.shape == (3, 7)


def test_files_that_are_not_one_grayscale_image_are_rejected():
    Image.fromarray(np.arange(48, dtype=np.uint8).reshape(4, 4, 3)).save("colour.png")
    for frame in (PIXELS, PIXELS[:3]):
        tifffile.imwrite("mixed.tif", frame, append=True)
    np.save("pickle.npy", np.array([{}], dtype=object))
    with h5py.File("huge.h5", "w") as file:
        file.create_dataset("y", (10**6, 10**6), "f4", chunks=True)
    for name, cause in {
        "colour.png": "colour",
        "mixed.tif": "different shapes",
        "pickle.npy": "objects",
        "huge.h5": "limit",
    }.items():
        with pytest.raises(InputError, match=cause):
            read_image(name)


@pytest.mark.parametrize("options", [{}, {"imagej": True}, {"metadata": None}, {"imagej": True, "truncate": True}])
def test_a_truncated_tiff_stack_is_never_read_as_a_shorter_one(rng, options):
    video = rng.integers(0, 999, (6, 20, 20), np.uint16)
    tifffile.imwrite("a.tif", video, **options)
    content = Path("a.tif").read_bytes()
    for length in range(8, len(content) - 64, 97):
        Path("a.tif").write_bytes(content[:length])
        with suppress(InputError):  # ImageJ's layout has all pixels before the later page directories
            np.testing.assert_array_equal(read_video("a.tif"), video)


@pytest.mark.parametrize("compress", [False, True])
def test_matlab_objects_beside_the_image_are_skipped(compress):
    scipy.io.savemat(path := Path("a.mat"), {"y": PIXELS})
    elements = [make_mat_object(name, name) for name in ("string", "datetime", "table")]
    if compress:
        elements = [np.array([15, len(data)], "<u4").tobytes() + data for data in map(zlib.compress, elements)]
    content = path.read_bytes()
    path.write_bytes(content[:128] + elements[0] + content[128:] + b"".join(elements[1:]))
    np.testing.assert_array_equal(read_image(path).pixels, PIXELS)
    np.testing.assert_array_equal(read_image("a.mat:y").pixels, PIXELS)


def test_palette_and_min_is_white_tiffs_give_intensities():
    pixels = np.array([[200, 10], [90, 40]], np.uint8)
    Image.fromarray(pixels).convert("RGB").quantize(256).save("palette.tif")
    tifffile.imwrite("white.tif", 255 - pixels, photometric="miniswhite")
    tifffile.imwrite("white16.tif", 65535 - pixels.astype(np.uint16), photometric="miniswhite")
    false_colors = np.arange(768, dtype=np.uint16).reshape(3, 256) * 85
    tifffile.imwrite("imagej.tif", pixels, imagej=True, colormap=false_colors)
    for name in ("palette.tif", "white.tif", "white16.tif", "imagej.tif"):
        np.testing.assert_array_equal(read_image(name).pixels, pixels, err_msg=name)


@pytest.mark.parametrize(("pixel_format", "bit_depth"), [("gray", 8), ("gray12le", 12), ("gray16le", 16)])
def test_a_movie_keeps_its_bit_depth(rng, pixel_format, bit_depth):
    video = rng.integers(0, 2**bit_depth, (3, 16, 32), np.uint8 if bit_depth == 8 else np.uint16)
    write_movie("a.mkv", video, pixel_format)
    np.testing.assert_array_equal(read_video("a.mkv"), video, strict=True)
    np.testing.assert_allclose(read_footage(Path("a.mkv"), 2, 99), video[:2] / video[:2].max() * 255, atol=1)


STACK_WRITERS = {
    "a.tif": lambda p, stack: tifffile.imwrite(p, stack, photometric="minisblack"),
    "planes.tif": lambda p, stack: tifffile.imwrite(p, stack, photometric="rgb", planarconfig="separate"),
    "imagej.tif": lambda p, stack: tifffile.imwrite(p, stack, imagej=True),
    "a.npy": np.save,
    "a.npz": lambda p, stack: np.savez(p, dark=stack),
    "a.mat": lambda p, stack: scipy.io.savemat(p, {"dark": stack.transpose(1, 2, 0)}),
    "a.h5": lambda p, stack: write_hdf5(p, {"dark": stack}),
    "a.mkv": lambda p, stack: write_movie(p, stack, "gray16le"),
    "frames": write_frames,
}


@pytest.mark.parametrize("name", STACK_WRITERS)
def test_a_stack_is_read_as_a_video_or_averaged(rng, name):
    stack = rng.integers(60000, 65535, (3, 16, 32), np.uint16)
    STACK_WRITERS[name](name, stack)
    np.testing.assert_array_equal(read_video(name), stack)
    np.testing.assert_allclose(as_mean_image(name, "dark"), stack.mean(0), rtol=1e-7)


def test_the_mean_of_one_image_is_that_image():
    np.testing.assert_array_equal(as_mean_image(PIXELS, "dark"), PIXELS, strict=True)


def test_a_directory_must_hold_one_complete_sequence():
    write_frames("frames", np.stack([PIXELS] * 4), "img_{}_ch00.tif")
    for name in ("metadata.txt", "notes_2024.txt", "._img_1_ch00.tif"):
        Path("frames", name).write_text("no pixels")
    assert read_video("frames").shape == (4, 5, 7)
    Path("frames/img_9_ch00.tif").unlink()
    with pytest.raises(InputError, match=r"missing .* between img_8_ch00.tif and img_10_ch00.tif"):
        read_video("frames")
    for name in ("dark1.npy", "dark2.npy"):
        np.save(Path("frames", name), PIXELS)
    with pytest.raises(InputError, match="more than one sequence"):
        read_video("frames")


LARGE_WRITERS = {name: write for name, write in STACK_WRITERS.items() if name not in ("planes.tif", "frames")} | {
    "struct.mat": lambda p, stack: scipy.io.savemat(p, {"s": {"y": stack.transpose(1, 2, 0)}}, do_compression=True)
}


@pytest.mark.parametrize("name", LARGE_WRITERS)
@pytest.mark.parametrize(
    ("shape", "read", "cause"),
    [
        ((1, 1200, 1200), read_image, "limit"),
        ((1, 1200, 1200), read_video, "limit"),
        ((40, 200, 200), read_video, "limit"),
        ((20, 200, 200), read_image, "not one image|no image"),
    ],
)
def test_size_limits_act_before_the_data_is_read(monkeypatch, name, shape, read, cause):
    monkeypatch.setattr(limits, "MAX_PIXELS", 10**5)
    monkeypatch.setattr(limits, "MAX_VOXELS", 10**6)
    stack = np.zeros(shape, np.uint16)
    LARGE_WRITERS[name](name, stack)
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match=cause):
            read(name)
        assert tracemalloc.get_traced_memory()[1] < stack.nbytes / 2
    finally:
        tracemalloc.stop()


def test_size_limits_apply_to_footage_directories_and_text(monkeypatch):
    monkeypatch.setattr(limits, "MAX_VOXELS", 1000)
    monkeypatch.setattr(text_matrix, "MAX_PIXELS", 1000)
    video = np.zeros((2, 32, 32), np.uint8)
    write_movie("a.mkv", video)
    write_frames("frames", video[:, :20])
    Image.fromarray(video.reshape(64, 32)).save("a.png")
    np.savetxt("a.csv", video.reshape(64, 32))
    for name in ("a.mkv", "a.png"):
        with pytest.raises(InputError, match="limit"):
            read_footage(Path(name), 128, 576)
    for read, name in (read_video, "frames"), (read_image, "a.csv"):
        with pytest.raises(InputError, match="limit"):
            read(name)


@pytest.mark.parametrize("name", ["a.tif", "a.h5", "a.mat"])
@pytest.mark.parametrize("shape", [(8, 32, 1), (8, 1, 32), (1, 8, 32), (5, 4, 3), (3, 5, 4), (8, 1, 1)])
def test_a_saved_video_keeps_its_shape(rng, name, shape):
    video = rng.random(shape, np.float32)
    Result(video, None, {}).save(name)
    np.testing.assert_array_equal(load_result(name).video, video)


def test_tiffs_carry_seconds_and_the_pixel_size():
    Result(np.ones((4, 5, 6), np.float32), 2e-12 * np.arange(4), {"geometry": {"pixel_size": 20e-6}}).save("video.tif")
    write_image(Path("map.tif"), np.ones((5, 6)), "s", 20e-6)
    with tifffile.TiffFile("video.tif") as video, tifffile.TiffFile("map.tif") as image:
        assert video.imagej_metadata["finterval"] == pytest.approx(2e-12, abs=1e-20)
        assert "tunit" not in video.imagej_metadata
        assert video.imagej_metadata["Labels"][1] == "2 ps"
        assert (image.imagej_metadata["vunit"], image.asarray().shape) == ("s", (5, 6))
        for file in video, image:
            assert (file.imagej_metadata["unit"], file.pages[0].resolution) == ("um", pytest.approx((0.05, 0.05)))
