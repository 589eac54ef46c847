"""A bundle on the back end that runs it."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from passerby.cores import usable_cores
from passerby.errors import BackendError, BundleError, InvalidOption
from passerby.runtime import selfcheck
from passerby.runtime.backend import Backend, BackendOptions
from passerby.runtime.bundle import Bundle
from passerby.runtime.onnx_cpu import OnnxCpu

log = logging.getLogger(__name__)

BACKENDS: dict[str, Callable[[Bundle, BackendOptions], Backend]] = {
    "onnxruntime": OnnxCpu.open,
}
"""Fastest first."""


@dataclass(frozen=True, eq=False)
class Model:
    bundle: Bundle
    backend: Backend
    passed_over: dict[str, str]
    """Why `auto` did not take each faster back end."""

    @classmethod
    def load(
        cls, model: str | Path, backend: str = "auto", precision: str = "auto", threads: int | None = None
    ) -> "Model":
        """Open a back end that passes its self-check. One asked for by name never falls back to another."""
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
