"""A bundle on the back end that runs it."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from passerby.cores import usable_cores
from passerby.errors import BackendError, BundleError, InvalidOption
from passerby.runtime import selfcheck
from passerby.runtime.backend import Backend, BackendOptions, Pipeline
from passerby.runtime.bundle import Bundle
from passerby.runtime.cuda import backends as cuda
from passerby.runtime.onnx_cpu import OnnxCpu
from passerby.vision.detections import Detections
from passerby.vision.plan import Plan, make_plan
from passerby.vision.search import Search
from passerby.vision.views import ViewInput

log = logging.getLogger(__name__)

BACKENDS: dict[str, Callable[[Bundle, BackendOptions], Backend]] = {
    "tensorrt": cuda.open_tensorrt,
    "torch-cuda": cuda.open_torch,
    "onnxruntime-cuda": cuda.open_onnxruntime,
    "onnxruntime": OnnxCpu.open,
}
"""Fastest first."""

COMMON_SIZES_WH = ((640, 480), (1280, 720), (320, 320))
"""VGA; 720p, whose views 1080p and 4K share; and Frigate's crops."""


@dataclass(frozen=True, eq=False)
class Model:
    bundle: Bundle
    backend: Backend
    passed_over: dict[str, str]
    """Why `auto` did not take each faster back end."""

    @classmethod
    def load(
        cls,
        model: str | Path,
        backend: str = "auto",
        precision: str = "auto",
        threads: int | None = None,
        sizes_wh: Sequence[tuple[int, int]] = (),
    ) -> "Model":
        """Open a back end that passes its self-check. One asked for by name never falls back to another.

        A GPU gets ready now for pictures of `sizes_wh`, and for others on first use.
        """
        if backend != "auto" and backend not in BACKENDS:
            raise InvalidOption(f"no back end is named {backend!r}; choose from auto, {', '.join(BACKENDS)}")
        bundle = Bundle.open(model)
        options = BackendOptions(threads or usable_cores(), precision)
        expected = OnnxCpu.open(bundle, BackendOptions(1, "float32")).run(selfcheck.sample_views())
        attempts = [(name, name, options) for name in BACKENDS if backend in ("auto", name)]
        if precision == "auto" and backend in ("auto", "onnxruntime"):
            attempts.append(("onnxruntime (float32)", "onnxruntime", replace(options, precision="float32")))
        passed_over: dict[str, str] = {}
        for label, name, wanted in attempts:
            try:
                opened = BACKENDS[name](bundle, wanted)
                selfcheck.check(opened.run, expected)
                if isinstance(opened, Pipeline):
                    opened.prepare(view.shape_wh for size in sizes_wh for view in make_plan(size).views)
            except BundleError:
                raise
            except Exception as error:  # Drivers and vendor libraries raise types of their own.
                passed_over[label] = str(error)
                log.info("%s: passed over %s: %s", bundle.name, label, error)
            else:
                log.info("%s runs on %s in %s", bundle.name, opened.name, opened.precision)
                return cls(bundle, opened, passed_over)
        reasons = "; ".join(f"{name}: {reason}" for name, reason in passed_over.items())
        raise BackendError(f"cannot run {bundle.name} on {reasons}")

    def is_ready(self, plan: Plan) -> bool:
        return not self._pipeline or all(self._pipeline.is_ready(view.shape_wh) for view in plan.views)

    def prepare(self, plan: Plan) -> None:
        """With TensorRT this can take minutes."""
        if self._pipeline:
            self._pipeline.prepare(view.shape_wh for view in plan.views)

    def inputs(self, search: Search) -> list[ViewInput]:
        """The search's views, decoded where this back end wants them."""
        return self._pipeline.inputs(search) if self._pipeline else search.inputs()

    def detect(self, search: Search) -> Detections:
        if self._pipeline:
            return search.merge(self._pipeline.run(self.inputs(search)))
        return search.run(self.backend.run)

    @cached_property
    def _pipeline(self) -> Pipeline | None:
        return self.backend if isinstance(self.backend, Pipeline) else None
