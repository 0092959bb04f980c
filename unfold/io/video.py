"""Writers and the reader of results. TIFF, HDF5 and .mat keep counts, times and metadata; MP4 and GIF are previews."""

import io
import json
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from unfold.errors import InputError, wrap_read_errors
from unfold.io.read import read_video
from unfold.io.units import choose_unit
from unfold.io.write_image import make_imagej_options

FORMAT = 1
_MAX_MAT5_BYTES = 2**31 - 2**20  # the format's limit per variable, less room for headers
_MAX_TIFF_BYTES = 2**32 - 2**26  # 32-bit offsets, less room for the page directories
_PREVIEW_SECONDS, _MIN_FRAME_RATE, _MAX_FRAME_RATE = 4, 4, 50


class StoredVideo(NamedTuple):
    """What a result file holds: (T, H, W) counts, (T,) seconds or None, and the metadata."""

    video: np.ndarray
    times: np.ndarray | None
    metadata: dict[str, Any]

    def format_header(self) -> str:
        """Return the times and the metadata as ASCII JSON, the same in every format."""
        return json.dumps(
            {"format": FORMAT, "times": None if self.times is None else self.times.tolist()} | self.metadata
        )

    def to_uint8_frames(self) -> Iterator[np.ndarray]:
        """Yield 8-bit frames on a common scale, from 0 to the peak of the video."""
        peak = float(self.video.max()) or 1.0
        return (np.rint(frame.clip(0) / peak * 255).astype(np.uint8) for frame in self.video)

    def get_frame_rate(self) -> int:
        """Return the frames per second of a preview."""
        return int(np.clip(len(self.video) // _PREVIEW_SECONDS, _MIN_FRAME_RATE, _MAX_FRAME_RATE))


def _write_tiff(path: Path, stored: StoredVideo) -> None:
    import tifffile

    tags: dict[str, Any] = {
        "axes": "TYXS",
        "Info": stored.format_header(),
        "min": 0.0,
        "max": float(stored.video.max()),
    }
    if stored.times is not None and len(stored.times) > 1:
        interval = float(np.diff(stored.times).mean())
        unit_name, unit = choose_unit(interval, "s")
        # Bio-Formats ignores `tunit` and reads `finterval` as seconds.
        tags |= {"finterval": interval, "Labels": [f"{time / unit:.6g} {unit_name}" for time in stored.times]}
    tifffile.imwrite(
        path,
        (np.ascontiguousarray(frame, np.float32) for frame in stored.video),
        shape=(*stored.video.shape, 1),  # without the sample axis, tifffile takes a single column for it
        dtype="float32",
        truncate=stored.video.nbytes > _MAX_TIFF_BYTES,  # ImageJ reads such a stack from the first page directory alone
        **make_imagej_options(tags, stored.metadata.get("geometry", {}).get("pixel_size")),
    )


def _write_hdf5(path: Path, stored: StoredVideo) -> None:
    import h5py

    with path.open("w+b") as raw, h5py.File(raw, "w") as file:  # through Python, a full disk is a plain OSError
        video = file.create_dataset("video", stored.video.shape, np.float32)
        for index, frame in enumerate(stored.video):
            video[index] = frame
        file.attrs["record"] = stored.format_header()
        if stored.times is not None:
            file.create_dataset("times", data=stored.times).attrs["units"] = "s"


def _write_mat(path: Path, stored: StoredVideo) -> None:
    import scipy.io

    if stored.video.nbytes > _MAX_MAT5_BYTES:
        raise InputError("a .mat file holds 2 GB at most; save as .h5, which MATLAB opens with h5read")
    times = {} if stored.times is None else {"times": stored.times}
    scipy.io.savemat(
        path, {"video": np.moveaxis(stored.video, 0, 2), "record": stored.format_header()} | times, appendmat=False
    )


def _write_npy(path: Path, stored: StoredVideo) -> None:
    with path.open("wb") as file:
        np.save(file, stored.video)


def _write_mp4(path: Path, stored: StoredVideo) -> None:
    import av

    height, width = stored.video.shape[1:]
    buffer = io.BytesIO()  # PyAV prints a failed write instead of raising it
    with av.open(buffer, "w", format="mp4") as container:
        stream = container.add_stream("libx264", stored.get_frame_rate(), options={"crf": "14", "preset": "veryfast"})
        codec = stream.codec_context
        codec.height, codec.width = height + height % 2, width + width % 2  # players want even sizes
        for frame in stored.to_uint8_frames():
            padded = np.pad(frame, ((0, height % 2), (0, width % 2)), mode="edge")
            container.mux(stream.encode(av.VideoFrame.from_ndarray(padded, format="gray")))
        container.mux(stream.encode())
    path.write_bytes(buffer.getvalue())


def _write_gif(path: Path, stored: StoredVideo) -> None:
    from PIL import Image

    frames = map(Image.fromarray, stored.to_uint8_frames())
    next(frames).save(
        path, "GIF", save_all=True, append_images=frames, duration=1000 // stored.get_frame_rate(), loop=0
    )


WRITERS = {
    ".tif": _write_tiff,
    ".tiff": _write_tiff,
    ".h5": _write_hdf5,
    ".hdf5": _write_hdf5,
    ".mat": _write_mat,
    ".npy": _write_npy,
    ".mp4": _write_mp4,
    ".gif": _write_gif,
}


def get_writer(path: Path) -> Callable[[Path, StoredVideo], None]:
    """Return the writer for the extension of `path`."""
    if path.suffix.lower() not in WRITERS:
        raise InputError(f"cannot write {path.name}: a video's extension is one of {' '.join(WRITERS)}")
    return WRITERS[path.suffix.lower()]


def read_stored_video(path: Path) -> StoredVideo:
    """Read a result that was saved as TIFF, HDF5 or .mat."""
    with wrap_read_errors(path):
        header = _read_header(path)
        if header is None:
            raise InputError(f"{path} is not a result that cup-unfold saved as TIFF, HDF5 or .mat")
        metadata = json.loads(header)
        version, times = metadata.pop("format"), metadata.pop("times")
    if version != FORMAT:
        raise InputError(f"{path} has format {version}, which this release does not know; upgrade cup-unfold")
    is_tiff = get_writer(path) is _write_tiff
    video = read_video(path if is_tiff else f"{path}:video")
    if is_tiff and len(video) == 1 < metadata.get("geometry", {}).get("frames", 1):
        video = video[0, ..., None]  # version 0.1.0 stored a video of one column as a single page (T, H)
    return StoredVideo(video, None if times is None else np.array(times), metadata)


def _read_header(path: Path) -> str | None:
    import h5py
    import scipy.io
    import tifffile

    writer = get_writer(path)
    if writer is _write_tiff:
        with tifffile.TiffFile(path) as tiff:
            return (tiff.imagej_metadata or {}).get("Info")
    if writer is _write_hdf5:
        with h5py.File(path, "r") as file:
            return file.attrs.get("record")
    if writer is _write_mat:
        return scipy.io.loadmat(path, appendmat=False, variable_names=["record"]).get("record", [None])[0]
    return None
