"""Files that hold named arrays: MATLAB, HDF5 and npz."""

import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from unfold.errors import InputError
from unfold.io.limits import Layout, check_size, format_shape, validate_shape
from unfold.io.mat_header import list_mat5_arrays

Shapes = Mapping[str, tuple[int, ...]]
_MAX_LISTED_ARRAYS = 12  # keeps an error message on one readable line


def read_mat(path: Path, name: str | None, layout: Layout) -> np.ndarray:
    """Return the array as MATLAB shows it, but with time first: MATLAB's videos are H × W × T."""
    import h5py
    import scipy.io

    if h5py.is_hdf5(path):  # v7.3 stores the axes in reverse order
        array = read_hdf5(path, name, layout).T
    else:
        if scipy.io.matlab.matfile_version(path, appendmat=False)[0] == 0:  # v4 has neither structs nor objects
            variables = scipy.io.whosmat(path, appendmat=False)
            shapes = {key: shape for key, shape, array_class in variables if array_class != "char"}
        else:
            shapes = list_mat5_arrays(path)
        variable, *fields = _select_array(path, shapes, name, layout, time_last=True).split(".")
        for key, shape in shapes.items():
            if key.startswith(f"{variable}."):  # a struct is loaded with all of its fields
                check_size(_move_time_first(shape), f"{path}:{key}")
        value = scipy.io.loadmat(path, appendmat=False, variable_names=[variable])[variable]
        for field in fields:
            value = value[field].item()
        array = value.toarray() if hasattr(value, "toarray") else value
    return np.moveaxis(array, 2, 0) if array.ndim == 3 else array


def read_hdf5(path: Path, name: str | None, layout: Layout) -> np.ndarray:
    """Return the dataset `name`, or the only one that fits `layout`."""
    import h5py

    shapes = {}

    def record_shape(key: str, item: Any) -> None:
        if not isinstance(item, h5py.Dataset) or item.dtype.kind not in "biuf" or not item.shape:
            return
        reads_other_files = item.external or item.is_virtual
        is_matlab_object = item.attrs.get("MATLAB_class") == b"char" or "MATLAB_object_decode" in item.attrs
        if not (reads_other_files or is_matlab_object or key.startswith("#")):
            shapes[key] = item.shape

    with h5py.File(path, "r") as file:
        file.visititems(record_shape)
        if name is not None and name not in shapes:
            name = name.lstrip("/").replace(".", "/")
        return file[_select_array(path, shapes, name, layout)][()]


def read_npz(path: Path, name: str | None, layout: Layout) -> np.ndarray:
    """Return the array `name`, or the only one that fits `layout`."""
    shapes = {}
    with zipfile.ZipFile(path) as archive:
        for member in archive.namelist():
            with archive.open(member) as file:
                is_version_1 = np.lib.format.read_magic(file) == (1, 0)
                read_header = (
                    np.lib.format.read_array_header_1_0 if is_version_1 else np.lib.format.read_array_header_2_0
                )
                shape, _, dtype = read_header(file)
            if dtype.kind in "biufc":
                shapes[member.removesuffix(".npy")] = shape
    with np.load(path) as arrays:
        return arrays[_select_array(path, shapes, name, layout)]


def _move_time_first(shape: tuple[int, ...]) -> tuple[int, ...]:
    return (shape[2], *shape[:2]) if len(shape) == 3 else shape


def _find_candidates(shapes: Shapes, layout: Layout) -> list[str]:
    """Return the names of the arrays that fit `layout`. For a stack, single images take precedence."""
    images, videos = (
        [key for key, shape in shapes.items() if sum(length > 1 for length in shape) == rank] for rank in (2, 3)
    )
    degenerate_videos = [key for key in images if len(shapes[key]) == 3]  # one frame, row or column
    return {"image": images, "video": videos or degenerate_videos, "stack": images or videos}[layout]


def _select_array(path: Path, shapes: Shapes, name: str | None, layout: Layout, time_last: bool = False) -> str:
    """Return `name` or the only candidate, after validating its shape."""
    candidates = _find_candidates(shapes, layout)
    if name is None and len(candidates) == 1:
        name = candidates[0]
    if name is not None and name in shapes:
        validate_shape(_move_time_first(shapes[name]) if time_last else shapes[name], layout, f"{path}:{name}")
        return name
    is_ambiguous = name is None and bool(candidates)
    listed = (candidates if is_ambiguous else list(shapes))[:_MAX_LISTED_ARRAYS]
    listing = ", ".join(f"{key} ({format_shape(shapes[key])})" for key in listed) or "no numeric array"
    if is_ambiguous:
        raise InputError(f"{path} holds several arrays: {listing}; choose one, as in {path.name}:{candidates[0]}")
    missing = f"no array {name}" if name else f"no {'video' if layout == 'video' else 'image'}"
    raise InputError(f"{path} has {missing}; it holds {listing}")
