"""CUDA graphs. On a small shot, launching a model's kernels takes several times as long as running them."""

import copy
import math
import threading
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor

from unfold.denoisers.network import Network
from unfold.initializers.base import InitialEstimate, VideoEstimate
from unfold.physics.shot import Shot
from unfold.solvers.base import Solver

_MAX_VOXELS = 2**23  # a larger shot keeps the GPU busy without a graph


class _CapturedGraph:
    """The kernels of one solver for one layout of shot."""

    def __init__(self, solver: Solver, shot: Shot, initial: VideoEstimate) -> None:
        self.shot, self.initial = copy.deepcopy((shot, initial))  # the graph reads from their memory
        self.graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(self.graph, stream=torch.cuda.Stream(), capture_error_mode="thread_local"):
            self.video = solver(self.shot, self.initial)

    def replay(self, shot: Shot, initial: VideoEstimate) -> Tensor:
        for captured, tensor in zip(_list_inputs(self.shot, self.initial), _list_inputs(shot, initial), strict=True):
            captured.copy_(tensor)
        self.graph.replay()
        return self.video.clone()


_latest_graphs: WeakKeyDictionary[Solver, tuple[list[Any], _CapturedGraph | None]] = WeakKeyDictionary()
_lock = threading.Lock()


def replay_cuda_graph(solver: Solver, shot: Shot, initial: InitialEstimate) -> Tensor | None:
    """Return `solver(shot, initial)` if the previous shot had the same layout, and otherwise None.

    Capturing a graph costs more than it saves on a single shot.
    """
    if not (shot.streak.is_cuda and solver.supports_cuda_graph and math.prod(shot.operator.video_shape) <= _MAX_VOXELS):
        return None
    layout = _describe_layout(solver, shot)
    with _lock, torch.cuda.device(solver.device):
        previous_layout, graph = _latest_graphs.get(solver, ([], None))
        if layout != previous_layout:
            _latest_graphs[solver] = layout, None
            return None
        estimate = solver.render_initial(shot, initial)
        graph = graph or _CapturedGraph(solver, shot, estimate)
        _latest_graphs[solver] = layout, graph
        return graph.replay(shot, estimate)


def _describe_layout(solver: Solver, shot: Shot) -> list[Any]:
    """Everything that a captured graph depends on, other than the values of its inputs."""
    operator = shot.operator
    return [
        (type(operator), operator.frames, operator.cg_steps, operator.valid is None, operator.support is None),
        [(view.shear, view.blur) for view in operator.views],
        [tensor.shape for tensor in _list_shot_tensors(shot)],
        id(solver.initializer),
        [tensor.data_ptr() for tensor in (*solver.parameters(), *solver.buffers())],
        [module.precision for module in solver.modules() if isinstance(module, Network)],
    ]


def _list_shot_tensors(shot: Shot) -> list[Tensor]:
    return [*shot.operator.get_tensors(), *(field for field in shot if isinstance(field, Tensor))]


def _list_inputs(shot: Shot, initial: VideoEstimate) -> list[Tensor]:
    return [*_list_shot_tensors(shot), initial.video, *([] if initial.uncertainty is None else [initial.uncertainty])]
