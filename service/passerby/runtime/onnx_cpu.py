"""The `onnxruntime` back end."""

from collections.abc import Sequence

import onnxruntime

from passerby.errors import BackendError
from passerby.runtime.backend import BackendOptions
from passerby.runtime.bundle import GRAPHS, Bundle
from passerby.vision.views import ViewInput, ViewOutput, stack, unstack

_WIDEST = 8
"""More threads than this do not speed up one frame."""


class OnnxCpu:
    """Two sessions: all cores on one frame give the least delay, and one core per frame the most frames."""

    name = "onnxruntime"
    batch_pixels = 2 * 640 * 480

    def __init__(self, graph: bytes, precision: str, threads: int) -> None:
        self.precision = precision
        self.lanes = threads
        self._narrow = _session(graph, 1)
        self._wide = _session(graph, min(threads, _WIDEST)) if threads > 1 else self._narrow

    @classmethod
    def open(cls, bundle: Bundle, options: BackendOptions) -> "OnnxCpu":
        precision = bundle.precisions[-1] if options.precision == "auto" else options.precision
        if precision not in bundle.precisions:
            raise BackendError(f"{bundle.name} has no {precision} graph for the CPU")
        return cls(bundle.read(GRAPHS[precision]), precision, options.threads)

    def run(self, views: Sequence[ViewInput], alone: bool = True) -> list[ViewOutput]:
        pixels, limits = stack(views)
        session = self._wide if alone else self._narrow
        return unstack(session.run(None, {"pixels": pixels, "limits": limits}))


def _session(graph: bytes, threads: int) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.add_session_config_entry("session.force_spinning_stop", "1")  # Frees the cores between calls.
    return onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])
